"""Kalibr camchains."""

import logging
import re

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.perspective import DoubleSphere, Pinhole
from ringsight.geometry.radial import Equidistant
from ringsight.lensfiles.fields import Fields, numbers, size, word

_log = logging.getLogger(__name__)

# What precedes fx, fy, cx, cy in `intrinsics`.
_LEADING = {"pinhole": (), "omni": ("xi",), "ds": ("xi", "alpha"), "eucm": ("alpha", "beta")}


def cameras_in(document: Fields) -> list[str]:
    return [k for k, v in document.items() if re.fullmatch(r"cam\d+", k) and isinstance(v, dict)]


def read_kalibr(document: Fields, camera: str | None) -> Lens:
    names = cameras_in(document)
    if camera is None and len(names) > 1:
        _log.warning("using %s of %s; choose with --lens-camera", names[0], ", ".join(names))
    if camera is not None and camera not in names:
        raise LensError(f"there is no camera {camera!r}, only {', '.join(names)}")
    fields = document[camera or names[0]]

    model, distortion_model = word(fields, "camera_model"), word(fields, "distortion_model")
    if model not in _LEADING:
        raise LensError(f"camera_model {model!r} is none of {', '.join(_LEADING)}")
    *leading, fx, fy, cx, cy = numbers(fields, "intrinsics", len(_LEADING[model]) + 4)
    shared: Fields = dict(zip(_LEADING[model], leading, strict=True))
    shared |= {"focal_px": (fx, fy), "center_px": (cx, cy), "size_px": size(fields, "resolution")}

    match model, distortion_model:
        case "pinhole", "equidistant" | "equi":
            return Equidistant(distortion=numbers(fields, "distortion_coeffs", 4), **shared)
        case "pinhole" | "omni", "radtan":
            return Pinhole(distortion=numbers(fields, "distortion_coeffs", 4, 5), **shared)
        case "pinhole" | "omni", "none":
            return Pinhole(**shared)
        case "ds" | "eucm", "none":
            return DoubleSphere(**shared)
    raise LensError(f"distortion_model {distortion_model!r} is not supported with {model}")
