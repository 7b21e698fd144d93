"""Lenses in which the image radius depends on the angle off axis alone, also past 90 degrees."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringsight.arrays import Floats
from ringsight.errors import LensError
from ringsight.geometry.distortion import tangential_shift, undistorted
from ringsight.geometry.lens import Lens, off_axis, rising_length

_CURVE_SAMPLES = 16384  # interpolation then errs by under 0.0001 px


@dataclass(frozen=True, kw_only=True)
class RadialLens(Lens):
    tangential: tuple[float, float] = (0.0, 0.0)  # p1, p2: a lens or mirror that sits askew

    @abstractmethod
    def _sample_curve(self) -> tuple[Floats, Floats]:
        """Angles off axis and their radii on the plane, outwards."""

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        angles, radii = self._sample_curve()
        length = min(rising_length(angles), rising_length(radii))
        return angles[:length], radii[:length]

    @property
    def _model_limit_rad(self) -> float:
        return float(self._curve[0][-1])

    def _plane_from_rays(self, rays: Floats) -> Floats:
        radii = np.interp(off_axis(rays), *self._curve)
        sines = np.sqrt(rays[:, 0] ** 2 + rays[:, 1] ** 2)
        # Straight behind the lens is a whole circle in the image, not a point.
        on_axis = np.where(rays[:, 2] > 0, 0.0, np.nan)
        plane: Floats = rays[:, :2] * np.where(sines > 0, radii / sines, on_axis)[:, None]
        return self._decentered(plane) if any(self.tangential) else plane

    def _decentered(self, plane: Floats) -> Floats:
        return plane + tangential_shift(plane, *self.tangential)

    def _rays_from_plane(self, plane: Floats) -> Floats:
        if any(self.tangential):
            plane = undistorted(self._decentered, plane, plane)
        radii = np.sqrt(plane[:, 0] ** 2 + plane[:, 1] ** 2)
        angles = np.interp(radii, self._curve[1], self._curve[0], left=np.nan, right=np.nan)
        sideways = plane * (np.sin(angles) / np.maximum(radii, 1e-300))[:, None]
        return np.column_stack([sideways, np.cos(angles)])


@dataclass(frozen=True, kw_only=True)
class Equidistant(RadialLens):
    """Kannala-Brandt, as in OpenCV's fisheye and Kalibr's equidistant: r = t (1 + k1 t^2 + ...)."""

    distortion: tuple[float, ...] = ()

    def _sample_curve(self) -> tuple[Floats, Floats]:
        angles = np.linspace(0, np.pi, _CURVE_SAMPLES)
        return angles, angles * np.polyval([*self.distortion[::-1], 1.0], angles**2)


@dataclass(frozen=True, kw_only=True)
class AnglePolynomial(RadialLens):
    """With even powers too, as VINS's POLYFISHEYE: r = t (1 + k1 t + k2 t^2 + ...)."""

    distortion: tuple[float, ...] = ()

    def _sample_curve(self) -> tuple[Floats, Floats]:
        angles = np.linspace(0, np.pi, _CURVE_SAMPLES)
        return angles, angles * np.polyval([*self.distortion[::-1], 1.0], angles)


@dataclass(frozen=True, kw_only=True)
class FieldOfView(RadialLens):
    """Devernay and Faugeras: r = atan(2 tan(t) tan(w / 2)) / w."""

    w: float

    def _sample_curve(self) -> tuple[Floats, Floats]:
        if not 0 < self.w < np.pi:
            raise LensError("the field-of-view model's w must lie between 0 and pi")
        angles = np.linspace(0, np.pi, _CURVE_SAMPLES)
        return angles, np.arctan2(2 * np.tan(self.w / 2) * np.sin(angles), np.cos(angles)) / self.w


@dataclass(frozen=True, kw_only=True)
class Scaramuzza(RadialLens):
    """OCamCalib: the ray through a point at radius r has z = a0 + a1 r + a2 r^2 + ...

    Both directions use this one polynomial. The inverse polynomial in the files is only a fit to
    it, and is often written wrongly.
    """

    polynomial: tuple[float, ...]

    def _sample_curve(self) -> tuple[Floats, Floats]:
        axial = self.polynomial[0]
        # Spaced as a pinhole's radii, so that the samples reach any image size.
        radii = abs(axial) * np.tan(np.linspace(0, np.radians(89), _CURVE_SAMPLES))
        # OCamCalib's z points backwards, other tools' forwards: the centre's ray settles it.
        forward = np.sign(axial) * np.polyval(self.polynomial[::-1], radii)
        return np.arctan2(radii, forward), radii


@dataclass(frozen=True, kw_only=True)
class Ring(RadialLens):
    """An f-theta ring or circle from a data sheet: the angle grows evenly between two radii."""

    radii_px: tuple[float, float]

    def _sample_curve(self) -> tuple[Floats, Floats]:
        if self.field_deg is None:
            raise LensError("a ring needs field_deg, the angles off axis at its two radii")
        if not 0 <= self.radii_px[0] < self.radii_px[1]:
            raise LensError("radii_px must be the inner radius and then the larger outer one")
        return np.radians(self.field_deg), np.array(self.radii_px, np.float64)
