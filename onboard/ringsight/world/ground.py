"""Where objects stand, on flat ground that is level with the aircraft's home."""

import math
from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Bools, Floats, Ints

_LEAST_DIP_RAD = math.radians(5)  # nearer the horizon, a degree moves the answer by a fifth
_LEAST_HEIGHT_M = 0.5
_CAR_WIDTH_M, _LEAST_STOUTNESS = 1.8, 0.25
_ANGLE_SIGMA_RAD = math.radians(1)  # of the attitude and the mount together
_EQUATOR_M, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # WGS 84


@dataclass(frozen=True, slots=True)
class Footing:
    rows: Ints  # the detections that have one
    offsets_ned_m: Floats  # (N, 3), from the aircraft
    sigmas_m: Floats


def find_footing(
    centers: Floats,
    outline: Floats,
    starts: Ints,
    is_cut: Bools,
    height_m: float,
    height_sigma_m: float,
) -> Footing | None:
    """From the masks' centres and outlines in north, east, down; `starts` parts the outlines."""
    if height_m < _LEAST_HEIGHT_M:
        return None
    level = np.maximum(np.hypot(centers[:, 0], centers[:, 1]), 1e-9)
    headings = centers[:, :2] / level[:, None]
    north, east = np.repeat(headings, np.diff(starts, append=len(outline)), axis=0).T
    down = np.maximum(outline[:, 2], 1e-3)
    ahead = outline[:, 0] * north + outline[:, 1] * east
    aside = outline[:, 1] * north - outline[:, 0] * east

    # In heights. The mask's lowest point is the near edge of its foot. The ray through its centre
    # lands behind the foot, the farther the flatter it is; from straight above it lands on it.
    near = np.minimum.reduceat(ahead / down, starts)
    depth = np.maximum(level / np.maximum(centers[:, 2], 1e-3) - near, 0)
    reach = np.hypot(near, 1)
    width = (np.maximum.reduceat(aside, starts) - np.minimum.reduceat(aside, starts)) * reach
    # What is narrower than a car is taken to be upright, with a foot much smaller than its width.
    stoutness = ((width * height_m / _CAR_WIDTH_M) ** 2).clip(_LEAST_STOUTNESS, 1)
    inset = np.minimum(depth / reach, width * stoutness)
    distance = near + inset

    is_below = np.maximum.reduceat(outline[:, 2], starts) > math.sin(_LEAST_DIP_RAD)
    rows = np.flatnonzero(is_below & (np.abs(distance) < 1 / math.tan(_LEAST_DIP_RAD)))
    squared_reach = 1 + distance**2
    variances = (
        (height_m * squared_reach * _ANGLE_SIGMA_RAD) ** 2
        + squared_reach * height_sigma_m**2
        + (height_m * np.where(is_cut, width + inset, np.maximum(inset, width / 2) / 2)) ** 2
    )
    offsets = height_m * np.column_stack([headings * distance[:, None], np.ones(len(distance))])
    return Footing(rows, offsets[rows], np.sqrt(variances[rows]))


def on_earth(origin_deg: tuple[float, float], offsets_ned_m: Floats) -> Floats:
    """(N, 2) latitudes and longitudes, on the plane that touches the Earth at the origin."""
    latitude = math.radians(origin_deg[0])
    flattened = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    across_m = _EQUATOR_M / math.sqrt(flattened)
    radii_m = across_m * (1 - _ECCENTRICITY_SQUARED) / flattened, across_m * math.cos(latitude)
    places = origin_deg + np.degrees(offsets_ned_m[:, :2] / radii_m)
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    return np.asarray(places)
