"""Makes the images of `dataset fisheye`: photo -> the lens's frame -> the views of flight."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ringsight.arrays import Size
from ringsight.capture.footage import read_image
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.planner import Planner
from ringsight.views.table import build_table
from ringsight_training.dataset.projection import Projector, Variant
from ringsight_training.dataset.things import Item
from ringsight_training.dataset.warp import Warp
from ringsight_training.dataset.writer import Picture
from ringsight_training.lit_field import planner_after


@dataclass(frozen=True, kw_only=True)
class Warping:
    focals_px: Sequence[float]  # none: the images are the lens's frames already
    input_px: Size | None  # of the views; None keeps the lens's frame
    variants: int
    thin: Sequence[str]
    seed: int


class Fisheye:
    """Several threads may call `pictures`."""

    def __init__(self, setup: CameraSetup, how: Warping, items: Sequence[Item]) -> None:
        assert setup.lens is not None
        self._how, self._setup = how, setup
        if not how.focals_px:
            planner = planner_after(setup, [item.image for item in items])
        else:
            assert setup.lens.size_px
            planner = Planner(setup.camera_for(setup.lens.size_px), setup.views)
        self._planner = planner
        self._projector = Projector(planner.camera)
        self._unfolding = lru_cache(4)(self._unfolding_for)
        if how.input_px:  # now, as views that do not fit are refused
            self._unfolding(planner.camera.size_px)

    def _unfolding_for(self, frame_px: Size) -> Warp:
        assert self._how.input_px
        planner = self._planner
        if frame_px != planner.camera.size_px:
            planner = Planner(self._setup.camera_for(frame_px), self._setup.views)
        layout = planner.layout(self._how.input_px)
        return Warp(build_table(layout), [view.rect for view in layout.views])

    def pictures(self, item: Item, notes: Counter[str]) -> Iterator[Picture]:
        image = read_image(item.image)
        things = item.things and item.things((image.shape[1], image.shape[0]))
        source = Picture(item.name, image, things, item.class_map and item.class_map())
        for frame in self._frames(item, source, notes):
            if self._how.input_px:
                warp = self._unfolding((frame.image.shape[1], frame.image.shape[0]))
                frame = self._warped(frame, warp, frame.name, notes, black=False)
            yield frame

    def _frames(self, item: Item, photo: Picture, notes: Counter[str]) -> Iterator[Picture]:
        if not self._how.focals_px:
            yield photo
        random = np.random.default_rng([self._how.seed, zlib.crc32(item.name.encode())])
        for focal_px in self._how.focals_px:
            for number in range(1 + self._how.variants * (item.split == "train")):
                variant = Variant.drawn(random) if number else Variant()
                size_px = photo.image.shape[1], photo.image.shape[0]
                table = self._projector.table(
                    size_px, focal_px, variant, int(random.integers(1 << 16))
                )
                name = f"{item.name}_f{focal_px:g}" + f"_v{number}" * bool(number)
                yield self._warped(photo, Warp(table), name, notes, black=True)

    def _warped(
        self, source: Picture, warp: Warp, name: str, notes: Counter[str], *, black: bool
    ) -> Picture:
        things = None
        if source.things is not None:
            carried = [(thing, warp.things(thing)) for thing in source.things]
            notes["objects out of sight"] += sum(not (found or one.crowd) for one, found in carried)
            things = [one for _, found in carried for one in found]
        class_map = source.class_map and warp.class_map(source.class_map, self._how.thin)
        return Picture(name, warp.picture(source.image, black=black), things, class_map)
