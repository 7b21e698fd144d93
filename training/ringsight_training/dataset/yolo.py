"""Reads the formats with one text file of labels for each image: YOLO's and VisDrone's."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ringsight.arrays import Floats, Size
from ringsight.errors import first_line
from ringsight.files import read_text
from ringsight_training.dataset.annotations import (
    ANY_CLASS,
    MERGED_KEY,
    Annotation,
    Dataset,
    Item,
    clip_box,
    normalize_name,
)
from ringsight_training.dataset.class_lists import find_class_file, read_class_file
from ringsight_training.dataset.folders import (
    find_images,
    first_few,
    pair_by_name,
    split_from_names,
)
from ringsight_training.errors import DataError

_log = logging.getLogger("ringsight.training")
_SLACK = 0.01  # how far Ultralytics lets a point lie outside its image
_MAX_UNNAMED_CLASSES = 1000
_MAX_BYTES = 64 << 20
_VISDRONE_NAMES = "pedestrian,people,bicycle,car,van,truck,tricycle,awning-tricycle,bus,motor"
# The first and last categories are "ignored regions" and "others".
_VISDRONE_CATEGORIES = [ANY_CLASS, *_VISDRONE_NAMES.split(","), ANY_CLASS]


def find_data_yamls(folder: Path) -> list[Path]:
    """Returns the YAML files in a folder that may describe a data set."""
    files = sorted(path for path in folder.iterdir() if path.suffix in (".yaml", ".yml"))
    named = [path for path in files if path.stem in ("data", "dataset")]
    return named or [path for path in files if b"names" in path.read_bytes()]


def _read_data_yaml(path: Path) -> dict[str, Any]:
    try:
        fields = yaml.safe_load(read_text(path, "data set", DataError))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1} of " if mark else ""
        raise DataError(f"{where}{path} is no YAML ({first_line(error)}); mend it") from None
    names = fields.get("names") if isinstance(fields, dict) else None
    if not names:
        raise DataError(f"{path} has no names; give train, val and names, as Ultralytics does")
    by_id = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(by_id, dict) or set(by_id) != set(range(len(by_id))):
        raise DataError(f"the names in {path} are not numbered from 0; write them as a list")
    if not isinstance(merged := fields.get(MERGED_KEY, {}), dict):
        raise DataError(f"{MERGED_KEY} in {path} must pair old names with new ones; mend it")
    return dict(fields) | {
        "names": [str(by_id[class_id]) for class_id in range(len(by_id))],
        MERGED_KEY: {normalize_name(str(old)): str(new) for old, new in merged.items()},
    }


def _split_images(path: Path, fields: dict[str, Any], split: str) -> list[Path]:
    """Lists a split's images. Its entries are folders, or text files that list images."""
    root = path.absolute().parent
    stated = root / str(fields.get("path") or "")
    root = stated if stated.is_dir() else root  # published sets name their author's folder
    images, places = list[Path](), fields[split]
    for name in map(str, places if isinstance(places, list) else [places]):
        place = root / name if (root / name).exists() else root / name.removeprefix("../")
        if place.is_file():
            listed = [_listed_image(place.parent, *line) for line in numbered_lines(place)]
        else:
            listed = list(find_images(place))
        if not listed and split != "test":  # which exports name even if there is none
            raise DataError(f"there are no images in {place}; check the data set's {split}")
        images += listed
    return images


def _listed_image(folder: Path, place: str, line: str) -> Path:
    for name in (line.strip(), line.strip().removeprefix("data/")):  # as CVAT writes them
        if (folder / name).exists():
            return folder / name
    raise DataError(f"{place} names an image that is not there; add it, or remove the line")


