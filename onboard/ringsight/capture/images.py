"""Still images as frames."""

import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ringsight.arrays import Image
from ringsight.capture.frame import Frame
from ringsight.errors import SourceError
from ringsight.files import require_file

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
FRAMES_PER_S = 10  # images have no times of their own


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> Image:
    require_file(path, "image", SourceError)
    content = path.read_bytes()
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:  # absurd sizes raise; other faults give None
        image = None
    if image is None or is_cut_jpeg(content):
        raise SourceError(f"{path} is cut, or no 8- or 16-bit image; replace or remove it")
    return image


def is_cut_jpeg(content: bytes) -> bool:
    """OpenCV 4 fills the missing part with grey, and reports success."""
    if not content.startswith(b"\xff\xd8"):
        return False
    at = 2
    while b"\xff\xe0" <= content[at : at + 2] <= b"\xff\xef":  # a thumbnail has its own end
        at += 2 + int.from_bytes(content[at + 2 : at + 4], "big")
    return content.find(b"\xff\xd9", at) < 0


def counting_order(name: str) -> list[str | int]:
    """frame2 comes before frame10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def images_in(folder: Path) -> list[Path]:
    paths = [p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != "."]
    if not paths:
        raise SourceError(f"{folder} holds no images; give a folder of {', '.join(SUFFIXES)} files")
    return sorted(sorted(paths), key=lambda path: counting_order(path.name))


class ImageFiles:
    frames_per_s = float(FRAMES_PER_S)

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.frame_count: int | None = len(paths)

    def __iter__(self) -> Iterator[Frame]:
        for index, path in enumerate(self.paths):
            captured_ns = index * 10**9 // FRAMES_PER_S
            yield Frame((read_image(path),), captured_ns=captured_ns, file_name=path.name)
