"""Basalt's calibration.json."""

import math
from functools import partial

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import DoubleSphere, Equidistant, FieldOfView, Pinhole
from ringsight.lensfiles.fields import Cameras, Fields, intrinsics, scalars, size, table, word

_NAMED = {
    "pinhole": (Pinhole, ""),
    "ucm": (DoubleSphere, "alpha"),
    "eucm": (DoubleSphere, "alpha beta"),
    "ds": (DoubleSphere, "xi alpha"),
    "fov": (FieldOfView, "w"),
}


def cameras_in(fields: Fields) -> Cameras:
    entries = fields.get("intrinsics")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return {}
    return {f"cam{index}": partial(_read, fields, index) for index in range(len(entries))}


def _read(fields: Fields, index: int) -> Lens:
    entry, sizes = fields["intrinsics"][index], fields.get("resolution")
    if not isinstance(sizes, list) or len(sizes) != len(fields["intrinsics"]):
        raise LensError("resolution must list one size for each camera")
    model, values = word(entry, "camera_type"), table(entry, "intrinsics")
    shared = intrinsics(values)
    shared["size_px"] = size({"resolution": sizes[index]}, "resolution")
    if model == "kb4":
        return Equidistant(distortion=scalars(values, "k1 k2 k3 k4"), **shared)
    if model == "pinhole-radtan8":
        (valid_radius,) = scalars({"rpmax": 0} | values, "rpmax")
        if valid_radius > 0:
            shared["valid_deg"] = (0.0, math.degrees(math.atan(valid_radius)))
        return Pinhole(distortion=scalars(values, "k1 k2 p1 p2 k3 k4 k5 k6"), **shared)
    if model not in _NAMED:
        known = ", ".join([*_NAMED, "kb4", "pinhole-radtan8"])
        raise LensError(f"camera_type {model!r} is none of {known}")
    kind, keys = _NAMED[model]
    lens: Lens = kind(**dict(zip(keys.split(), scalars(values, keys), strict=True)), **shared)
    return lens
