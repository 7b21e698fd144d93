"""Lenses that wrap around the y axis. Their x is the azimuth, and may run past a full turn."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.lens import Lens


@dataclass(frozen=True, kw_only=True)
class Panorama(Lens):
    """Equirectangular: y is the angle below the horizon."""

    def _y_from_dip(self, dip_rad: Floats) -> Floats:
        return dip_rad

    def _dip_from_y(self, y: Floats) -> Floats:
        return np.where(np.abs(y) <= np.pi / 2, y, np.nan)

    def _plane_from_rays(self, rays: Floats) -> Floats:
        dip = np.arcsin(np.clip(rays[:, 1], -1, 1))
        return np.column_stack([np.arctan2(rays[:, 0], rays[:, 2]), self._y_from_dip(dip)])

    def _rays_from_plane(self, plane: Floats) -> Floats:
        azimuth, dip = plane[:, 0], self._dip_from_y(plane[:, 1])
        level = np.cos(dip)
        return np.column_stack([level * np.sin(azimuth), np.sin(dip), level * np.cos(azimuth)])

    @property
    def turn_px(self) -> float:
        return float(2 * np.pi * self._pixel_from_plane[0, 0])


@dataclass(frozen=True, kw_only=True)
class Cylinder(Panorama):
    """Each column is a pinhole: upright things keep their proportions at any height."""

    def _y_from_dip(self, dip_rad: Floats) -> Floats:
        return np.tan(dip_rad)

    def _dip_from_y(self, y: Floats) -> Floats:
        return np.arctan(y)
