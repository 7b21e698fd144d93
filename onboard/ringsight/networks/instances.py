"""Objects as the network found them in its input, before views are merged."""

from dataclasses import dataclass
from typing import Any, cast

import contourpy
import numpy as np

from ringsight.arrays import Bools, Floats, Ints
from ringsight.geometry.outlines import Outlines
from ringsight.geometry.packing import pack_rectangles
from ringsight.views.cell_grid import CellGrid

_MIN_RING_AREA_PX = 0.5
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [2, 0], [2, 1], [2, 2], [1, 2], [0, 2], [0, 1]]) / 2


@dataclass(frozen=True, slots=True)
class Windows:
    """The cells under each box, and their place in one atlas, which has gaps between them."""

    rows: Ints  # (N, 6) int32: x, y, width, height, atlas x, atlas y
    atlas_shape: tuple[int, int]

    @classmethod
    def pack(cls, cells_xywh: Ints) -> "Windows":
        sizes = cells_xywh[:, 2:]
        order = np.argsort(-sizes[:, 1], kind="stable")
        width = max(int(sizes[:, 0].max()), int(np.sqrt((sizes + 2).prod(axis=1).sum())))
        corners, height = pack_rectangles(sizes[order].tolist(), width, gap=2)
        rows = np.empty((len(sizes), 6), np.int32)
        rows[:, :4] = cells_xywh
        rows[order, 4:] = np.array(corners) + 1
        return cls(rows, (height + 2, width + 2))


@dataclass(frozen=True, slots=True)
class Instances:
    """Parallel arrays, with the best score first."""

    scores: Floats
    class_ids: Ints
    boxes_xyxy: Floats  # points, within the view
    views: Ints
    windows: Windows
    atlas: Floats  # mask logits

    def logits_of(self, index: int) -> tuple[Floats, tuple[slice, slice]]:
        """Returns one object's logits, and where they lie on the cell grid."""
        x, y, width, height, left, top = self.windows.rows[index].tolist()
        logits = self.atlas[top : top + height, left : left + width]
        return logits, (slice(y, y + height), slice(x, x + width))


def confine_masks(instances: Instances, grid: CellGrid, is_cut: Bools) -> None:
    """Takes masks off what the camera does not see."""
    for index in np.flatnonzero(is_cut).tolist():
        logits, cells = instances.logits_of(index)
        if (unseen := grid.unseen[cells]).any():
            inside = logits > 0
            if np.count_nonzero(inside & unseen) > np.count_nonzero(inside) / 2:
                logits[...] = -1  # the network took the grey filling for an object
            # Low enough that the outline passes before the cell begins.
            logits[unseen] = -4 * abs(logits.max())


def contours_of(values: Floats, level: float) -> tuple[Floats, Ints]:
    """Traces where a grid crosses `level`. Returns the points, and the size of each ring."""
    # The class itself, as its factory spends longer on looking for NaN than this does on tracing.
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float64) for side in values.shape[::-1]))
    generator = contourpy.SerialContourGenerator(
        x,
        y,
        values.astype(np.float64),
        cast(Any, None),
        corner_mask=False,
        line_type=contourpy.LineType.ChunkCombinedOffset,
        fill_type=contourpy.FillType.OuterOffset,
        quad_as_tri=False,
        z_interp=contourpy.ZInterp.Linear,
    )
    (points,), (offsets,) = cast(Any, generator.lines(level))
    if points is None or offsets is None:
        return np.empty((0, 2)), np.empty(0, np.intp)
    ends = np.asarray(offsets, np.intp)
    return np.delete(np.asarray(points), ends[1:] - 1, axis=0), np.diff(ends) - 1


def trace_outlines(instances: Instances, grid: CellGrid) -> Outlines:
    """Outlines each mask. One too thin for that gets its box, unless it is a sliver at an edge."""
    pieces = [_zero_lines(instances, grid)]
    for index in sorted(set(range(len(instances.scores))) - set(pieces[0].ring_owners.tolist())):
        _, cells = instances.logits_of(index)
        low, high = instances.boxes_xyxy[index].reshape(2, 2)
        if (high - low).min() >= 1 and not (grid.seams[cells] | grid.unseen[cells]).any():
            ring = low + _UNIT_SQUARE * (high - low)
            pieces.append(Outlines(ring, np.array([len(ring)]), np.array([index])))
    return Outlines.joined(pieces)


def _zero_lines(instances: Instances, grid: CellGrid) -> Outlines:
    """Traces each mask's zero line within its box, which spares enlarging the mask."""
    points, sizes = contours_of(instances.atlas, 0.0)
    windows = instances.windows.rows
    if not len(sizes):
        return Outlines(points, sizes, sizes)
    # Windows lie on shelves with gaps of two cells, so any point of a ring tells its owner.
    x, y = (points[np.cumsum(sizes) - sizes] + 1.5).T
    shelves = np.unique(windows[:, 5])
    shelf = shelves[np.searchsorted(shelves, y) - 1]
    atlas_width = instances.atlas.shape[1] + 2
    keys = windows[:, 5].astype(np.int64) * atlas_width + windows[:, 4]
    by_key = np.argsort(keys)
    owners = by_key[np.searchsorted(keys[by_key], shelf * atlas_width + x) - 1]

    point_owners = np.repeat(owners, sizes)
    points = grid.points_of(points + (windows[:, :2] - windows[:, 4:])[point_owners])
    boxes = instances.boxes_xyxy[point_owners]
    outlines = Outlines(points.clip(boxes[:, :2], boxes[:, 2:]), sizes, owners)
    solid = np.flatnonzero(np.abs(outlines.ring_areas()) >= _MIN_RING_AREA_PX)
    return outlines.take_rings(solid)
