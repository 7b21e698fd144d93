"""Reads YOLO's form: a text file of boxes or polygons for each image."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ringsight.arrays import Floats, Size
from ringsight.errors import first_line
from ringsight.files import read_text
from ringsight_training.dataset.names import plain
from ringsight_training.dataset.things import MERGED_KEY, Annotation, DataSet, Item, clipped
from ringsight_training.errors import DataError
from ringsight_training.segmenter.class_files import class_file_in, read_class_file
from ringsight_training.segmenter.folders import pictures_under, split_named

_log = logging.getLogger("ringsight.training")
_SLACK = 0.01  # by which Ultralytics lets a point lie outside its image
_MOST_UNNAMED_CLASSES = 1000
_MOST_NAMED = 5
_MOST_BYTES = 64 << 20


def description_in(folder: Path) -> Path | None:
    files = sorted(path for path in folder.iterdir() if path.suffix in (".yaml", ".yml"))
    named = [path for path in files if path.stem in ("data", "dataset")]
    files = named or [path for path in files if b"names" in path.read_bytes()]
    return files[0] if len(files) == 1 else None


def read_description(path: Path) -> dict[str, Any]:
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
        MERGED_KEY: {plain(str(old)): str(new) for old, new in merged.items()},
    }


def images_of(path: Path, fields: dict[str, Any], split: str) -> list[Path]:
    """A split's places are folders, or text files that list images."""
    root = path.absolute().parent
    stated = root / str(fields.get("path") or "")
    root = stated if stated.is_dir() else root  # published sets name their author's folder
    images, places = list[Path](), fields[split]
    for name in map(str, places if isinstance(places, list) else [places]):
        place = root / name if (root / name).exists() else root / name.removeprefix("../")
        if place.is_file():
            listed = [_listed(place.parent, *line) for line in numbered_lines(place)]
        else:
            listed = list(pictures_under(place))
        if not listed and split != "test":  # which exports name even if there is none
            raise DataError(f"there are no images in {place}; check the data set's {split}")
        images += listed
    return images


def _listed(folder: Path, place: str, line: str) -> Path:
    for name in (line.strip(), line.strip().removeprefix("data/")):  # as CVAT writes them
        if (folder / name).exists():
            return folder / name
    raise DataError(f"{place} names an image that is not there; add it, or remove the line")


