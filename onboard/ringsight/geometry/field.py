"""How much of a lens's field falls on its image."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Size
from ringsight.geometry.lens import Lens, in_image, ray_rings

_ANGLES = 1801
_AROUND = 72


@dataclass(frozen=True, slots=True)
class ImageField:
    horizontal_deg: float  # from edge to edge through the centre
    vertical_deg: float
    off_axis_deg: tuple[float, float]  # the least and the most anywhere in the image


def field_on_image(
    lens: Lens, size_px: Size, lit_rad: tuple[float, float] = (0, np.pi)
) -> ImageField:
    low, high = np.clip(lit_rad, *lens.field_rad)
    angles = np.linspace(low, high, _ANGLES)
    seen = in_image(lens.project(ray_rings(angles, _AROUND)), size_px)
    reach_deg = np.degrees(np.where(seen, angles[:, None], 0).max(axis=0))
    right, down, left, up = reach_deg[:: _AROUND // 4].tolist()
    least_deg = float(np.degrees(angles[seen.any(axis=1).argmax()]))
    return ImageField(left + right, up + down, (least_deg, float(reach_deg.max())))
