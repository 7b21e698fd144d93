"""Panoramic views: overlapping strips for a detector, and one full turn for a segmenter."""

from collections.abc import Iterable

import numpy as np

from ringsight.arrays import Floats, Size
from ringsight.geometry.lens_models import Cylinder, Panorama, Pinhole
from ringsight.geometry.mounts import Mount, elevation_rad
from ringsight.views.camera import FULL_TURN, FieldOfView, azimuth_arc
from ringsight.views.layout import Rect, UnfoldedView, View

GUTTER_PX = 8  # grey between views, so that no object seems to continue into the next
CELL_PX = 4  # masks are computed on this grid, and no cell may lie in two views
_OVERLAP_RAD = np.radians(15)
_MAX_OVERLAP_RAD = np.radians(40)
_BAND_EDGE_RAD = np.radians(60)  # where a pole's tile takes over
_STEEPEST_RAD = np.radians(70)  # a lens that stops short of this needs no tile
_POLE_HALF_WIDTH = np.tan(np.radians(38))
_POLE_SCALE = 0.6  # what is straight below is nearest, so it needs fewer pixels a degree
_MAX_STRETCH = 1.25
_MAX_ROWS = 8
_MIN_BLIND_CENTRE_RAD = np.radians(10)
_OVERLAP_SHARE = 1 / 32  # of the width, at each end, for a network whose edges do not meet
_WIDTH_STEP_PX = 512  # half a turn is then a whole number of the pyramid's coarsest cells
_WIDEST_PX = 2048