def label_file(image: Path) -> Path:
    return Path("/labels/".join(str(image.absolute()).rsplit("/images/", 1))).with_suffix(".txt")


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place."""
    if path.stat().st_size > _MOST_BYTES:
        raise DataError(f"{path} is over {_MOST_BYTES >> 20} MB, so it holds no labels; remove it")
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if line.strip():
            yield f"line {number} of {path}", line


def parse_line(place: str, line: str, classes: int) -> tuple[int, Floats]:
    """The class, and (N, 2) shares: a polygon, or the middle and size of a box."""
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


def warn_of_unlabelled(images: Sequence[Path]) -> None:
    if images:
        _log.warning(
            "%d images count as empty, as they have no label file: %s",
            len(images),
            _some(images),
        )


def read_yolo(source: Path, class_file: Path | None) -> DataSet | None:
    """From a YAML file or a folder. None if there are no such labels."""
    description = description_in(source) if source.is_dir() else source
    fields = read_description(description) if description else {}
    folder = description.parent if description else source
    splits = {
        image: split
        for split in ("test", "val", "train")
        if description and fields.get(split)
        for image in images_of(description, fields, split)
    }
    splits = splits or {
        image: split_named(image.relative_to(folder).parent.parts)
        for image in pictures_under(folder)
    }
    files = {image: _labels_for(image) for image in sorted(splits)}
    found = [path for path in files.values() if path]
    if not found:
        return None
    _warn_of_orphans(found)
    labelled = {splits[image] for image, path in files.items() if path}  # a test split often is not
    _refuse_misplaced(folder, [image for image in files if splits[image] not in labelled], found)
    warn_of_unlabelled([one for one, path in files.items() if not path and splits[one] in labelled])
    names = _names(folder, class_file, fields, found)
    items = [
        Item(
            image=image,
            things=partial(_things, path, names) if splits[image] in labelled else None,
            split=splits[image],
        )
        for image, path in files.items()
    ]
    by, merged = str(fields.get("labelled_by", "")), fields.get(MERGED_KEY, {})
    return DataSet(names, items, labelled_by=by, merged=merged)


def _refuse_misplaced(folder: Path, images: list[Path], used: list[Path]) -> None:
    """As with images/val and labels/valid."""
    by_stem, places = {image.stem: image for image in images}, {p.parent.resolve() for p in used}
    for path in sorted(folder.rglob("*.txt")) if images else ():
        if path.stem in by_stem and path.parent.resolve() not in places:
            image = by_stem[path.stem]
            raise DataError(
                f"{image} has no labels, but there is {path}; move it to {label_file(image)}"
            )


def _labels_for(image: Path) -> Path | None:
    return next((p for p in (label_file(image), image.with_suffix(".txt")) if p.is_file()), None)


def _warn_of_orphans(used: list[Path]) -> None:
    """Not an error, as published sets have them."""
    orphans = []
    for folder in sorted({path.parent for path in used}):
        images = Path("/images/".join(f"{folder.absolute()}/".rsplit("/labels/", 1)))
        stems = {path.stem for place in {images, folder} for path in pictures_under(place)}
        others = (path for path in sorted(folder.glob("[!.]*.txt")) if path.stem not in stems)
        orphans += [path for path in others if path.read_bytes().lstrip()[:1].isdigit()]
    if orphans:
        _log.warning(
            "%d label files have no image, and are left out: %s", len(orphans), _some(orphans)
        )


def _some(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths[:_MOST_NAMED])) + " and others" * (len(paths) > _MOST_NAMED)


def _names(
    folder: Path, class_file: Path | None, fields: dict[str, Any], labels: list[Path]
) -> list[str]:
    if not class_file and fields:
        return list(fields["names"])
    if not class_file:
        places = sorted(
            {folder, *(path.parent for path in labels), *(p.absolute().parents[1] for p in labels)}
        )
        inside = [place for place in places if place.absolute().is_relative_to(folder.absolute())]
        lists = [one for p in inside for one in [*p.glob("*.names"), class_file_in(p)] if one]
        for other in lists[1:]:
            if read_class_file(other) != read_class_file(lists[0]):
                raise DataError(f"{lists[0]} and {other} differ; give their folders as two sources")
        class_file = lists[0] if lists else None
    is_coco = re.fullmatch(r"coco\d*(-seg)?", folder.resolve().name)
    if not class_file and is_coco and (spec := find_spec("ultralytics")):
        _log.info("by its name this is COCO, so its classes are used")
        class_file = Path(str(spec.origin)).with_name("cfg") / "datasets/coco.yaml"
    if class_file and class_file.suffix in (".yaml", ".yml"):
        return list(read_description(class_file)["names"])
    if class_file:
        by_id = {value: name for name, value in read_class_file(class_file)}
        if set(by_id) != set(range(len(by_id))):
            raise DataError(f"the classes in {class_file} are not numbered from 0; list only names")
        return [by_id[class_id] for class_id in range(len(by_id))]
    _log.warning("the classes in %s go by number; name them with --classes", folder)
    lines = (line for path in labels for line in numbered_lines(path))
    last = max((parse_line(*line, _MOST_UNNAMED_CLASSES)[0] for line in lines), default=0)
    return [str(class_id) for class_id in range(last + 1)]


def _things(path: Path | None, names: list[str], size_px: Size) -> list[Annotation]:
    things = []
    for place, line in numbered_lines(path) if path else ():
        class_id, shares = parse_line(place, line, len(names))
        if len(points := shares * size_px) > 2:
            things.append(Annotation.outlined(names[class_id], points.clip(0, size_px), size_px))
            continue
        (x, y), (width, height) = points.tolist()
        if min(width, height) <= 0:
            raise DataError(f"{place} is a box without area; mend or remove it")
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        things.append(Annotation(names[class_id], clipped(box, size_px)))
    return things
