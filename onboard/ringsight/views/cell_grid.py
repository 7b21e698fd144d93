"""The coarse grid on which a detector draws masks, and what each of its cells shows."""

import cv2
import numpy as np

from ringsight.arrays import Bools, Floats, Ints
from ringsight.geometry.lens import pixel_grid
from ringsight.views.layout import Layout, UnfoldedView

NO_VIEW = -1
_SEAM_CELLS = 3  # the box of a cut object can stop this far short of the cut


class CellGrid:
    """Knows each cell's view, and its twins: the cells that show the same direction elsewhere."""

    def __init__(self, layout: Layout, cell_px: int, *, moving: bool = False) -> None:
        """For `moving` views, the caller sets `unseen` for each frame."""
        self.layout, self.cell_px = layout, cell_px
        shape = layout.size_px[1] // cell_px, layout.size_px[0] // cell_px
        self.view_edges = np.array([view.rect.edges_xyxy for view in layout.views])
        centers = self.points_of(pixel_grid((shape[1], shape[0])))
        self.views: Ints = np.full(shape, NO_VIEW, np.int16)
        self.unseen: Bools = np.zeros(shape, np.bool_)  # in a view, but not showing the world
        for index, view in enumerate(layout.views):
            inside = view.rect.contains(centers)
            self.views[inside] = index
            if not moving:
                located = view.locate(centers[inside], layout.camera)
                self.unseen[inside] = ~layout.camera.sees(*located)
        self.twins = self._find_twins(centers)
        self._twin_integral = _integral(np.asarray((self.twins >= 0).any(axis=0)))
        edges = self.view_edges[self.views]
        depths = np.abs(np.dstack([centers, centers]) - edges).min(axis=2)
        self.seams = self._find_seams(depths)
        self._outer_edge = (depths < self.cell_px) & ~self.seams

    def points_of(self, cells: Floats) -> Floats:
        return (cells + 0.5) * self.cell_px - 0.5

    def cells_of(self, points: Floats) -> Floats:
        return (points + 0.5) / self.cell_px - 0.5

    def _find_twins(self, centers: Floats) -> Ints:
        """Returns (layers, height, width): the flat index of each twin, or -1."""
        height, width = self.views.shape
        views = [view for view in self.layout.views if isinstance(view, UnfoldedView)]
        bearings = np.full((height, width, 3), np.nan)
        for index, view in enumerate(views):
            inside = (self.views == index) & ~self.unseen
            bearings[inside] = view.bearings_at(centers[inside])
        own = np.arange(height * width).reshape(height, width)
        layers = []
        for view in views:
            for points in view.points_showing(bearings):
                cells = np.rint(np.nan_to_num(self.cells_of(points), nan=0, posinf=0, neginf=0))
                flat = cells[..., 1].clip(0, height - 1) * width + cells[..., 0].clip(0, width - 1)
                layers.append(np.where(view.rect.contains(points) & (flat != own), flat, -1))
        twins = -np.sort(-np.array(layers, np.int32).reshape(-1, height, width), axis=0)
        return np.asarray(twins[(twins >= 0).any(axis=(1, 2))])

    def _find_seams(self, depths: Floats) -> Bools:
        """Marks the cells at a view's edge where the picture goes on in another place."""
        at_edge = depths < _SEAM_CELLS * self.cell_px
        return np.asarray(at_edge & ((self.twins >= 0) & ~at_edge.ravel()[self.twins]).any(axis=0))

    def are_cut(self, cells_xywh: Ints) -> Bools:
        """Whether each box reaches where the picture ends: a field's edge, or the airframe."""
        return _hold_any(_integral(self.unseen | self._outer_edge), cells_xywh)

    def have_unseen(self, cells_xywh: Ints) -> Bools:
        """Whether some of each box lies where the camera sees nothing."""
        return _hold_any(_integral(self.unseen), cells_xywh)

    def have_twins(self, cells_xywh: Ints) -> Bools:
        """Whether some of each box is also shown elsewhere."""
        return _hold_any(self._twin_integral, cells_xywh)

    def views_holding(self, boxes_xyxy: Floats) -> Ints:
        """Returns the view that has most of each box; NO_VIEW for one that lies in padding."""
        low = np.maximum(boxes_xyxy[:, None, :2], self.view_edges[:, :2])
        high = np.minimum(boxes_xyxy[:, None, 2:], self.view_edges[:, 2:])
        areas = (high - low).clip(0).prod(axis=2)
        return np.where(areas.max(axis=1) > 0, areas.argmax(axis=1), NO_VIEW)

    def clip_to_views(self, boxes_xyxy: Floats, views: Ints) -> Floats:
        edges = self.view_edges[views]
        return np.asarray(boxes_xyxy.clip(edges[:, [0, 1, 0, 1]], edges[:, [2, 3, 2, 3]]))

    def cells_under(self, boxes_xyxy: Floats) -> Ints:
        """Returns x, y, width, height of the cells that interpolation inside each box reads."""
        last = np.array(self.views.shape[::-1]) - 1
        low = np.floor(self.cells_of(boxes_xyxy[:, :2])).clip(0, last)
        high = np.ceil(self.cells_of(boxes_xyxy[:, 2:])).clip(0, last)
        return np.hstack([low, high - low + 1]).astype(np.int32)


def _integral(marked: Bools) -> Ints:
    return np.asarray(cv2.integral(marked.view(np.uint8)), np.int32)


def _hold_any(sums: Ints, cells_xywh: Ints) -> Bools:
    x, y = cells_xywh[:, :2].T
    right, bottom = (cells_xywh[:, :2] + cells_xywh[:, 2:4]).T
    return np.asarray(sums[bottom, right] - sums[y, right] - sums[bottom, x] + sums[y, x] > 0)
