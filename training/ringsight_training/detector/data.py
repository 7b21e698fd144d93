"""The detector's training data, checked first because Ultralytics skips what it cannot read."""

import hashlib
import logging
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from ringsight.capture.footage import IMAGE_SUFFIXES
from ringsight_training.dataset.annotations import Dataset, Item
from ringsight_training.dataset.folders import first_few
from ringsight_training.dataset.reader import ItemStats, ReadOptions, check_items, read_dataset
from ringsight_training.dataset.splits import training_split
from ringsight_training.dataset.yolo import numbered_lines, yolo_label_path
from ringsight_training.errors import DataError

_log = logging.getLogger("ringsight.training")
_SUFFIXES = set(IMAGE_SUFFIXES) - {".pgm", ".ppm"}  # which Ultralytics does not list
_MIN_SIDE_PX = 10


class DetectorDataset:
    """A YOLO data set of either boxes or polygons, split into training and validation images."""

    def __init__(self, source: Path, stills: bool = False) -> None:
        data = read_dataset([source], ReadOptions(stills=stills), "yolo")
        self.names, self.merged = data.names, data.merged
        train, val = _split(data)
        if data.labelled_by:
            _log.info("the labels, and so the scores, rest on %s", data.labelled_by)
        stats = _check("train", train) | _check("val", val)
        boxes = [item for item in stats if stats[item].boxes]
        polygons = [item for item in stats if stats[item].boxes < stats[item].objects.total()]
        if boxes and polygons:
            raise DataError(
                f"{_first_line(boxes[0], is_box=True)} is a box, but "
                f"{_first_line(polygons[0], is_box=False)} is a polygon; use one kind, or make "
                "polygons of all with ringsight dataset label"
            )
        self.has_polygons = bool(polygons)
        self.train, self.val = ([item.image.absolute() for item in own] for own in (train, val))
        # Checkpoints record this name, so a resumed run can tell if we chose other images before.
        self.yaml_name = "data.yaml"
        if not ("val" in data.listed or val[0].split == "val"):
            digest = hashlib.sha256(repr([item.name for item in val]).encode()).hexdigest()
            self.yaml_name = f"val-{digest[:16]}.yaml"

    def write_yaml(self, folder: Path) -> Path:
        """Describes the set to Ultralytics, without any `download` script, which it would run."""
        fields: dict[str, Any] = {"names": self.names}
        for split, images in (("train", self.train), ("val", self.val)):
            (folder / f"{split}.txt").write_text("".join(f"{path}\n" for path in images), "utf-8")
            fields[split] = f"{split}.txt"
        (path := folder / self.yaml_name).write_text(yaml.safe_dump(fields))
        return path


def _split(data: Dataset) -> tuple[list[Item], list[Item]]:
    """Returns the training and validation images. A set's own lists are kept as they are."""
    if "val" in data.listed and "train" not in data.listed:
        raise DataError("the data set has no train; give train, val and names, as Ultralytics does")
    if loose := [item.image for item in data.items if not (item.annotations or item.split)]:
        _log.warning(
            "images outside the splits have no labels, and are left out: %s", first_few(loose)
        )
    items = [item for item in data.items if item.annotations or item.split]
    in_train, in_val = (Counter(data.listed.get(split, ())) for split in ("train", "val"))
    if shared := in_train & in_val:
        _log.warning("%d images are in both train and val, and flatter the scores", len(shared))
        train, val = ([item for item in items if item.image in own] for own in (in_train, in_val))
    else:
        train, val = training_split(items)
    # Listing an image again is how YOLO's users give it more weight.
    return [item for item in train for _ in range(in_train.get(item.image, 1))], val


def _check(split: str, items: list[Item]) -> dict[Item, ItemStats]:
    """Refuses what Ultralytics would skip or misread."""
    all_stats = check_items(items, split)
    if not any(stats.objects for stats in all_stats):
        folder = yolo_label_path(items[0].image).parent
        raise DataError(f"no {split} image has an object; put labels in {folder}")
    for item, stats in zip(items, all_stats, strict=True):
        if item.image.suffix.lower() not in _SUFFIXES or min(stats.size_px) < _MIN_SIDE_PX:
            raise DataError(f"{item.image} is tiny, or of a kind that YOLO cannot read; remove it")
        if item.label_file and not (expected := yolo_label_path(item.image)).exists():
            raise DataError(f"YOLO does not look for {item.label_file}; move it to {expected}")
    return dict(zip(items, all_stats, strict=True))


def _first_line(item: Item, *, is_box: bool) -> str:
    """Names the first line of the item's label file that is a box, or that is not."""
    lines = numbered_lines(yolo_label_path(item.image))
    return next(place for place, line in lines if (len(line.split()) == 5) == is_box)