def yolo_label_path(image: Path) -> Path:
    """Returns the path at which Ultralytics looks for an image's labels."""
    return Path("/labels/".join(str(image.absolute()).rsplit("/images/", 1))).with_suffix(".txt")


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each line that is not blank, after "line N of FILE" for error messages."""
    if path.stat().st_size > _MAX_BYTES:
        raise DataError(f"{path} is over {_MAX_BYTES >> 20} MB, so it holds no labels; remove it")
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if line.strip():
            yield f"line {number} of {path}", line


def _parse_line(place: str, line: str, classes: int) -> tuple[int, Floats]:
    """Returns the class and (N, 2) normalised points: a polygon, or a box's centre and size."""
    try:
        class_id, *points = map(float, line.split())
    except ValueError:
        raise DataError(f"{place} is not all numbers; write a class, then x y pairs") from None
    if len(points) < 4 or len(points) % 2:
        raise DataError(
            f"{place} is no polygon and no box; write a class, then three or more x y pairs, or "
            "x y width height"
        )
    if class_id not in range(classes):
        raise DataError(f"{place} has class {class_id:g}; use 0 to {classes - 1}, or add its name")
    if not all(-_SLACK <= value <= 1 + _SLACK for value in points):
        raise DataError(f"{place} lies outside its image; write x and y as shares, from 0 to 1")
    return int(class_id), np.reshape(points, (-1, 2))


def read_yolo(source: Path, class_file: Path | None, *, with_test: bool = True) -> Dataset | None:
    """Reads a YOLO data set from its YAML file or its folder. Returns None if it has no labels."""
    yamls = find_data_yamls(source) if source.is_dir() else [source]
    data_yaml = yamls[0] if len(yamls) == 1 else None
    fields = _read_data_yaml(data_yaml) if data_yaml else {}
    folder = data_yaml.parent if data_yaml else source
    listed = {
        split: _split_images(data_yaml, fields, split)
        for split in ("test", "val", "train")
        if data_yaml and fields.get(split) and (with_test or split != "test")
    }
    splits = {image: split for split, images in listed.items() for image in images} or {
        image: split_from_names(image.relative_to(folder).parent.parts)
        for image in find_images(folder)
    }
    images = [image for image in sorted(splits) if with_test or splits[image] != "test"]
    files = {image: _find_label_file(image) for image in images}
    found = [path for path in files.values() if path]
    if not found:
        return None
    _warn_of_orphans(found)
    labelled = {splits[image] for image, path in files.items() if path}  # a test split often is not
    _refuse_misplaced(folder, [image for image in files if splits[image] not in labelled], found)
    if empty := [image for image, path in files.items() if not path and splits[image] in labelled]:
        _log.warning(
            "%d images count as empty, as they have no label file: %s", len(empty), first_few(empty)
        )
    names, items = _class_names(folder, class_file, fields, found), []
    for image, path in files.items():
        read = partial(_read_yolo_labels, path, names) if splits[image] in labelled else None
        items.append(Item(image=image, annotations=read, label_file=path, split=splits[image]))
    by, merged = str(fields.get("labelled_by", "")), fields.get(MERGED_KEY, {})
    return Dataset(names, items, labelled_by=by, merged=merged, listed=listed)


def _refuse_misplaced(folder: Path, images: list[Path], used: list[Path]) -> None:
    """Refuses labels in a folder that does not match their images', as labels/valid for val."""
    by_stem, places = {image.stem: image for image in images}, {p.parent.resolve() for p in used}
    for path in sorted(folder.rglob("*.txt")) if images else ():
        if path.stem in by_stem and path.parent.resolve() not in places:
            image = by_stem[path.stem]
            raise DataError(
                f"{image} has no labels, but there is {path}; move it to {yolo_label_path(image)}"
            )


def _find_label_file(image: Path) -> Path | None:
    return next(
        (p for p in (yolo_label_path(image), image.with_suffix(".txt")) if p.is_file()), None
    )


def _warn_of_orphans(used: list[Path]) -> None:
    """Warns of label files without an image. It is no error, as published sets have them."""
    orphans = []
    for folder in sorted({path.parent for path in used}):
        images = Path("/images/".join(f"{folder.absolute()}/".rsplit("/labels/", 1)))
        stems = {path.stem for place in {images, folder} for path in find_images(place)}
        others = (path for path in sorted(folder.glob("[!.]*.txt")) if path.stem not in stems)
        orphans += [path for path in others if path.read_bytes().lstrip()[:1].isdigit()]
    if orphans:
        _log.warning(
            "%d label files have no image, and are left out: %s", len(orphans), first_few(orphans)
        )


