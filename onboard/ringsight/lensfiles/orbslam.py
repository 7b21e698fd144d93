"""ORB-SLAM3's settings, in both layouts: Camera.fx, and Camera1.fx from file version 1.0 on."""

from functools import partial

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import Equidistant, Pinhole
from ringsight.lensfiles.fields import Cameras, Fields, intrinsics, scalars, sides, word


def cameras_in(fields: Fields) -> Cameras:
    common = fields.get("Camera")
    if not isinstance(common, dict):
        return {}
    return {
        name: partial(_read, fields[name], common)
        for name in ("Camera", "Camera1", "Camera2")
        if isinstance(fields.get(name), dict) and "fx" in fields[name]
    }


def _read(values: Fields, common: Fields) -> Lens:
    shared = intrinsics(values)
    for keys in ("width height", "cols rows"):
        if keys.split()[0] in common:
            shared["size_px"] = sides(common, keys)
    # ORB-SLAM2 has only the pinhole and no type; stella_vslam calls it the model.
    match word(common, "type") or word(common, "model") or "pinhole":
        case "kannalabrandt8" | "fisheye":
            return Equidistant(distortion=scalars(values, "k1 k2 k3 k4"), **shared)
        case "pinhole" | "perspective" if "k1" in values:
            if any(scalars({"k4": 0} | values, "k4")):
                raise LensError("a PinHole camera has no k4; set Camera.type to KannalaBrandt8")
            return Pinhole(distortion=scalars({"k3": 0} | values, "k1 k2 p1 p2 k3"), **shared)
        case "pinhole" | "perspective" | "rectified":
            return Pinhole(**shared)
        case other:
            raise LensError(f"Camera.type {other!r} is none of PinHole, KannalaBrandt8, Rectified")
