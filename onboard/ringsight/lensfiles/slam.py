"""Reads the calibration files of SLAM tools: Kalibr, Basalt, camodocal and ORB-SLAM3."""

import math
from functools import partial

from ringsight.errors import LensError
from ringsight.geometry import lens_models as models
from ringsight.geometry.lens import Lens
from ringsight.lensfiles.fields import (
    Cameras,
    Fields,
    intrinsics,
    keyword,
    numbers,
    scalars,
    size,
    table,
)
from ringsight.lensfiles.ocamcalib import check_inverse

# The parameters that precede fx, fy, cx, cy in `intrinsics`.
_KALIBR_MODELS = {"pinhole": (), "omni": ("xi",), "ds": ("xi", "alpha"), "eucm": ("alpha", "beta")}

_BASALT_MODELS = {
    "pinhole": (models.Pinhole, ""),
    "ucm": (models.DoubleSphere, "alpha"),
    "eucm": (models.DoubleSphere, "alpha beta"),
    "ds": (models.DoubleSphere, "xi alpha"),
    "fov": (models.FieldOfViewLens, "w"),
}

_CAMODOCAL_MODELS = (
    "pinhole",
    "pinhole_full",
    "mei",
    "kannala_brandt",
    "polyfisheye",
    "scaramuzza",
)


def is_kalibr(fields: Fields) -> bool:
    """Matches on two of three keys, so that a damaged camera is refused and not skipped."""
    return len(fields.keys() & {"camera_model", "intrinsics", "distortion_coeffs"}) >= 2


def read_kalibr(fields: Fields) -> Lens:
    """Reads one camera of a Kalibr or OpenVINS chain, or EuRoC's sensor.yaml."""
    model, distortion_model = keyword(fields, "camera_model"), keyword(fields, "distortion_model")
    if model not in _KALIBR_MODELS:
        raise LensError(f"camera_model {model!r} is none of {', '.join(_KALIBR_MODELS)}")
    *leading, fx, fy, cx, cy = numbers(fields, "intrinsics", len(_KALIBR_MODELS[model]) + 4)
    shared: Fields = dict(zip(_KALIBR_MODELS[model], leading, strict=True))
    shared |= {"focal_px": (fx, fy), "center_px": (cx, cy), "size_px": size(fields, "resolution")}
    key = "distortion_coefficients" if "distortion_coefficients" in fields else "distortion_coeffs"

    match model, distortion_model:
        case "pinhole", "equidistant" | "equi":
            return models.Equidistant(distortion=numbers(fields, key, 4), **shared)
        case "pinhole" | "omni", "radtan" | "radial-tangential" | "plumb_bob":
            return models.Pinhole(distortion=numbers(fields, key, 4, 5), **shared)
        case "pinhole", "fov":
            return models.FieldOfViewLens(w=numbers(fields, key, 1)[0], **shared)
        case "pinhole" | "omni", "none":
            return models.Pinhole(**shared)
        case "ds" | "eucm", "none":
            return models.DoubleSphere(**shared)
    raise LensError(f"distortion_model {distortion_model!r} is not supported with {model}")


def basalt_cameras(fields: Fields) -> Cameras:
    entries = fields.get("intrinsics")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return {}
    return {f"cam{index}": partial(_read_basalt, fields, index) for index in range(len(entries))}


def _read_basalt(fields: Fields, index: int) -> Lens:
    entry, sizes = fields["intrinsics"][index], fields.get("resolution")
    if not isinstance(sizes, list) or len(sizes) != len(fields["intrinsics"]):
        raise LensError("resolution must list one size for each camera")
    model, values = keyword(entry, "camera_type"), table(entry, "intrinsics")
    shared = intrinsics(values)
    shared["size_px"] = size({"resolution": sizes[index]}, "resolution")
    if model == "kb4":
        return models.Equidistant(distortion=scalars(values, "k1 k2 k3 k4"), **shared)
    if model == "pinhole-radtan8":
        (valid_radius,) = scalars({"rpmax": 0} | values, "rpmax")
        if valid_radius > 0:
            shared["valid_deg"] = (0.0, math.degrees(math.atan(valid_radius)))
        return models.Pinhole(distortion=scalars(values, "k1 k2 p1 p2 k3 k4 k5 k6"), **shared)
    if model not in _BASALT_MODELS:
        known = ", ".join([*_BASALT_MODELS, "kb4", "pinhole-radtan8"])
        raise LensError(f"camera_type {model!r} is none of {known}")
    kind, keys = _BASALT_MODELS[model]
    lens: Lens = kind(**dict(zip(keys.split(), scalars(values, keys), strict=True)), **shared)
    return lens


