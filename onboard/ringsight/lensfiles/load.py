"""Recognises a calibration file by its content."""

from os import PathLike
from pathlib import Path

from ringsight.errors import LensError
from ringsight.files import read_text
from ringsight.geometry.lens import Lens
from ringsight.lensfiles import kalibr, native, ocamcalib, opencv
from ringsight.lensfiles.fields import parse_document


def load_lens(
    path: str | PathLike[str], *, camera: str | None = None, model: str | None = None
) -> Lens:
    """Reads a Kalibr, OpenCV, ROS, OCamCalib or Ringsight lens file.

    `camera` picks one of a Kalibr chain ("cam1"). `model` is "fisheye" or "pinhole", for an OpenCV
    file that does not say.
    """
    text = read_text(Path(path), "lens file", LensError)
    try:
        lens = _read(text, camera, model)
        if lens.field_rad[0] >= lens.field_rad[1]:
            raise LensError("its model is valid nowhere in its field")
    except LensError as error:
        raise LensError(f"lens file {path}: {error}; docs/lenses.md shows the formats") from None
    return lens


def _read(text: str, camera: str | None, model: str | None) -> Lens:
    if ocamcalib.is_ocamcalib(text):
        return ocamcalib.read_ocamcalib(text)
    document = parse_document(text)
    if native.VERSION_KEY in document:
        return native.read_native(document)
    if kalibr.cameras_in(document):
        return kalibr.read_kalibr(document, camera)
    if opencv.is_opencv(document):
        return opencv.read_opencv(document, model)
    if "taylor_coefficient" in document:
        return ocamcalib.read_py_ocamcalib(document)
    raise LensError("it is no Kalibr, OpenCV, ROS, OCamCalib or Ringsight calibration")
