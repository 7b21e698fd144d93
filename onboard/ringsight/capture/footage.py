"""Whatever a user points at as input."""

from pathlib import Path

from ringsight.capture.images import SUFFIXES, ImageFiles, images_in
from ringsight.capture.video import VideoFile
from ringsight.errors import SourceError
from ringsight.files import require_file

Footage = ImageFiles | VideoFile


def open_footage(path: Path) -> Footage:
    if path.is_dir():
        return ImageFiles(images_in(path))
    require_file(path, "input", SourceError)
    return ImageFiles([path]) if path.suffix.lower() in SUFFIXES else VideoFile(path)
