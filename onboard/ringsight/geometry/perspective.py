"""The pinhole, and the wide models that put one or two spheres in front of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringsight.arrays import Floats
from ringsight.errors import LensError
from ringsight.geometry.distortion import tangential_shift, undistorted
from ringsight.geometry.lens import Lens, rising_length
from ringsight.geometry.radial import RadialLens

_ANGLES = np.linspace(0, np.pi, 16384)


@dataclass(frozen=True, kw_only=True)
class Pinhole(Lens):
    """OpenCV's pinhole. With `xi` it is Mei's unified model (omnidir, Kalibr's omni)."""

    distortion: tuple[float, ...] = ()  # k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4
    xi: float = 0.0

    @cached_property
    def _coefficients(self) -> tuple[float, ...]:
        if any(self.distortion[12:]):
            raise LensError("a tilted sensor is not supported; calibrate without that model")
        return (*self.distortion, *[0.0] * 12)[:12]

    def _radial_gain(self, squared: Floats) -> Floats:
        k1, k2, _, _, k3, k4, k5, k6 = self._coefficients[:8]
        above = 1 + squared * (k1 + squared * (k2 + squared * k3))
        return np.asarray(above / (1 + squared * (k4 + squared * (k5 + squared * k6))))

    def _distort(self, plane: Floats) -> Floats:
        if not any(self.distortion):
            return plane
        _, _, p1, p2, _, _, _, _, s1, s2, s3, s4 = self._coefficients
        squared = plane[:, :1] ** 2 + plane[:, 1:] ** 2
        prism = squared * ((s1, s3) + squared * (s2, s4))
        return plane * self._radial_gain(squared) + tangential_shift(plane, p1, p2) + prism

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """Radii before and after radial distortion, for as long as both rise."""
        with np.errstate(all="ignore"):
            ideal = np.sin(_ANGLES) / (np.cos(_ANGLES) + self.xi)
            distorted = ideal * self._radial_gain(ideal**2)
        length = min(rising_length(ideal), rising_length(distorted))
        return ideal[:length], distorted[:length]

    @property
    def _model_limit_rad(self) -> float:
        return float(_ANGLES[len(self._curve[0]) - 1])

    def _undistort(self, target: Floats) -> Floats:
        if not any(self.distortion):
            return target
        radii = np.maximum(np.hypot(*target.T), 1e-300)
        guess = target * (np.interp(radii, self._curve[1], self._curve[0]) / radii)[:, None]
        return undistorted(self._distort, target, guess)

    def _plane_from_rays(self, rays: Floats) -> Floats:
        return self._distort(rays[:, :2] / (rays[:, 2:] + self.xi))

    def _rays_from_plane(self, plane: Floats) -> Floats:
        ideal = self._undistort(plane)
        squared = ideal[:, 0] ** 2 + ideal[:, 1] ** 2
        lift = (self.xi + np.sqrt(1 + (1 - self.xi**2) * squared)) / (1 + squared)
        return np.column_stack([ideal * lift[:, None], lift - self.xi])


@dataclass(frozen=True, kw_only=True)
class DoubleSphere(RadialLens):
    """Usenko's double sphere. With `beta` in place of `xi` it is the extended unified model."""

    alpha: float
    xi: float = 0.0
    beta: float = 1.0

    def _sample_curve(self) -> tuple[Floats, Floats]:
        sideways, z = np.sin(_ANGLES), np.cos(_ANGLES) + self.xi
        with np.errstate(all="ignore"):
            depth = self.alpha * np.sqrt(self.beta * sideways**2 + z**2) + (1 - self.alpha) * z
            return _ANGLES, sideways / depth
