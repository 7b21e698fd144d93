"""The pinhole, and the wide models that put one or two spheres in front of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringsight.arrays import Floats
from ringsight.errors import LensError
from ringsight.geometry.lens import Lens, rising_length
from ringsight.geometry.radial import RadialLens

_ANGLES = np.linspace(0, np.pi, 16384)
_NEWTON_STEPS = 20
_CONVERGED = 1e-9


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
        x, y = plane.T
        squared = x * x + y * y
        gain = self._radial_gain(squared) + 2 * (p1 * y + p2 * x)
        return np.column_stack(
            [
                x * gain + squared * (p2 + s1 + s2 * squared),
                y * gain + squared * (p1 + s3 + s4 * squared),
            ]
        )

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
        plane = target * (np.interp(radii, self._curve[1], self._curve[0]) / radii)[:, None]
        active = np.arange(len(target))
        for _ in range(_NEWTON_STEPS):
            reached = self._distort(plane[active])
            open_ = ~(np.abs(reached - target[active]).max(axis=1) < _CONVERGED)
            active, reached = active[open_], reached[open_]
            if not active.size:
                break
            error_x, error_y = (target[active] - reached).T
            (a, c), (b, d) = (
                (self._distort(plane[active] + nudge) - reached).T / 1e-7
                for nudge in 1e-7 * np.eye(2)
            )
            step = np.column_stack([d * error_x - b * error_y, a * error_y - c * error_x])
            plane[active] += step / (a * d - b * c)[:, None]
        plane[active] = np.nan
        return np.asarray(plane)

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
