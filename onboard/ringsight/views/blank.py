"""Tells a covered, fogged or saturated picture from an empty scene."""

from dataclasses import replace

import numpy as np

from ringsight.capture.frame import Frame
from ringsight.geometry.lens import pixel_grid
from ringsight.views.camera import Camera

_SAMPLES_A_SIDE = 96
_BLANK_SPREAD = 6  # grey levels: a covered sensor's noise
_RIM_SHARE = 0.08  # of the lit field: the picture fades into the barrel there


class BlankCheck:
    def __init__(self, camera: Camera) -> None:
        spacing = (np.array(camera.size_px) - 1) / (_SAMPLES_A_SIDE - 1)
        pixels = np.rint(pixel_grid((_SAMPLES_A_SIDE, _SAMPLES_A_SIDE)) * spacing)
        low, high = camera.lit_rad
        rim = _RIM_SHARE * (high - low)
        inner = replace(camera, lit_rad=(low + rim * (low > 0), high - rim))
        seen = inner.sees(pixels, camera.bearings_of(pixels) if camera.lens else None)
        self._columns, self._rows = pixels[seen].astype(np.intp).T

    def is_blank(self, frame: Frame) -> bool:
        levels = frame.brightness_at(self._rows, self._columns)
        return bool(levels.size and np.ptp(levels) <= _BLANK_SPREAD)
