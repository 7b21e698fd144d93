"""Images and videos that no one has labelled."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from ringsight.capture.footage import IMAGE_SUFFIXES, VideoFile
from ringsight_training.dataset.things import VIDEO_SUFFIXES, DataSet, Item
from ringsight_training.dataset.writer import write_picture
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import pictures_under, split_named

_OTHER_LABELS = (".xml", ".csv", ".txt", ".json")
_MOST_CHARACTERS = 1 << 20  # that are searched for the images' names


def read_footage(source: Path, every_s: float, scratch: Path) -> DataSet:
    """Frames of videos are saved in `scratch`."""
    images, videos = ([source], []) if source.suffix.lower() in IMAGE_SUFFIXES else ([], [source])
    if images and source.with_suffix(".txt").exists():
        raise DataError(f"{source} has a label file beside it; give their folder")
    if source.is_dir():
        images = list(pictures_under(source))
        others = sorted(source.rglob("[!.]*"))
        videos = [path for path in others if path.suffix.lower() in VIDEO_SUFFIXES]
        stems, names = {image.stem for image in images}, {image.name for image in images}
        for path in (path for path in others if path.suffix.lower() in _OTHER_LABELS):
            if path.stem in stems or not names.isdisjoint(_images_named_in(path)):
                raise DataError(
                    f"{path} looks like labels, in a form or place that is not read; give COCO, "
                    "YOLO, VisDrone or masks, or move it away"
                )
    items = [
        Item(image=image, split=split_named(image.relative_to(source).parent.parts))
        for image in images
    ]
    for video in videos:
        split = split_named(video.relative_to(source).parent.parts)
        frames = _frames(video, every_s, Path(mkdtemp(dir=scratch)))
        items += [Item(image=frame, video=video.stem, split=split) for frame in frames]
    if not items:
        raise DataError(f"{source} holds no images and no videos; check the path")
    return DataSet([], items)


def _images_named_in(path: Path) -> list[str]:
    """A text file may be a mere list of them."""
    if path.suffix.lower() == ".txt" or not path.is_file():
        return []
    with path.open(encoding="utf-8", errors="replace") as file:
        return re.split(r'["<>/\\,;\n]', file.read(_MOST_CHARACTERS))


def _frames(video: Path, every_s: float, folder: Path) -> Iterator[Path]:
    due_ns = 0.0
    for number, frame in enumerate(VideoFile(video)):
        if frame.captured_ns >= due_ns - 1e6 and not frame.damaged:
            due_ns = (math.floor((frame.captured_ns + 1e6) / 1e9 / every_s) + 1) * every_s * 1e9
            write_picture(path := folder / f"{video.stem}-{number:06d}.jpg", frame.to_bgr())
            yield path
