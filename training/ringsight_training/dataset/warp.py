"""Resamples images and labels, without losing objects thinner than a pixel, such as wires."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ringsight.arrays import Bools, Floats, Image
from ringsight.capture.frame import Frame
from ringsight.runtime.cpu_sampler import CpuSampler, halve
from ringsight.views.layout import Rect
from ringsight.views.table import UNSEEN, SamplingTable
from ringsight_training.dataset.annotations import WIRE_NAMES, Annotation, ClassMap, Patch
from ringsight_training.dataset.class_lists import IGNORED

_BLOCK_PX = 16
_MIN_LINE_PX = 16
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Warp:
    """Takes an image and its labels through one sampling table."""

    def __init__(self, table: SamplingTable, views: Sequence[Rect] = ()) -> None:
        self._table, self._unseen = table, table.levels == UNSEEN
        self._views = views or [Rect(0, 0, *table.levels.shape[::-1])]
        self._has_seams = bool(views)
        self._sampler, self._lock = CpuSampler(table), threading.Lock()
        # Which part of the source each block shows, so that an object costs only its own area.
        positions = table.positions.copy()
        np.copyto(positions.view(np.complex64)[..., 0], complex(np.nan, np.nan), where=self._unseen)
        self._low = _reduce_blocks(np.fmin, positions)
        self._high = _reduce_blocks(np.fmax, positions)
        levels = _reduce_blocks(np.maximum, table.levels * ~self._unseen)
        self._margin = 2.0 ** (levels + 1)[..., None]

    def image(self, image: Image, *, black: bool = False) -> Image:
        """Warps an image. Unseen pixels get the grey that flight uses, or are `black`."""
        with self._lock:
            warped = self._sampler.unfold(Frame((image,)))
        if black:
            cv2.subtract(warped, warped, warped, self._unseen.view(np.uint8))
        return warped

    def annotation(self, source: Annotation) -> list[Annotation]:
        """Warps an object, once for each view that shows it. A box is refitted to its pixels."""
        shape = source.shape
        patches = (self._warp_patch(shape, *region) for region in self._regions_showing(shape))
        return [replace(source, box=one.box, patch=source.patch and one) for one in patches if one]

    def class_map(self, source: ClassMap, thin: Sequence[str]) -> ClassMap:
        """Warps a class map, keeping wires and the `thin` classes unbroken."""
        ids = cv2.remap(
            source.ids, self._table.positions, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE
        )
        for class_id, name in enumerate(source.names):
            is_thin = name in thin or name.lower() in WIRE_NAMES
            if is_thin and (whole := Patch.around(source.ids == class_id)):
                for one in self.annotation(Annotation(name, whole.box, whole)):
                    ids[one.shape.slices][one.shape.mask] = class_id
        ids[self._unseen] = IGNORED
        return ClassMap(source.names, ids)

    def _regions_showing(self, patch: Patch) -> Iterator[tuple[slice, slice]]:
        low, high = np.reshape(patch.box, (2, 2))
        shows = (self._high + self._margin >= low) & (self._low - self._margin <= high)
        blocks = np.argwhere(shows.all(axis=2))[:, ::-1] * _BLOCK_PX
        for view in self._views:
            start = np.array([view.x, view.y])
            end = np.array([view.x + view.width, view.y + view.height])
            own = blocks[((blocks + _BLOCK_PX > start) & (blocks < end)).all(axis=1)]
            own = own[np.argsort(own[:, 0])]
            # A panorama shows what lies on its seam at both of its ends.
            gaps = np.flatnonzero((np.diff(own[:, 0]) > view.width / 2) & self._has_seams)
            for part in np.split(own, gaps + 1) if len(own) else ():
                left, top = np.maximum(part.min(axis=0), start).tolist()
                right, bottom = np.minimum(part.max(axis=0) + _BLOCK_PX, end).tolist()
                yield slice(top, bottom), slice(left, right)

    def _warp_patch(self, patch: Patch, rows: slice, columns: slice) -> Patch | None:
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
        return Patch.around(threshold_coverage(coverage), columns.start, rows.start)


def _reduce_blocks(ufunc: np.ufunc, values: Floats | Image) -> Floats:
    whole = len(values) // _BLOCK_PX * _BLOCK_PX
    rows = [ufunc.reduce(values[:whole].reshape(-1, _BLOCK_PX, *values.shape[1:]), axis=1)]
    if whole < len(values):
        rows.append(ufunc.reduce(values[whole:], keepdims=True))
    starts = np.arange(0, values.shape[1], _BLOCK_PX)
    return np.asarray(ufunc.reduceat(np.concatenate(rows), starts, axis=1))


def threshold_coverage(coverage: Image) -> Bools:
    """Binarises a resampled mask at half of the local maximum.

    A long thin line is kept wherever it touches a pixel at all, as any threshold would break it.
    """
    covered = (coverage > cv2.dilate(coverage, _NEIGHBOURS) // 2).view(np.uint8)
    body = cv2.erode((coverage > 127).view(np.uint8), _NEIGHBOURS)
    faint = (coverage > 0) & (cv2.dilate(body, _NEIGHBOURS, iterations=3) == 0)
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(faint.view(np.uint8))
    is_line = stats[:, 2:4].max(axis=1) >= _MIN_LINE_PX
    return np.asarray(covered.view(bool) | (faint & is_line[np.asarray(pieces, np.intp)]))


def draw_thin_classes(
    resampled: Image, labels: Image, thin_ids: Sequence[int], resample: Callable[[Image], Image]
) -> Image:
    """Draws the thin classes of `labels` into `resampled`, at least three pixels wide.

    The network predicts on a grid of four pixels, and its label maps are resampled once more.
    """
    for class_id in thin_ids:
        mask = threshold_coverage(resample((labels == class_id) * np.uint8(255))).view(np.uint8)
        narrow = mask - cv2.morphologyEx(mask, cv2.MORPH_OPEN, _NEIGHBOURS)
        resampled[cv2.bitwise_or(mask, cv2.dilate(narrow, _NEIGHBOURS)) > 0] = class_id
    return resampled
