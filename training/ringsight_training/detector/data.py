"""A data set in YOLO's form, checked whole: Ultralytics would skip what it cannot read."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ringsight.capture.footage import IMAGE_SUFFIXES, read_image
from ringsight_training.dataset.things import MERGED_KEY
from ringsight_training.dataset.writer import refuse_unfinished
from ringsight_training.dataset.yolo import (
    description_in,
    images_of,
    label_file,
    numbered_lines,
    parse_line,
    read_description,
    warn_of_unlabelled,
)
from ringsight_training.errors import DataError
from ringsight_training.progress import with_progress

_log = logging.getLogger("ringsight.training")
_SUFFIXES = set(IMAGE_SUFFIXES) - {".pgm", ".ppm"}  # which Ultralytics does not list
_SMALLEST_SIDE_PX = 10


@dataclass(frozen=True)
class YoloSet:
    names: list[str]
    train: list[Path]
    val: list[Path]
    merged: Mapping[str, str]

    def describe_in(self, folder: Path) -> Path:
        """For Ultralytics: only what was checked, and no `download` script, which it would run."""
        description: dict[str, Any] = {"names": self.names}
        for split, images in (("train", self.train), ("val", self.val)):
            (folder / f"{split}.txt").write_text("".join(f"{path}\n" for path in images), "utf-8")
            description[split] = f"{split}.txt"
        (path := folder / "data.yaml").write_text(yaml.safe_dump(description))
        return path


def read_yolo_set(data: Path) -> YoloSet:
    """`data` is the YAML file, or the folder that holds it."""
    refuse_unfinished(data)
    if not (path := description_in(data) if data.is_dir() else data):
        raise DataError(
            f"{data} has no one data.yaml; give the YAML file of a YOLO data set, or make one with "
            "ringsight dataset"
        )
    fields = read_description(path)
    for key in ("train", "val"):
        if not fields.get(key):
            raise DataError(f"{path} has no {key}; give train, val and names, as Ultralytics does")
    train, val = (images_of(path, fields, key) for key in ("train", "val"))
    found = YoloSet(fields["names"], train, val, fields[MERGED_KEY])
    if shared := set(found.train) & set(found.val):
        _log.warning("%d images are in both train and val, which flatters the scores", len(shared))
    if fields.get("labelled_by"):
        _log.info("the labels, and so the scores, rest on %s", fields["labelled_by"])
    for split, images in (("train", found.train), ("val", found.val)):
        _check(split, images, found.names)
    return found


def _check(split: str, images: list[Path], names: list[str]) -> None:
    counts, unlabelled = np.zeros(len(names), int), []
    for image in with_progress(images, f"checking {split}"):
        if (
            image.suffix.lower() not in _SUFFIXES
            or min(read_image(image).shape[:2]) < _SMALLEST_SIDE_PX
        ):
            raise DataError(f"{image} is tiny, or of a kind that YOLO cannot read; remove it")
        if not (labels := label_file(image)).exists():
            unlabelled.append(image)
            continue
        for place, line in numbered_lines(labels):
            counts[_class_of(place, line, len(names))] += 1
    if not counts.any():
        raise DataError(
            f"no {split} image has an object; put labels in {label_file(images[0]).parent}"
        )
    warn_of_unlabelled(unlabelled)
    objects = ", ".join(
        f"{count} {name}" for name, count in zip(names, counts, strict=True) if count
    )
    _log.info("%s: %d images with %s", split, len(images), objects)


def _class_of(place: str, line: str, classes: int) -> int:
    class_id, points = parse_line(place, line, classes)
    if len(points) == 2:
        raise DataError(
            f"{place} is a box; this model needs the polygons that ringsight dataset label makes"
        )
    return class_id