class Strips:
    """A panorama cut into overlapping rows, with a perspective tile for each pole in view."""

    def __init__(self, field: FieldOfView, kind: str) -> None:
        self._kind = kind
        self._lens_type = Cylinder if kind == "cylinder" else Panorama
        margin = field.margin_rad
        elevations = elevation_rad(field.bearings)
        low, high = elevations.min() - margin, elevations.max() + margin
        self._poles_deg = [90] * int(high > _STEEPEST_RAD) + [-90] * int(low < -_STEEPEST_RAD)
        high = _BAND_EDGE_RAD if high > _STEEPEST_RAD else high
        low = -_BAND_EDGE_RAD if low < -_STEEPEST_RAD else low
        in_band = (elevations >= low) & (elevations <= high)
        self.has_band = bool(in_band.any())
        dips = np.array([-high, -low])
        self._top, bottom = np.tan(dips) if kind == "cylinder" else dips
        self._height = max(bottom - self._top, margin)

        arc = azimuth_arc(field.bearings[in_band if self.has_band else ...], margin)
        self._closed = arc == FULL_TURN
        self._start, self._span = arc

    @property
    def extent_rad(self) -> tuple[float, float]:
        """The width and height that all views would have in one row."""
        tile = self._tile_side(self._height, 1.0)
        return self._span + self._closed * _OVERLAP_RAD + tile, self._height

    def _tile_side(self, row_height: float, px_per_rad: float) -> float:
        if not self._poles_deg:
            return 0.0
        wanted = 2 * _POLE_HALF_WIDTH * _POLE_SCALE * px_per_rad
        return float(min(wanted, row_height / len(self._poles_deg)))

    def _rows(self, size_px: Size, count: int) -> tuple[list[Rect], list[Rect]]:
        """Returns the rectangles of the strips, and of the tiles at the end of the last one."""
        width, height = size_px
        pitch = whole_cells((height + GUTTER_PX) / count)
        row_height = pitch - GUTTER_PX
        strips = [Rect(0, row * pitch, width, row_height) for row in range(count)]
        if not self._poles_deg:
            return strips, []
        px_per_rad = min(row_height / self._height, count * width / self.extent_rad[0])
        side = whole_cells(
            self._tile_side(pitch, px_per_rad) - GUTTER_PX * (len(self._poles_deg) - 1)
        )
        side = max(CELL_PX, min(side, row_height, whole_cells(width / 2)))
        top = strips[-1].y
        strips[-1] = Rect(0, top, width - side - GUTTER_PX, row_height)
        tops = (top, top + row_height - side)[: len(self._poles_deg)]
        return strips, [Rect(width - side, y, side, side) for y in tops]

    def _scales(self, strips: list[Rect]) -> tuple[float, float]:
        """Returns the pixels per radian, across and down."""
        seams = len(strips) - 1 + self._closed
        across = sum(rect.width for rect in strips) / (self._span + seams * _OVERLAP_RAD)
        down = strips[0].height / self._height
        return min(across, down * _MAX_STRETCH), min(down, across * _MAX_STRETCH)

    def best_row_count(self, size_px: Size, counts: Iterable[int]) -> int:
        """Returns the count that gives the most pixels per radian."""
        return max(counts, key=lambda n: float(np.prod(self._scales(self._rows(size_px, n)[0]))))

    def views(self, size_px: Size, panel_count: int = 1) -> list[View]:
        """Packs rows into the input or, if it is cut into panels, one row into each."""
        if panel_count > 1:
            strips, tiles = self._rows((size_px[0], size_px[1] - GUTTER_PX), panel_count)
        else:
            counts = range(1, max(1, min(_MAX_ROWS, size_px[1] // 32)) + 1)
            strips, tiles = self._rows(size_px, self.best_row_count(size_px, counts))
        across, down = self._scales(strips)
        seams = len(strips) - 1 + self._closed
        spare = sum(rect.width for rect in strips) / across - self._span
        overlap = min(spare / seams, _MAX_OVERLAP_RAD) if seams else 0.0
        start = self._start - self._closed * overlap / 2
        end = start + self._span + self._closed * overlap

        views: list[View] = []
        for rect in strips:
            needed = whole_cells((end - start) * across + CELL_PX - 1e-6)
            if needed <= 0:
                break
            rect = Rect(rect.x, rect.y, min(rect.width, needed), rect.height)
            middle_x, middle_y = rect.middle
            horizon_y = middle_y - (self._top + self._height / 2) * down
            lens = self._lens_type(center_px=(middle_x, horizon_y), focal_px=(across, down))
            yaw = Mount(yaw_deg=np.degrees(start + rect.width / across / 2))
            views.append(UnfoldedView(self._kind, rect, lens, yaw.body_from_camera))
            start += rect.width / across - overlap
        for rect, pitch_deg in zip(tiles, self._poles_deg, strict=True):
            tile = Pinhole(center_px=rect.middle, focal_px=rect.width / 2 / _POLE_HALF_WIDTH)
            pole = Mount(pitch_deg=pitch_deg)
            views.append(UnfoldedView("perspective", rect, tile, pole.body_from_camera))
        return views


class FullTurn:
    """The unfolded strip of Aerial-PASS: 360 degrees in one row that fills the input.

    It goes around the optical axis of a ring lens, and otherwise around the aircraft's vertical.
    """

    def __init__(self, field: FieldOfView) -> None:
        axis, margin = field.camera.axis, field.margin_rad
        around_axis = _level_to(axis)
        has_blind_centre = (field.bearings @ axis).max() < np.cos(_MIN_BLIND_CENTRE_RAD)
        self.is_ring = bool(has_blind_centre) and (
            azimuth_arc(field.bearings @ around_axis, margin) == FULL_TURN
        )
        self._body_from_band = around_axis if self.is_ring else np.eye(3)
        bearings = field.bearings @ self._body_from_band
        self.is_closed = azimuth_arc(bearings, margin) == FULL_TURN
        elevations = elevation_rad(bearings)
        self._high = min(float(elevations.max()) + margin / 2, np.pi / 2)
        self._low = max(float(elevations.min()) - margin / 2, -np.pi / 2)
        self._native_px_per_rad = field.native_px_per_rad

    def natural_size(self, stride: int) -> Size:
        """Returns a size about as fine as the sensor, up to the paper's width."""
        steps = max(1, round(2 * np.pi * self._native_px_per_rad / _WIDTH_STEP_PX))
        width = min(steps * _WIDTH_STEP_PX, _WIDEST_PX)
        height = (self._high - self._low) * width / (2 * np.pi)
        return width, max(2, round(height / stride)) * stride

    def view(self, size_px: Size, wraps: bool) -> UnfoldedView:
        rect = Rect(0, 0, *size_px)
        turn_px = rect.width - (0 if wraps else 2 * round(rect.width * _OVERLAP_SHARE))
        down = rect.height / (self._high - self._low)
        lens = Panorama(
            center_px=(rect.middle[0], self._high * down - 0.5),
            focal_px=(turn_px / (2 * np.pi), down),
        )
        return UnfoldedView("panorama", rect, lens, self._body_from_band @ Mount().body_from_camera)


def _level_to(axis: Floats) -> Floats:
    """Returns the smallest rotation of the body that puts its vertical along the axis."""
    down = axis if axis[2] > -1e-9 else -axis
    tilt = np.cross(np.eye(3), np.cross([0, 0, 1], down))
    return np.asarray(np.eye(3) + tilt + tilt @ tilt / (1 + down[2]))


def whole_cells(length_px: float) -> int:
    """Rounds a length down to a multiple of the mask grid's cell."""
    return int(length_px) // CELL_PX * CELL_PX
