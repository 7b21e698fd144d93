"""Reads COCO's JSON: boxes, polygons and run lengths."""

import json
import re
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from faster_coco_eval.core import mask as rle

from ringsight.arrays import Floats, Size
from ringsight.capture.footage import read_image
from ringsight.config import CameraConfig
from ringsight.errors import first_line
from ringsight.files import require_file
from ringsight_training.dataset.splits import video_named
from ringsight_training.dataset.things import (
    MERGED_KEY,
    Annotation,
    Box,
    ClassMap,
    DataSet,
    Item,
    Patch,
    clipped,
    speck,
)
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import split_named

FORMAT_KEY, FORMAT_VERSION = "ringsight_dataset", 1
LENS_FILE = "lens.yaml"
_MOST_BYTES = 2 << 30
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", ".")
_PLACES = "", "[!.]*/", "[!.]*/annotations/"
_MARK = re.compile('"(file_name|image_id)"')
_FAULTS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
Entry = dict[str, Any]


def coco_files(folder: Path) -> list[Path]:
    """Also one that is cut, so that it is reported."""
    paths = sorted({path for place in _PLACES for path in folder.glob(f"{place}*.json")})
    return [
        path
        for path in paths
        if not path.name.startswith(_OTHER_TASKS)
        and (path.name.startswith("instances") or _MARK.search(_text_of(path)))
    ]


def _text_of(path: Path) -> str:
    require_file(path, "label file", DataError)
    if path.stat().st_size > _MOST_BYTES:
        raise DataError(f"{path} is over {_MOST_BYTES >> 30} GB; split it")
    return path.read_text("utf-8-sig", "replace")


