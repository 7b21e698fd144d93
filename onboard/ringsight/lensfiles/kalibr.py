"""One camera of a Kalibr or OpenVINS chain, or EuRoC's sensor.yaml."""

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import DoubleSphere, Equidistant, FieldOfView, Pinhole
from ringsight.lensfiles.fields import Fields, numbers, size, word

# What precedes fx, fy, cx, cy in `intrinsics`.
_LEADING = {"pinhole": (), "omni": ("xi",), "ds": ("xi", "alpha"), "eucm": ("alpha", "beta")}


def is_kalibr(fields: Fields) -> bool:
    """Two keys are enough, so that a damaged camera is refused and not passed over."""
    return len(fields.keys() & {"camera_model", "intrinsics", "distortion_coeffs"}) >= 2


def read_kalibr(fields: Fields) -> Lens:
    model, distortion_model = word(fields, "camera_model"), word(fields, "distortion_model")
    if model not in _LEADING:
        raise LensError(f"camera_model {model!r} is none of {', '.join(_LEADING)}")
    *leading, fx, fy, cx, cy = numbers(fields, "intrinsics", len(_LEADING[model]) + 4)
    shared: Fields = dict(zip(_LEADING[model], leading, strict=True))
    shared |= {"focal_px": (fx, fy), "center_px": (cx, cy), "size_px": size(fields, "resolution")}
    key = "distortion_coefficients" if "distortion_coefficients" in fields else "distortion_coeffs"

    match model, distortion_model:
        case "pinhole", "equidistant" | "equi":
            return Equidistant(distortion=numbers(fields, key, 4), **shared)
        case "pinhole" | "omni", "radtan" | "radial-tangential" | "plumb_bob":
            return Pinhole(distortion=numbers(fields, key, 4, 5), **shared)
        case "pinhole", "fov":
            return FieldOfView(w=numbers(fields, key, 1)[0], **shared)
        case "pinhole" | "omni", "none":
            return Pinhole(**shared)
        case "ds" | "eucm", "none":
            return DoubleSphere(**shared)
    raise LensError(f"distortion_model {distortion_model!r} is not supported with {model}")
