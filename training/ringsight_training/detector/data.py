"""A data set in YOLO's form, checked whole: Ultralytics would skip what it cannot read."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ringsight.capture.images import SUFFIXES, read_image
from ringsight.errors import first_line
from ringsight.files import read_text
from ringsight_training.errors import DataError
from ringsight_training.progress import with_progress

_log = logging.getLogger("ringsight.training")
_SUFFIXES = set(SUFFIXES) - {".pgm", ".ppm"}  # which Ultralytics does not list
_SMALLEST_SIDE_PX = 10
_SLACK = 0.01  # by which Ultralytics lets a point lie outside its image


@dataclass(frozen=True)
class YoloSet:
    names: list[str]
    train: list[Path]
    val: list[Path]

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
    path = _description_in(data) if data.is_dir() else data
    try:
        fields = yaml.safe_load(read_text(path, "data set", DataError))
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is no YAML ({first_line(error)}); mend it") from None
    for key in ("train", "val", "names"):
        if not isinstance(fields, dict) or not fields.get(key):
            raise DataError(f"{path} has no {key}; give train, val and names, as Ultralytics does")
    root = path.absolute().parent
    stated = root / str(fields.get("path") or "")
    root = stated if stated.is_dir() else root  # published sets name their author's folder
    found = YoloSet(
        _names(path, fields["names"]), _images(root, fields["train"]), _images(root, fields["val"])
    )
    if shared := set(found.train) & set(found.val):
        _log.warning("%d images are in both train and val, which flatters the scores", len(shared))
    for split, images in (("train", found.train), ("val", found.val)):
        _check(split, images, found.names)
    return found


def _description_in(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if path.suffix in (".yaml", ".yml"))
    files = [path for path in files if path.stem in ("data", "dataset")] or files
    if len(files) != 1:
        raise DataError(f"{folder} has no one data.yaml; give the YAML file of a YOLO data set")
    return files[0]


def _names(path: Path, names: object) -> list[str]:
    by_id = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(by_id, dict) or set(by_id) != set(range(len(by_id))):
        raise DataError(f"the names in {path} are not numbered from 0; write them as a list")
    return [str(by_id[class_id]) for class_id in range(len(by_id))]


def _images(root: Path, places: object) -> list[Path]:
    """A place is a folder, or a text file that lists images."""
    images: list[Path] = []
    for name in map(str, places if isinstance(places, list) else [places]):
        place = root / name if (root / name).exists() else root / name.removeprefix("../")
        if place.is_file():
            lines = place.read_text("utf-8-sig", "replace").splitlines()
            listed = [place.parent / line.strip() for line in lines if line.strip()]
        else:
            listed = [
                path for path in sorted(place.rglob("[!.]*")) if path.suffix.lower() in _SUFFIXES
            ]
        if not listed:
            raise DataError(f"there are no images in {place}; check the data set's train and val")
        images += listed
    return images


def _label_file(image: Path) -> Path:
    return Path("/labels/".join(str(image).rsplit("/images/", 1))).with_suffix(".txt")


def _check(split: str, images: list[Path], names: list[str]) -> None:
    counts, unlabelled = np.zeros(len(names), int), []
    for image in with_progress(images, f"checking {split}"):
        if (
            image.suffix.lower() not in _SUFFIXES
            or min(read_image(image).shape[:2]) < _SMALLEST_SIDE_PX
        ):
            raise DataError(f"{image} is tiny, or of a kind that YOLO cannot read; remove it")
        if not (labels := _label_file(image)).exists():
            unlabelled.append(image)
            continue
        for number, line in enumerate(labels.read_text("utf-8-sig", "replace").splitlines(), 1):
            if line.strip():
                counts[_class_of(line, len(names), f"line {number} of {labels}")] += 1
    if not counts.any():
        raise DataError(
            f"no {split} image has an object; put labels in {_label_file(images[0]).parent}"
        )
    if unlabelled:
        _log.warning(
            "%d images count as empty, as they have no label file: %s is one",
            len(unlabelled),
            unlabelled[0],
        )
    objects = ", ".join(f"{count} {name}" for name, count in zip(names, counts, strict=True))
    _log.info("%s: %d images with %s", split, len(images), objects)


def _class_of(line: str, classes: int, place: str) -> int:
    try:
        class_id, *points = map(float, line.split())
    except ValueError:
        raise DataError(f"{place} is not all numbers; write a class, then x y pairs") from None
    if len(points) == 4:
        raise DataError(f"{place} is a box; this model needs polygons")
    if len(points) < 6 or len(points) % 2:
        raise DataError(f"{place} is no polygon; write a class, then three or more x y pairs")
    if class_id not in range(classes):
        raise DataError(f"{place} has class {class_id:g}; use 0 to {classes - 1}, or add its name")
    if not all(-_SLACK <= value <= 1 + _SLACK for value in points):
        raise DataError(f"{place} lies outside its image; write x and y as shares, from 0 to 1")
    return int(class_id)
