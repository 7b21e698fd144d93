"""What OpenCV's calibration programs write, and ROS's camera_info, which has the same fields."""

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.perspective import Pinhole
from ringsight.geometry.radial import Equidistant
from ringsight.lensfiles.fields import Fields, numbers, size, word

_MATRIX_KEYS = ("cameramatrix", "k", "mtx", "intrinsicmatrix")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "d", "dist", "distortion")
_SIZE_KEYS = ("imagesize", "resolution", "cameraresolution", "dim")
_MODELS = {
    "fisheye": "fisheye",
    "equidistant": "fisheye",
    "pinhole": "pinhole",
    "plumb_bob": "pinhole",
    "radtan": "pinhole",
    "rational_polynomial": "pinhole",
}


def _find(document: Fields, spellings: tuple[str, ...]) -> str | None:
    """Programs spell one key as camera_matrix, cameraMatrix or Camera_Matrix."""
    keys = {key.lower().replace("_", ""): key for key in document}
    return next((keys[name] for name in spellings if name in keys), None)


def is_opencv(document: Fields) -> bool:
    return _find(document, _MATRIX_KEYS) is not None


def read_opencv(document: Fields, model: str | None) -> Lens:
    matrix = numbers(document, _find(document, _MATRIX_KEYS) or "camera_matrix", 9)
    if matrix[6:] != (0, 0, 1):
        raise LensError("the camera matrix's last row is not 0 0 1; it may be transposed")
    distortion_key = _find(document, _DISTORTION_KEYS) or "distortion_coefficients"
    distortion = numbers(document, distortion_key, 4, 5, 8, 12, 14)
    shared: Fields = {
        "focal_px": (matrix[0], matrix[4]),
        "center_px": (matrix[2], matrix[5]),
        "skew_px": (matrix[1], 0.0),
        "distortion": distortion,
    }
    sides = [_find(document, (f"image{side}", side)) for side in ("width", "height")]
    if sides[0] and sides[1]:
        shared["size_px"] = size({"size": [document[sides[0]], document[sides[1]]]}, "size")
    elif size_key := _find(document, _SIZE_KEYS):
        shared["size_px"] = size(document, size_key)

    if "xi" in document:
        return Pinhole(xi=numbers(document, "xi", 1)[0], **shared)
    if _model_of(document, len(distortion), model) == "pinhole":
        return Pinhole(**shared)
    if any(distortion[4:]):
        raise LensError(f"a fisheye has 4 coefficients, but {distortion_key} has {len(distortion)}")
    return Equidistant(**shared)


def _model_of(document: Fields, coefficient_count: int, asked: str | None) -> str:
    stated = word(document, "distortion_model")
    if "fisheye_model" in document:
        stated = "fisheye" if numbers(document, "fisheye_model", 1)[0] else "pinhole"
    for name in filter(None, (stated, asked)):
        if name not in _MODELS:
            raise LensError(f"the model {name!r} is none of {', '.join(_MODELS)}")
    if stated and asked and _MODELS[stated] != _MODELS[asked]:
        raise LensError(f"the file says {stated}, not {asked}")
    if not (stated or asked) and coefficient_count == 4:
        raise LensError(
            "four coefficients fit both of OpenCV's models, so pass --lens-model fisheye or pinhole"
        )
    return _MODELS[stated or asked or "pinhole"]