def is_camodocal(fields: Fields) -> bool:
    return "projection_parameters" in fields or "poly_parameters" in fields


def read_camodocal(fields: Fields) -> Lens:
    """Reads a camodocal camera file, or a VINS configuration that embeds one."""
    model = keyword(fields, "model_type")
    if model not in _CAMODOCAL_MODELS:
        raise LensError(f"model_type {model!r} is none of {', '.join(_CAMODOCAL_MODELS)}")
    shared: Fields = {"size_px": size(fields, "image_width image_height")}
    if model == "scaramuzza":
        return _read_scaramuzza(fields, shared)
    values = table(fields, "projection_parameters")
    if model == "kannala_brandt":
        shared |= intrinsics(values, "mu mv u0 v0")
        return models.Equidistant(distortion=scalars(values, "k2 k3 k4 k5"), **shared)
    if model == "polyfisheye":
        if any(scalars({"p1": 0, "p2": 0} | values, "p1 p2")):
            raise LensError("POLYFISHEYE is supported only with p1 and p2 at 0")
        shared |= intrinsics(values, "A11 A22 u0 v0") | {"skew_px": (*scalars(values, "A12"), 0.0)}
        return models.AnglePolynomial(distortion=scalars(values, "k2 k3 k4 k5 k6 k7"), **shared)
    keys = "k1 k2 p1 p2 k3 k4 k5 k6" if model == "pinhole_full" else "k1 k2 p1 p2"
    shared["distortion"] = scalars(table(fields, "distortion_parameters"), keys)
    if model == "mei":
        (xi,) = scalars(table(fields, "mirror_parameters"), "xi")
        return models.Pinhole(xi=xi, **intrinsics(values, "gamma1 gamma2 u0 v0"), **shared)
    return models.Pinhole(**intrinsics(values), **shared)


def _read_scaramuzza(fields: Fields, shared: Fields) -> Lens:
    c, d, e, x, y = scalars(table(fields, "affine_parameters"), "ac ad ae cx cy")
    lens = models.Scaramuzza(
        polynomial=_coefficients(table(fields, "poly_parameters")),
        center_px=(x, y),
        focal_px=(c, 1.0),  # unlike OCamCalib, camodocal applies [[c, d], [e, 1]] to (x, y)
        skew_px=(d, e),
        **shared,
    )
    if isinstance(inverse := fields.get("inv_poly_parameters"), dict):
        check_inverse(lens, _coefficients(inverse)[::-1])
    return lens


def _coefficients(values: Fields) -> tuple[float, ...]:
    return scalars(values, " ".join(f"p{power}" for power in range(max(len(values), 1))))


def orbslam_cameras(fields: Fields) -> Cameras:
    """Finds the cameras in both layouts: Camera.fx, and Camera1.fx from file version 1.0 on."""
    common = fields.get("Camera")
    if not isinstance(common, dict):
        return {}
    return {
        name: partial(_read_orbslam, fields[name], common)
        for name in ("Camera", "Camera1", "Camera2")
        if isinstance(fields.get(name), dict) and "fx" in fields[name]
    }


def _read_orbslam(values: Fields, common: Fields) -> Lens:
    shared = intrinsics(values)
    for keys in ("width height", "cols rows"):
        if keys.split()[0] in common:
            shared["size_px"] = size(common, keys)
    # ORB-SLAM2 has only the pinhole and no type; stella_vslam calls it the model.
    match keyword(common, "type") or keyword(common, "model") or "pinhole":
        case "kannalabrandt8" | "fisheye":
            return models.Equidistant(distortion=scalars(values, "k1 k2 k3 k4"), **shared)
        case "pinhole" | "perspective" if "k1" in values:
            if any(scalars({"k4": 0} | values, "k4")):
                raise LensError("a PinHole camera has no k4; set Camera.type to KannalaBrandt8")
            return models.Pinhole(
                distortion=scalars({"k3": 0} | values, "k1 k2 p1 p2 k3"), **shared
            )
        case "pinhole" | "perspective" | "rectified":
            return models.Pinhole(**shared)
        case other:
            raise LensError(f"Camera.type {other!r} is none of PinHole, KannalaBrandt8, Rectified")
