"""Finds the lit ring or circle of an image, for lenses whose files do not state it.

Mistaking a dark scene for the barrel would hide real objects. So a ring counts as unlit only if it
is both dark and even in a well-lit frame, and comes back for good once it shows something.
"""

import numpy as np

from ringsight.arrays import Bools, Floats
from ringsight.capture.frame import SATURATED_LEVEL, Frame
from ringsight.geometry.lens import Lens, ray_rings

_RINGS = 180  # one a degree off axis
_SAMPLES_A_RING = 96
_LOOK_EVERY_FRAMES = 4
_OUTLIERS = 6  # samples that hot pixels, a scratch or a burnt-in clock may light
_BORDER_SHARE = 0.01  # of each side: codecs and crops leave bright lines there
_MIN_SCENE_LEVEL = 64  # in a dimmer frame, night cannot be told from the barrel
_DARK_SHARE_OF_SCENE = 0.3  # veiling glare lifts a barrel this far
_EVEN_SHARE_OF_SCENE = 0.15
_BLIND_CENTRE_DEG = (15, 70)
_EDGE_WIDTH_DEG = 6
_GLARE_FROM_DEG = 100


class LitField:
    def __init__(self, lens: Lens) -> None:
        assert lens.size_px is not None
        pixels = lens.project(ray_rings(np.radians(np.arange(_RINGS) + 0.5), _SAMPLES_A_RING))
        shares = (pixels + 0.5) / lens.size_px
        self._on_sensor = ((shares > _BORDER_SHARE) & (shares < 1 - _BORDER_SHARE)).all(axis=-1)
        self._columns, self._rows = np.rint(pixels[self._on_sensor]).astype(np.intp).T
        self._counts = self._on_sensor.sum(axis=1)
        self._valid_deg = lens.valid_deg or (0, _RINGS)
        self._frames_seen = 0
        self._lit_deg: tuple[int, int] | None = None

    @property
    def lit_rad(self) -> tuple[float, float]:
        low, high = np.radians(np.clip(self._lit_deg or (0, _RINGS), *self._valid_deg))
        return float(low), float(high)

    def observe(self, frame: Frame) -> None:
        self._frames_seen += 1
        if self._lit_deg is not None and self._frames_seen % _LOOK_EVERY_FRAMES:
            return
        if self._lit_deg == (0, _RINGS) or not self._counts.any():
            return
        darkest, median, brightest = self._ring_levels(frame)
        if darkest[self._counts > 0].min() >= SATURATED_LEVEL:  # the barrel is white too
            return
        scene_level = np.percentile(brightest[self._counts > 0], 80)
        if scene_level < _MIN_SCENE_LEVEL and self._lit_deg is None:
            return
        scene_level = max(scene_level, _MIN_SCENE_LEVEL)
        lit = (self._counts > 0) & (
            (brightest > _DARK_SHARE_OF_SCENE * scene_level)
            | (brightest - darkest > _EVEN_SHARE_OF_SCENE * scene_level)
        )
        self._drop_glare(lit)
        if not lit.any():
            return
        low, last = np.flatnonzero(lit)[[0, -1]].tolist()
        high = last + 1 if self._counts[last + 1 :].any() else _RINGS
        if self._lit_deg is None:
            self._lit_deg = (low if _is_blind_centre(median, low) else 0, high)
        else:
            self._lit_deg = (min(low, self._lit_deg[0]), max(high, self._lit_deg[1]))

    def _ring_levels(self, frame: Frame) -> Floats:
        """(3, rings): each ring's darkest, median and brightest level, outliers aside."""
        samples = np.full(self._on_sensor.shape, np.inf, np.float32)
        samples[self._on_sensor] = frame.brightness_at(self._rows, self._columns)
        samples.sort(axis=1)
        middle = self._counts // 2
        outliers = np.minimum(_OUTLIERS, middle)
        ranks = np.array([outliers, middle, self._counts - 1 - outliers])
        return np.where(self._counts > 0, samples[np.arange(_RINGS), ranks], 0)

    def _drop_glare(self, lit: Bools) -> None:
        """Light in the image's corners, outside a dark ring far off axis, is on the barrel."""
        gaps = ~lit & (self._counts < _SAMPLES_A_RING)
        gaps[:_GLARE_FROM_DEG] = False
        if gaps.any():
            lit[gaps.argmax() :] = False


def _is_blind_centre(median: Floats, edge_deg: int) -> bool:
    """A ring lens's centre ends in a sharp circle; dark ground below the aircraft does not."""
    if not _BLIND_CENTRE_DEG[0] <= edge_deg <= _BLIND_CENTRE_DEG[1]:
        return False
    # Stray light can make the last rings before the circle count as lit.
    near = median[edge_deg - _EDGE_WIDTH_DEG : edge_deg + 3 * _EDGE_WIDTH_DEG]
    return bool((near[_EDGE_WIDTH_DEG:] > 2 * near[:-_EDGE_WIDTH_DEG] + 16).any())
