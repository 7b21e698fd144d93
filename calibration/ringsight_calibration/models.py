"""The lens models that a calibration chooses from, as functions of a parameter vector.

A vector holds fx, fy, cx and cy, then the model's own coefficients, and last p1, p2 and skew if the
model is decentered.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import (
    AnglePolynomial,
    DoubleSphere,
    Equidistant,
    Pinhole,
    Scaramuzza,
)


@dataclass(frozen=True)
class LensModel:
    family: str
    build: Callable[..., Lens]  # takes the coefficients, and the other parameters by keyword
    initial_coefficients: tuple[float, ...]  # these give a monotonic projection
    focal_factor: float = 1.0  # with those coefficients: focal length over pixels per radian
    decentered: bool = False  # the lens or mirror is off the sensor's axis

    @property
    def name(self) -> str:
        return f"{self.family}, decentered" if self.decentered else self.family

    def initial_parameters(self, px_per_rad: float, center_px: tuple[float, float]) -> Floats:
        focal = self.focal_factor * px_per_rad
        decentering = (0, 0, 0) if self.decentered else ()
        return np.array([focal, focal, *center_px, *self.initial_coefficients, *decentering], float)

    def lens(self, parameters: Floats) -> Lens:
        fx, fy, cx, cy, *rest = parameters.tolist()
        *k, p1, p2, skew = rest if self.decentered else [*rest, 0.0, 0.0, 0.0]
        return self.build(
            tuple(k), tangential=(p1, p2), focal_px=(fx, fy), center_px=(cx, cy), skew_px=(skew, 0)
        )


def _kannala_brandt(k: tuple[float, ...], **common: Any) -> Lens:
    return Equidistant(distortion=k, **common)


def _angle_polynomial(k: tuple[float, ...], **common: Any) -> Lens:
    return AnglePolynomial(distortion=k, **common)


def _extended_unified(k: tuple[float, ...], **common: Any) -> Lens:
    return DoubleSphere(alpha=k[0], beta=k[1], **common)


def _double_sphere(k: tuple[float, ...], **common: Any) -> Lens:
    return DoubleSphere(alpha=k[0], xi=k[1], **common)


def _scaramuzza(k: tuple[float, ...], **common: Any) -> Lens:
    return Scaramuzza(polynomial=(1.0, 0.0, *k), **common)


def _pinhole(k: tuple[float, ...], tangential: tuple[float, float], **common: Any) -> Lens:
    return Pinhole(distortion=(*k[:2], *tangential, *k[2:]), **common)


INITIAL_MODEL = LensModel("Kannala-Brandt, 2 terms", _kannala_brandt, (0, 0))
_CENTERED = (  # the simplest first
    LensModel("extended unified", _extended_unified, (0.5, 1)),
    LensModel("double sphere", _double_sphere, (0.5, -0.2), focal_factor=0.8),
    INITIAL_MODEL,
    LensModel("Scaramuzza", _scaramuzza, (-0.25, 0, 0)),
    LensModel("pinhole", _pinhole, (0, 0, 0)),
    LensModel("Kannala-Brandt, 4 terms", _kannala_brandt, (0, 0, 0, 0)),
    LensModel("angle polynomial", _angle_polynomial, (0, 0, 0, 0, 0)),
)
MODELS = (*_CENTERED, *(replace(model, decentered=True) for model in _CENTERED))
MOST_FLEXIBLE_MODEL = MODELS[-1]
