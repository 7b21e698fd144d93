"""Objects as the network found them in its input, before views are merged."""

from dataclasses import dataclass
from typing import Any, cast

import contourpy
import cv2
import numpy as np

from ringsight.arrays import Bools, Floats, Ints
from ringsight.geometry.outlines import Outlines
from ringsight.geometry.packing import pack_rectangles
from ringsight.views.cell_grid import CellGrid

_MIN_RING_AREA_PX = 0.5
_POINTS_PER_BOX_SIDE = 6  # a side that is straight in a view is curved in the camera's image
_SUBPIXEL_BITS = 4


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
    corners: Floats | None = None  # (N, 4, 2) if the model has no masks; the atlas holds the boxes

    def logits_of(self, index: int) -> tuple[Floats, tuple[slice, slice]]:
        """Returns one object's logits, and where they lie on the cell grid."""
        x, y, width, height, left, top = self.windows.rows[index].tolist()
        logits = self.atlas[top : top + height, left : left + width]
        return logits, (slice(y, y + height), slice(x, x + width))


def box_corners(boxes_xyxy: Floats) -> Floats:
    """Returns (N, 4, 2): each box's corners, clockwise from the top left."""
    return boxes_xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def draw_boxes(corners: Floats, windows: Windows, grid: CellGrid) -> Floats:
    """Returns an atlas with the boxes as masks, so that they are confined and merged as masks."""
    atlas = np.zeros(windows.atlas_shape, np.float32)
    cells = grid.cells_of(corners) - windows.rows[:, None, :2]
    # A box that ends with its view lies between two cells, and must not be rounded outwards.
    inwards = np.sign(cells.mean(axis=1, keepdims=True) - cells)
    polygons = np.rint(cells * (1 << _SUBPIXEL_BITS) + inwards).astype(np.int32, order="C")
    for polygon, (width, height, left, top) in zip(
        polygons, windows.rows[:, 2:].tolist(), strict=True
    ):
        window = atlas[top : top + height, left : left + width]
        cv2.fillConvexPoly(window, polygon, (1,), shift=_SUBPIXEL_BITS)
    return atlas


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


def trace_outlines(instances: Instances, grid: CellGrid) -> tuple[Outlines, Bools]:
    """Returns the instances' outlines, and which of them are only boxes."""
    count = len(instances.scores)
    if instances.corners is not None:
        return _outline_boxes(instances, instances.corners, grid), np.ones(count, bool)
    traced, is_box = _zero_lines(instances, grid), np.zeros(count, bool)
    # An object too thin for a mask gets its box, unless it is a sliver at some edge.
    for index in sorted(set(range(count)) - set(traced.ring_owners.tolist())):
        _, cells = instances.logits_of(index)
        low, high = instances.boxes_xyxy[index].reshape(2, 2)
        is_box[index] = (high - low).min() >= 1 and not (
            grid.seams[cells] | grid.unseen[cells]
        ).any()
    if not is_box.any():
        return traced, is_box
    boxes = _box_rings(box_corners(instances.boxes_xyxy), np.flatnonzero(is_box), points_per_side=2)
    return Outlines.joined([traced, boxes]), is_box


def _outline_boxes(instances: Instances, corners: Floats, grid: CellGrid) -> Outlines:
    """A box that reaches beyond what the camera sees is traced, so that it ends where that does."""
    is_partial = grid.have_unseen(instances.windows.rows)
    points_per_side = _POINTS_PER_BOX_SIDE if grid.layout.camera.lens else 1
    outlines = _box_rings(corners, np.flatnonzero(~is_partial), points_per_side)
    if is_partial.any():
        traced = _zero_lines(instances, grid)
        partial = traced.take_rings(np.flatnonzero(is_partial[traced.ring_owners]))
        outlines = Outlines.joined([outlines, partial])
    return _without_specks(outlines)


def _box_rings(corners: Floats, owners: Ints, points_per_side: int) -> Outlines:
    starts = corners[owners, :, None].astype(np.float64)
    shares = np.arange(points_per_side)[:, None] / points_per_side
    points = starts + shares * (np.roll(starts, -1, axis=1) - starts)
    return Outlines(points.reshape(-1, 2), np.full(len(owners), 4 * points_per_side), owners)


def _without_specks(outlines: Outlines) -> Outlines:
    if not len(outlines.points):
        return outlines
    return outlines.take_rings(np.flatnonzero(np.abs(outlines.ring_areas()) >= _MIN_RING_AREA_PX))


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
    return Outlines.joined([_without_specks(outlines)])  # which sorts the rings by owner
