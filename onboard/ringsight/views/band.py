"""The unfolded strip of Aerial-PASS: one full turn, in one row that fills the network's input."""

import numpy as np

from ringsight.arrays import Floats, Size
from ringsight.geometry.mounts import Mount, elevation_rad
from ringsight.geometry.panoramic import Panorama
from ringsight.views.coverage import FULL_TURN, Coverage, azimuth_arc
from ringsight.views.layout import Rect, UnfoldedView

_LEAST_BLIND_CENTRE_RAD = np.radians(10)
_OVERLAP_SHARE = 1 / 32  # of the width, at each end, for a network whose edges do not meet
_WIDTH_STEP_PX = 512  # half a turn is then a whole number of the pyramid's coarsest cells
_WIDEST_PX = 2048


class Band:
    """Around the optical axis for a ring lens, and around the aircraft's vertical otherwise."""

    def __init__(self, coverage: Coverage) -> None:
        axis, margin = coverage.camera.axis, coverage.margin_rad
        around_axis = _level_to(axis)
        has_blind_centre = (coverage.bearings @ axis).max() < np.cos(_LEAST_BLIND_CENTRE_RAD)
        self.is_ring = bool(has_blind_centre) and (
            azimuth_arc(coverage.bearings @ around_axis, margin) == FULL_TURN
        )
        self._body_from_band = around_axis if self.is_ring else np.eye(3)
        bearings = coverage.bearings @ self._body_from_band
        self.is_closed = azimuth_arc(bearings, margin) == FULL_TURN
        elevations = elevation_rad(bearings)
        self._high = min(float(elevations.max()) + margin / 2, np.pi / 2)
        self._low = max(float(elevations.min()) - margin / 2, -np.pi / 2)
        self._native_px_per_rad = coverage.native_px_per_rad

    def natural_size(self, stride: int) -> Size:
        """About as fine as the sensor, up to the paper's width."""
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
    """The smallest turn of the body that puts its vertical along the axis."""
    down = axis if axis[2] > -1e-9 else -axis
    tilt = np.cross(np.eye(3), np.cross([0, 0, 1], down))
    return np.asarray(np.eye(3) + tilt + tilt @ tilt / (1 + down[2]))