def read_coco(path: Path) -> DataSet:
    try:
        content = json.loads(_text_of(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is no JSON ({first_line(error)}); mend it") from None
    try:
        return _CocoFile(path, content).data_set()
    except _FAULTS as error:
        raise DataError(
            f"{path} is not in COCO's form ({_fault(error)}); give images with id and file_name, "
            "categories with id and name, and annotations"
        ) from None


def _class_map(path: Path, names: list[str]) -> ClassMap:
    return ClassMap(names, read_image(path, cv2.IMREAD_GRAYSCALE))


def _fault(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else first_line(error)


class _CocoFile:
    def __init__(self, path: Path, content: Entry) -> None:
        self._path, self._images = path, content["images"]
        info = content.get("info")
        self._ours = info if isinstance(info, dict) and FORMAT_KEY in info else {}
        if self._ours.get(FORMAT_KEY, 0) > FORMAT_VERSION:
            raise DataError(f"{path} is from a later Ringsight; upgrade this one")
        self._names = {one["id"]: str(one["name"]) for one in content["categories"]}
        ids = {image["id"] for image in self._images}
        if len(ids) < len(self._images):
            raise ValueError("two images have one id")
        self._annotations: dict[Any, list[tuple[int, Entry]]] = defaultdict(list)
        for number, entry in enumerate(content["annotations"]):
            if not isinstance(entry, dict) or entry.get("image_id") not in ids:
                raise self._error(number, "its image_id is that of no image")
            self._annotations[entry["image_id"]].append((number, entry))

    def data_set(self) -> DataSet:
        path = self._path
        above = [path.absolute().parent.parent.name] * (path.parent.name == "annotations")
        split = split_named([path.stem, path.parent.name, *above])
        part, root = path.stem.split("_")[-1], path.parent / ".."
        folders = [path.parent / name for name in (".", "images", part, f"images/{part}")]
        folders += [root / name for name in (f"images/{part}", part, "images", ".")]
        items, map_names = [], self._ours.get("mask_classes", ())
        for image in self._images:
            name = image["file_name"].replace("\\", "/")
            places = (folder / one for one in (name, Path(name).name) for folder in folders)
            if not (found := next((place for place in places if place.is_file()), None)):
                raise DataError(f"{path} names the image {name}, which is not there; add it")
            video = image.get("video") if self._ours else image.get("video_id")
            if video is not None and not self._ours:  # ids often begin anew in each file
                video = f"{video_named(found.stem) or path.stem}/{video}"
            mask = root / "masks" / split / f"{found.stem}.png"
            items.append(
                Item(
                    image=found.parent.resolve() / found.name,
                    things=partial(self._things, image) if image.get("labelled", True) else None,
                    split=split,
                    video=video,
                    class_map=partial(_class_map, mask, map_names) if map_names else None,
                    origin=image.get("origin", "") if self._ours else "",
                )
            )
        camera = None
        if "camera" in self._ours:
            camera = CameraConfig(**self._ours["camera"], lens=path.parent / ".." / LENS_FILE)
        names = list(dict.fromkeys(self._names.values()))
        by, merged = self._ours.get("labelled_by", ""), self._ours.get(MERGED_KEY, {})
        return DataSet(names, items, map_names, camera, labelled_by=by, merged=merged)

    def _error(self, number: int, fault: str) -> DataError:
        text = _text_of(self._path)
        mention = next(islice(re.finditer('"image_id"', text), number, None), None)
        line = text.count("\n", 0, mention.start() if mention else None) + 1
        return DataError(
            f"annotation {number + 1}, at line {line} of {self._path}, is malformed ({fault}); "
            "mend or remove it"
        )

    def _things(self, image: Entry, size_px: Size) -> list[Annotation]:
        stated = image.get("width") or size_px[0], image.get("height") or size_px[1]
        if stated != size_px:
            raise DataError(
                f"{self._path} has {image['file_name']} as {stated[0]}x{stated[1]}, but it is "
                f"{size_px[0]}x{size_px[1]}; give the images that were labelled"
            )
        things = []
        for number, entry in self._annotations[image["id"]]:
            try:
                if entry["category_id"] not in self._names:
                    raise ValueError(f"no category has the id {entry['category_id']!r}")
                things.append(_thing(self._names[entry["category_id"]], entry, size_px))
            except _FAULTS as error:
                raise self._error(number, _fault(error)) from None
        return things


def _thing(label: str, entry: Entry, size_px: Size) -> Annotation:
    shape = entry.get("segmentation")
    patch = _patch(shape, size_px) if shape else None
    box = patch.box if patch and not entry.get("bbox") else _box(entry["bbox"], size_px)
    if shape and not patch:
        patch = speck(box, size_px)
    score = None if entry.get("score") is None else float(entry["score"])
    crowd, attributes = bool(int(entry.get("iscrowd") or 0)), entry.get("attributes")
    if isinstance(shape, dict) and isinstance(attributes, dict) and "occluded" in attributes:
        crowd = bool(attributes.get("is_crowd"))  # CVAT calls every painted mask a crowd
    return Annotation(label, box, patch, crowd, score)


def _box(numbers: Any, size_px: Size) -> Box:
    x, y, width, height = map(float, numbers)
    inside = x <= size_px[0] and y <= size_px[1] and x + width >= 0 and y + height >= 0
    if not (inside and 0 <= width < np.inf and 0 <= height < np.inf):
        raise ValueError("its bbox is no x, y, width and height in the image")
    return clipped((x, y, x + width, y + height), size_px)


def _patch(shape: Any, size_px: Size) -> Patch | None:
    """Checked first, as the library trusts its input."""
    width, height = size_px
    if isinstance(shape, list):
        return _filled([np.array(polygon, float) for polygon in shape], size_px)
    if list(shape["size"]) != [height, width]:
        raise ValueError("its run lengths are for another size")
    if isinstance(counts := shape["counts"], list):
        if min(counts) < 0 or sum(counts) != width * height:
            raise ValueError("its run lengths do not fill the image")
        shape = rle.frPyObjects(shape, height, width)
    try:
        return Patch.around(rle.decode(shape) > 0)
    except RuntimeError:
        raise ValueError("its run lengths are damaged") from None


def _filled(polygons: list[Floats], size_px: Size) -> Patch | None:
    """By COCO's own rule, on no more of the image than they cover."""
    if any(polygon.ndim != 1 or len(polygon) < 6 or len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon needs three or more x, y pairs")
    points = np.concatenate(polygons).reshape(-1, 2)
    if not (np.abs(points / size_px - 0.5) <= 1.5).all():
        raise ValueError("a polygon lies far outside the image")
    low = (points.min(axis=0) - 1).clip(0, np.subtract(size_px, 1)).astype(int)
    width, height = ((points.max(axis=0) + 2).clip(1, size_px).astype(int) - low).tolist()
    # On the library's grid of fifths first, so that moving them cannot change how they round.
    moved = [
        (np.floor(5 * polygon.reshape(-1, 2) + 0.5) / 5 - low).ravel().tolist()
        for polygon in polygons
    ]
    return Patch.around(
        rle.decode(rle.merge(rle.frPyObjects(moved, height, width))) > 0, *low.tolist()
    )


def run_lengths(patch: Patch, size_px: Size) -> Entry:
    """From the patch alone: the library's encoder would read the whole image for each."""
    width, height = size_px
    columns, rows = np.nonzero(np.diff(patch.mask.T, prepend=False, append=False))
    places, counts = np.unique((columns + patch.x) * height + rows + patch.y, return_counts=True)
    # A run that reaches the bottom may go on at the top of the next column.
    changes = places[(counts == 1) & (places < width * height)]
    lengths = np.diff(changes, prepend=0, append=width * height).tolist()
    encoded = rle.frPyObjects({"size": [height, width], "counts": lengths}, height, width)
    return {"size": [height, width], "counts": encoded["counts"].decode()}