def _class_names(
    folder: Path, class_file: Path | None, fields: dict[str, Any], labels: list[Path]
) -> list[str]:
    """Takes the names from the given class file, the YAML file or a list beside the labels."""
    if not class_file and fields:
        return list(fields["names"])
    if not class_file:
        above = {up for path in labels for up in (path.parent, path.absolute().parents[1])}
        places = sorted({folder, *above})
        inside = [place for place in places if place.absolute().is_relative_to(folder.absolute())]
        lists = [one for p in inside for one in [*p.glob("*.names"), find_class_file(p)] if one]
        for other in lists[1:]:
            if read_class_file(other) != read_class_file(lists[0]):
                raise DataError(f"{lists[0]} and {other} differ; give their folders as two sources")
        class_file = lists[0] if lists else None
    is_coco = re.fullmatch(r"coco\d*(-seg)?", folder.resolve().name)
    if not class_file and is_coco and (spec := find_spec("ultralytics")):
        _log.info("by its name this is COCO, so its classes are used")
        class_file = Path(str(spec.origin)).with_name("cfg") / "datasets/coco.yaml"
    if class_file and class_file.suffix in (".yaml", ".yml"):
        return list(_read_data_yaml(class_file)["names"])
    if class_file:
        by_id = {value: name for name, value in read_class_file(class_file)}
        if set(by_id) != set(range(len(by_id))):
            raise DataError(f"the classes in {class_file} are not numbered from 0; list only names")
        return [by_id[class_id] for class_id in range(len(by_id))]
    _log.warning("the classes in %s go by number; name them in a classes.txt", folder)
    lines = (line for path in labels for line in numbered_lines(path))
    last = max((_parse_line(*line, _MAX_UNNAMED_CLASSES)[0] for line in lines), default=0)
    return [str(class_id) for class_id in range(last + 1)]


def _read_yolo_labels(path: Path | None, names: list[str], size_px: Size) -> list[Annotation]:
    annotations = []
    for place, line in numbered_lines(path) if path else ():
        class_id, shares = _parse_line(place, line, len(names))
        if len(points := shares * size_px) > 2:
            polygon = points.clip(0, size_px)
            annotations.append(Annotation.from_polygon(names[class_id], polygon, size_px))
            continue
        (x, y), (width, height) = points.tolist()
        if min(width, height) <= 0:
            raise DataError(f"{place} is a box without area; mend or remove it")
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        annotations.append(Annotation(names[class_id], clip_box(box, size_px)))
    return annotations


def read_visdrone(source: Path) -> Dataset | None:
    """Reads one VisDrone detection set, or a folder of them. Returns None if there is none."""
    items = []
    patterns = ("annotations", "[!.]*/annotations", "[!.]*/[!.]*/annotations")
    for folder in sorted(path for pattern in patterns for path in source.glob(pattern)):
        if labels := {path.stem: path for path in folder.glob("[!.]*.txt")}:
            images = {path.stem: path for path in find_images(folder.with_name("images"))}
            for item in pair_by_name(images, labels, "annotation", [folder.parent.name]):
                read = partial(_read_visdrone_labels, labels[item.image.stem])
                items.append(replace(item, annotations=read))
    return Dataset(_VISDRONE_NAMES.split(","), items) if items else None


def _read_visdrone_labels(path: Path, size_px: Size) -> list[Annotation]:
    annotations = []
    for place, line in numbered_lines(path):
        try:
            x, y, width, height, counts, category, _, _ = map(int, line.strip(" ,\t").split(","))
        except ValueError:
            raise DataError(
                f"{place} is not eight whole numbers; write left, top, width, height, score, "
                "category, truncation, occlusion"
            ) from None
        if category not in range(len(_VISDRONE_CATEGORIES)):
            raise DataError(f"{place} has category {category}; use 0 to 11")
        inside = -width <= x < size_px[0] and -height <= y < size_px[1]
        if not (inside and 0 <= width < 1e6 and 0 <= height < 1e6):
            raise DataError(f"{place} is no box in its image; mend or remove it")
        label = _VISDRONE_CATEGORIES[category]
        box = clip_box((x, y, x + width, y + height), size_px)
        annotations.append(Annotation(label, box, crowd=not (counts and label)))
    return annotations
