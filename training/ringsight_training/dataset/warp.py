"""Takes an image and its labels through one sampling table."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.runtime.cpu_sampler import CpuSampler, halve
from ringsight.views.layout import Rect
from ringsight.views.table import UNSEEN, SamplingTable
from ringsight_training.dataset.things import Annotation, ClassMap, Patch
from ringsight_training.segmenter.classes import IGNORED
from ringsight_training.thin import WIRE_NAMES, solid

_BLOCK_PX = 16


class Warp:
    def __init__(self, table: SamplingTable, views: Sequence[Rect] = ()) -> None:
        """An object in several `views` becomes as many objects."""
        self._table, self._unseen = table, table.levels == UNSEEN
        self._views = views or [Rect(0, 0, *table.levels.shape[::-1])]
        self._has_seams = bool(views)
        self._sampler, self._sampling = CpuSampler(table), threading.Lock()
        # Which part of the source each block shows, so that an object costs only its own area.
        positions = table.positions.copy()
        np.copyto(positions.view(np.complex64)[..., 0], complex(np.nan, np.nan), where=self._unseen)
        self._least, self._most = _by_block(np.fmin, positions), _by_block(np.fmax, positions)
        self._reach = 2.0 ** (_by_block(np.maximum, table.levels * ~self._unseen) + 1)[..., None]

    def picture(self, image: Image, *, black: bool = False) -> Image:
        """Where nothing is seen it has the grey of flight, or is `black`."""
        with self._sampling:
            picture = self._sampler.unfold(Frame((image,)))
        if black:
            cv2.subtract(picture, picture, picture, self._unseen.view(np.uint8))
        return picture

    def things(self, thing: Annotation) -> list[Annotation]:
        """A box becomes the box around all of its pixels."""
        patches = filter(
            None, (self._carried(thing.shape, *at) for at in self._places(thing.shape))
        )
        return [replace(thing, box=one.box, patch=thing.patch and one) for one in patches]

    def class_map(self, source: ClassMap, thin: Sequence[str]) -> ClassMap:
        ids = cv2.remap(
            source.ids, self._table.positions, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE
        )
        for class_id, name in enumerate(source.names):
            is_thin = name in thin or name.lower() in WIRE_NAMES
            if is_thin and (whole := Patch.around(source.ids == class_id)):
                for one in self.things(Annotation(name, whole.box, whole)):
                    ids[one.shape.slices][one.shape.mask] = class_id
        ids[self._unseen] = IGNORED
        return ClassMap(source.names, ids)

    def _places(self, patch: Patch) -> Iterator[tuple[slice, slice]]:
        low, high = np.reshape(patch.box, (2, 2))
        shows = ((self._most + self._reach >= low) & (self._least - self._reach <= high)).all(
            axis=2
        )
        blocks = np.argwhere(shows)[:, ::-1] * _BLOCK_PX
        for view in self._views:
            start, end = (
                np.array([view.x, view.y]),
                np.array([view.x + view.width, view.y + view.height]),
            )
            own = blocks[((blocks + _BLOCK_PX > start) & (blocks < end)).all(axis=1)]
            own = own[np.argsort(own[:, 0])]
            # A panorama shows what lies on its seam at both of its ends.
            gaps = np.flatnonzero((np.diff(own[:, 0]) > view.width / 2) & self._has_seams)
            for part in np.split(own, gaps + 1) if len(own) else ():
                left, top = np.maximum(part.min(axis=0), start).tolist()
                right, bottom = np.minimum(part.max(axis=0) + _BLOCK_PX, end).tolist()
                yield slice(top, bottom), slice(left, right)

    def _carried(self, patch: Patch, rows: slice, columns: slice) -> Patch | None:
        levels = self._table.levels[rows, columns]
        deepest = int(levels.max(initial=0, where=levels != UNSEEN))
        margin = 2 << deepest
        mask: Image = np.pad(patch.mask, margin) * np.uint8(255)
        positions = self._table.positions[rows, columns] - np.array(
            [patch.x - margin - 0.5, patch.y - margin - 0.5], np.float32
        )
        coverage = np.zeros(levels.shape, np.uint8)
        for level in range(deepest + 1):
            if (here := levels == level).any():
                sampled = cv2.remap(mask, positions / (1 << level) - 0.5, None, cv2.INTER_LINEAR)
                np.copyto(coverage, sampled, where=here)
            mask = halve(mask)
        return Patch.around(solid(coverage), columns.start, rows.start)


def _by_block(pick: np.ufunc, values: Floats | Image) -> Floats:
    whole = len(values) // _BLOCK_PX * _BLOCK_PX
    rows = [pick.reduce(values[:whole].reshape(-1, _BLOCK_PX, *values.shape[1:]), axis=1)]
    if whole < len(values):
        rows.append(pick.reduce(values[whole:], keepdims=True))
    starts = np.arange(0, values.shape[1], _BLOCK_PX)
    return np.asarray(pick.reduceat(np.concatenate(rows), starts, axis=1))
