"""Makes the labels of `dataset label`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ringsight.capture.footage import read_image
from ringsight.capture.frame import Frame
from ringsight.errors import ConfigError
from ringsight.views.camera_setup import CameraSetup
from ringsight_training.dataset.names import Merging
from ringsight_training.dataset.things import Annotation, DataSet, Item
from ringsight_training.dataset.writer import Picture
from ringsight_training.hardware import Hardware
from ringsight_training.segmenter.evaluation import Sights
from ringsight_training.segmenter.scored_models import open_for_scoring
from ringsight_training.segmenter.source import Source
from ringsight_training.teacher.masks import masks_for
from ringsight_training.teacher.prompts import found_in, given, open_finder
from ringsight_training.teacher.sam import Sam
from ringsight_training.teacher.votes import voted
from ringsight_training.teacher.windows import windows_for


@dataclass(frozen=True, kw_only=True)
class Teaching:
    teacher: str
    detector: str
    segmenter: Path | None
    vote: Merging  # the segmenter's classes that become objects
    merging: Merging
    min_score: float | None
    least_quality: float
    tile_px: int


def _in_step_with(data: DataSet, merging: Merging, labels: Sequence[str]) -> Merging:
    """So that a detector's bus is called what the labelled images call one."""
    chosen = merging.or_papers(labels)
    earlier = [(new, [old]) for old, new in data.merged.items()]
    keep = chosen.keep and [*data.names, *chosen.keep]
    return Merging(keep, [*merging.merges, *earlier]).spelt_as(data.names)


class Labeller:
    def __init__(
        self, data: DataSet, setup: CameraSetup, how: Teaching, hardware: Hardware
    ) -> None:
        self._setup, self._how = setup, how
        self.names, models = list(data.names), [how.teacher]
        self.merged = dict(data.merged)
        self._windows = lru_cache(4)(partial(windows_for, tile_px=how.tile_px))
        if not all(item.things for item in data.items):
            self._finder = open_finder(how.detector, how.min_score, hardware)
            self._merging = _in_step_with(data, how.merging, self._finder.labels)
            self.merged |= self._merging.taken_in(self._finder.labels, {})
            if not (known := self._merging.targets(self._finder.labels)):
                raise ConfigError(
                    f"{how.detector} knows none of these classes; --keep some of "
                    + ", ".join(self._finder.labels[:12])
                )
            self.names += known
            models.append(how.detector)
        if how.segmenter:
            source = Source(folder=Path(), setup=setup)
            model, open_engine = open_for_scoring(how.segmenter, source, (), (), "auto", "fp16")
            self._sights, self._voted = (
                Sights(model, open_engine, source),
                how.vote.targets(model.labels),
            )
            if not self._voted:
                raise ConfigError(
                    f"{how.segmenter} has none of {', '.join(how.vote.keep)}; --vote some of "
                    + ", ".join(model.labels)
                )
            self._ballots = np.zeros(256, np.uint8)
            for class_id, target in enumerate(map(how.vote.target, model.labels)):
                self._ballots[class_id] = self._voted.index(target) + 1 if target else 0
            self.names += self._voted
            models.append(str(how.segmenter))
        self.names = list(dict.fromkeys(self.names))
        self.labelled_by = ", ".join(Path(m).name if Path(m).exists() else m for m in models)
        self._sam = Sam(how.teacher, hardware)

    def pictures(self, item: Item, notes: Counter[str]) -> Iterator[Picture]:
        image, how = read_image(item.image), self._how
        frame = Frame((image,))
        camera = self._setup.planner_for(frame).camera
        windows, crowds = self._windows(camera), list[Annotation]()
        if item.things:
            things = item.things(frame.size_px)
            crowds = [thing for thing in things if thing.crowd]
            prompts = [given(thing) for thing in things if not thing.crowd]
        else:
            prompts = found_in(image, windows, self._finder, self._merging)
        things = []
        for thing in masks_for(prompts, image, camera, windows, self._sam, exact=bool(item.things)):
            if thing.patch and (thing.score or 0) >= how.least_quality:
                things.append(thing if item.things else replace(thing, box=thing.patch.box))
            else:
                notes["poor masks dropped"] += 1
                crowds.append(replace(thing, patch=None, crowd=True))
        if how.segmenter:
            votes = self._ballots[self._sights.class_ids(frame, item.image)[0]]
            things += voted(
                image, votes, self._voted, camera, windows, self._sam, how.least_quality
            )
        yield Picture(item.name, image, things + crowds, file=item.image)
