"""Tells a covered, fogged or saturated picture from an empty scene, however dim."""

from dataclasses import replace

import numpy as np

from ringsight.arrays import Floats
from ringsight.capture.frame import SATURATED_LEVEL, Frame
from ringsight.geometry.lens import pixel_grid
from ringsight.views.camera import Camera

_PATCHES_A_SIDE, _PATCH_SIDE = 32, 4  # a patch's mean has a quarter of a sample's noise
_BLANK_SPREAD = 5  # grey levels between patches
_MAX_NOISE = 12  # grey levels; more is texture
_MIN_DETAIL = 8  # times the noise: a lone sample that stands out so far shows something
_HOT_PIXELS = 2
_SATURATED_SHARE = 0.95
_RIM_SHARE = 0.08  # of the lit field: the picture fades into the barrel there
_NO_PIXELS = np.empty((0, 2))


class PictureCheck:
    """Judges a frame by small patches that are spread over the camera's lit field."""

    def __init__(self, camera: Camera) -> None:
        side = _PATCHES_A_SIDE * _PATCH_SIDE
        pixels = np.rint(pixel_grid((side, side)) * (np.array(camera.size_px) - 1) / (side - 1))
        low, high = camera.lit_rad
        rim = _RIM_SHARE * (high - low)
        inner = replace(camera, lit_rad=(low + rim * (low > 0), high - rim))
        seen = inner.sees(pixels, camera.bearings_of(pixels) if camera.lens else None)
        # Patches are runs of neighbours, not squares, so that they also fill a narrow ring.
        rows, columns = np.nonzero(seen)
        order = np.lexsort((columns // _PATCH_SIDE, rows // _PATCH_SIDE))
        order = order[: len(order) - len(order) % _PATCH_SIDE**2].reshape(-1, _PATCH_SIDE**2)
        chosen = pixels[rows[order], columns[order]].astype(np.intp)
        self._columns, self._rows = chosen[..., 0], chosen[..., 1]

    def is_blank(self, frame: Frame, objects_px: Floats = _NO_PIXELS) -> bool:
        """Whether the frame is saturated, or even to within its noise.

        A small object can lie between the patches, so the centres of those found are tried too.
        """
        levels = frame.brightness_at(self._rows, self._columns)
        if not levels.size:
            return False
        if np.mean(levels >= SATURATED_LEVEL) >= _SATURATED_SHARE:
            return bool((_brightness_at(frame, objects_px) >= SATURATED_LEVEL).all())
        means = levels.mean(axis=1)
        if np.ptp(means) > 2 * _MAX_NOISE:
            return False
        noise, background = float(np.median(levels.std(axis=1, ddof=1))), np.median(means)
        limit = max(_BLANK_SPREAD + 1, _MIN_DETAIL * noise)
        if (np.abs(_brightness_at(frame, objects_px) - background) > limit).any():
            return False
        details = np.count_nonzero(np.abs(levels - background) > limit)
        is_even = np.ptp(means) <= max(_BLANK_SPREAD, 2 * noise)
        return bool(noise <= _MAX_NOISE and is_even and details <= _HOT_PIXELS)


def _brightness_at(frame: Frame, pixels: Floats) -> Floats:
    columns, rows = np.rint(pixels).clip(0, np.subtract(frame.size_px, 1)).astype(np.intp).T
    return frame.brightness_at(rows, columns)
