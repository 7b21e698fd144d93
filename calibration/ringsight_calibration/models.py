"""The lenses that a fit may choose from, as functions of a parameter vector.

A vector holds fx, fy, cx, cy, then the model's shape, and last p1, p2 and skew if it is `askew`.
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

Pair = tuple[float, float]


@dataclass(frozen=True)
class Model:
    family: str
    make: Callable[..., Lens]  # from the shape, p1 and p2, and what every lens takes
    plain_shape: tuple[float, ...]  # one that folds nowhere
    focal_factor: float = 1.0  # of that shape: its focal length over the pixels a radian
    askew: bool = False  # the lens or mirror is off the sensor's axis

    @property
    def name(self) -> str:
        return self.family + (", askew" if self.askew else "")

    def start(self, px_per_rad: float, center_px: Pair) -> Floats:
        focal = self.focal_factor * px_per_rad
        return np.array([focal, focal, *center_px, *self.plain_shape, *[0] * 3 * self.askew], float)

    def lens(self, parameters: Floats) -> Lens:
        fx, fy, cx, cy, *shape = parameters.tolist()
        *shape, p1, p2, skew = shape if self.askew else [*shape, 0.0, 0.0, 0.0]
        return self.make(shape, (p1, p2), focal_px=(fx, fy), center_px=(cx, cy), skew_px=(skew, 0))


def _kannala_brandt(shape: list[float], tangential: Pair, **shared: Any) -> Lens:
    return Equidistant(distortion=tuple(shape), tangential=tangential, **shared)


def _angle_polynomial(shape: list[float], tangential: Pair, **shared: Any) -> Lens:
    return AnglePolynomial(distortion=tuple(shape), tangential=tangential, **shared)


def _extended_unified(shape: list[float], tangential: Pair, **shared: Any) -> Lens:
    return DoubleSphere(alpha=shape[0], beta=shape[1], tangential=tangential, **shared)


def _double_sphere(shape: list[float], tangential: Pair, **shared: Any) -> Lens:
    return DoubleSphere(alpha=shape[0], xi=shape[1], tangential=tangential, **shared)


def _scaramuzza(shape: list[float], tangential: Pair, **shared: Any) -> Lens:
    return Scaramuzza(polynomial=(1.0, 0.0, *shape), tangential=tangential, **shared)


def _pinhole(shape: list[float], tangential: Pair, **shared: Any) -> Lens:
    return Pinhole(distortion=(*shape[:2], *tangential, *shape[2:]), **shared)


ROUGH = Model("Kannala-Brandt, 2 terms", _kannala_brandt, (0, 0))
_CENTRED = (
    Model("extended unified", _extended_unified, (0.5, 1)),
    Model("double sphere", _double_sphere, (0.5, -0.2), focal_factor=0.8),
    ROUGH,
    Model("Scaramuzza", _scaramuzza, (-0.25, 0, 0)),
    Model("pinhole", _pinhole, (0, 0, 0)),
    Model("Kannala-Brandt, 4 terms", _kannala_brandt, (0, 0, 0, 0)),
    Model("angle polynomial", _angle_polynomial, (0, 0, 0, 0, 0)),
)
MODELS = (*_CENTRED, *(replace(model, askew=True) for model in _CENTRED))  # the simplest first
FLEXIBLE = MODELS[-1]
