"""The part of the sphere that a camera sees."""

import numpy as np

from ringsight.arrays import Floats
from ringsight.errors import LensError
from ringsight.geometry.lens import pixel_grid
from ringsight.geometry.mounts import azimuth_rad, elevation_rad
from ringsight.geometry.rotations import turn_about
from ringsight.views.camera import Camera

FULL_TURN = (-np.pi, 2 * np.pi)  # the seam lies behind the aircraft
_SAMPLES_A_SIDE = 257
_WIDEST_GAP_RAD = np.radians(15)  # that still counts as seeing all round
_SWAYS, _SWAY_THINNING = 8, 5
_HIGHEST_GAIN_RAD = np.radians(30)  # more sky, seen only in a bank, is not worth its pixels


class Coverage:
    def __init__(self, camera: Camera, sway_rad: float = 0.0) -> None:
        """With `sway_rad`, also what comes into the level frame as the aircraft tilts so far."""
        self.camera = camera
        spacing = (np.array(camera.size_px) - 1) / (_SAMPLES_A_SIDE - 1)
        pixels = pixel_grid((_SAMPLES_A_SIDE, _SAMPLES_A_SIDE)) * spacing
        bearings = camera.bearings_of(pixels)
        seen = camera.sees(pixels, bearings)
        sides = np.diff(bearings, axis=1)[:-1], np.diff(bearings, axis=0)[:, :-1]
        cell_sr = np.linalg.norm(np.cross(*sides), axis=-1)[seen[:-1, :-1]]
        cell_sr = cell_sr[np.isfinite(cell_sr)]
        if not cell_sr.size:
            raise LensError("the camera sees nothing; check the lens, field_deg and the mask")
        self.pixels: Floats = pixels[seen]
        self.bearings: Floats = bearings[seen]
        if sway_rad:
            self.bearings = _swayed(self.bearings, sway_rad)
        self.spacing_px = float(spacing.max())
        # The true edge lies up to one sample beyond the outermost seen one.
        self.margin_rad = float(np.sqrt(np.median(cell_sr)))
        self.native_px_per_rad = float(np.sqrt(spacing.prod()) / self.margin_rad)


def _swayed(bearings: Floats, sway_rad: float) -> Floats:
    ways = np.linspace(0, 2 * np.pi, _SWAYS, endpoint=False)
    tilts = [turn_about(sway_rad * np.array([np.cos(way), np.sin(way), 0])) for way in ways]
    gained = np.concatenate([bearings[::_SWAY_THINNING] @ tilt.T for tilt in tilts])
    if azimuth_arc(bearings, 0) != FULL_TURN:  # it would be the sky ahead, in a climb
        return np.concatenate([bearings, gained])
    highest = max(float(elevation_rad(bearings).max()), _HIGHEST_GAIN_RAD)
    return np.concatenate([bearings, gained[elevation_rad(gained) <= highest]])


def azimuth_arc(bearings: Floats, margin_rad: float) -> tuple[float, float]:
    """The start and length of the shortest arc that holds the bearings, or FULL_TURN."""
    azimuths = np.sort(azimuth_rad(bearings))
    gaps = np.diff(azimuths, append=azimuths[0] + 2 * np.pi)
    if gaps.max() < _WIDEST_GAP_RAD:
        return FULL_TURN
    start = azimuths[(gaps.argmax() + 1) % len(gaps)] - 2 * margin_rad
    return float(start), float(2 * np.pi - gaps.max() + 4 * margin_rad)
