"""camodocal's camera files, and the VINS configurations that embed one."""

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import AnglePolynomial, Equidistant, Pinhole, Scaramuzza
from ringsight.lensfiles.fields import Fields, intrinsics, scalars, sides, table, word
from ringsight.lensfiles.ocamcalib import compare_inverse

_MODELS = ("pinhole", "pinhole_full", "mei", "kannala_brandt", "polyfisheye", "scaramuzza")


def is_camodocal(fields: Fields) -> bool:
    return "projection_parameters" in fields or "poly_parameters" in fields


def read_camodocal(fields: Fields) -> Lens:
    model = word(fields, "model_type")
    if model not in _MODELS:
        raise LensError(f"model_type {model!r} is none of {', '.join(_MODELS)}")
    shared: Fields = {"size_px": sides(fields, "image_width image_height")}
    if model == "scaramuzza":
        return _read_scaramuzza(fields, shared)
    values = table(fields, "projection_parameters")
    if model == "kannala_brandt":
        shared |= intrinsics(values, "mu mv u0 v0")
        return Equidistant(distortion=scalars(values, "k2 k3 k4 k5"), **shared)
    if model == "polyfisheye":
        if any(scalars({"p1": 0, "p2": 0} | values, "p1 p2")):
            raise LensError("POLYFISHEYE is supported only with p1 and p2 at 0")
        shared |= intrinsics(values, "A11 A22 u0 v0") | {"skew_px": (*scalars(values, "A12"), 0.0)}
        return AnglePolynomial(distortion=scalars(values, "k2 k3 k4 k5 k6 k7"), **shared)
    keys = "k1 k2 p1 p2 k3 k4 k5 k6" if model == "pinhole_full" else "k1 k2 p1 p2"
    shared["distortion"] = scalars(table(fields, "distortion_parameters"), keys)
    if model == "mei":
        (xi,) = scalars(table(fields, "mirror_parameters"), "xi")
        return Pinhole(xi=xi, **intrinsics(values, "gamma1 gamma2 u0 v0"), **shared)
    return Pinhole(**intrinsics(values), **shared)


def _read_scaramuzza(fields: Fields, shared: Fields) -> Lens:
    c, d, e, x, y = scalars(table(fields, "affine_parameters"), "ac ad ae cx cy")
    lens = Scaramuzza(
        polynomial=_coefficients(table(fields, "poly_parameters")),
        center_px=(x, y),
        focal_px=(c, 1.0),  # unlike OCamCalib, camodocal applies [[c, d], [e, 1]] to (x, y)
        skew_px=(d, e),
        **shared,
    )
    if isinstance(inverse := fields.get("inv_poly_parameters"), dict):
        compare_inverse(lens, _coefficients(inverse)[::-1])
    return lens


def _coefficients(values: Fields) -> tuple[float, ...]:
    return scalars(values, " ".join(f"p{power}" for power in range(max(len(values), 1))))
