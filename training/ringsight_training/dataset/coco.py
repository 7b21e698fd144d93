"""Reads COCO's JSON format: boxes, polygons and run lengths."""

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
from ringsight_training.dataset.annotations import (
    MERGED_KEY,
    Annotation,
    Box,
    ClassMap,
    Dataset,
    Item,
    Patch,
    clip_box,
    single_pixel_patch,
)
from ringsight_training.dataset.folders import split_from_names
from ringsight_training.dataset.splits import video_from_name
from ringsight_training.errors import DataError

FORMAT_KEY, FORMAT_VERSION = "ringsight_dataset", 1
LENS_FILE = "lens.yaml"
_MAX_BYTES = 2 << 30
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_", ".")
_SUBFOLDERS = "", "[!.]*/", "[!.]*/annotations/"
_COCO_KEY = re.compile('"(file_name|image_id)"')
_PARSE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
CocoEntry = dict[str, Any]


def find_coco_files(folder: Path) -> list[Path]:
    """Finds the COCO files in a folder, including truncated ones, so that they are reported."""
    paths = sorted({path for place in _SUBFOLDERS for path in folder.glob(f"{place}*.json")})
    return [
        path
        for path in paths
        if not path.name.startswith(_OTHER_TASKS)
        and (path.name.startswith("instances") or _COCO_KEY.search(_read_text(path)))
    ]


def _read_text(path: Path) -> str:
    require_file(path, "label file", DataError)
    if path.stat().st_size > _MAX_BYTES:
        raise DataError(f"{path} is over {_MAX_BYTES >> 30} GB; split it")
    return path.read_text("utf-8-sig", "replace")


def read_coco(path: Path, *, skip_missing: bool = False) -> Dataset:
    """Reads a COCO file. An image that is not on disk is an error, unless `skip_missing`."""
    try:
        content = json.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is no JSON ({first_line(error)}); mend it") from None
    try:
        return _CocoFile(path, content).dataset(skip_missing)
    except _PARSE_ERRORS as error:
        raise DataError(
            f"{path} is not in COCO's form ({_describe_error(error)}); give images with id and "
            "file_name, categories with id and name, and annotations"
        ) from None


def _read_class_map(path: Path, names: list[str]) -> ClassMap:
    return ClassMap(names, read_image(path, cv2.IMREAD_GRAYSCALE))


def _describe_error(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else first_line(error)


class _CocoFile:
    def __init__(self, path: Path, content: CocoEntry) -> None:
        self._path, self._images = path, content["images"]
        info = content.get("info")
        self._info = info if isinstance(info, dict) and FORMAT_KEY in info else {}
        if self._info.get(FORMAT_KEY, 0) > FORMAT_VERSION:
            raise DataError(f"{path} is from a later Ringsight; upgrade this one")
        self._names = {one["id"]: str(one["name"]) for one in content["categories"]}
        ids = {image["id"] for image in self._images}
        if len(ids) < len(self._images):
            raise ValueError("two images have one id")
        self._annotations: dict[Any, list[tuple[int, CocoEntry]]] = defaultdict(list)
        for number, entry in enumerate(content["annotations"]):
            if not isinstance(entry, dict) or entry.get("image_id") not in ids:
                raise self._error(number, "its image_id is that of no image")
            self._annotations[entry["image_id"]].append((number, entry))

    def dataset(self, skip_missing: bool) -> Dataset:
        path = self._path
        above = [path.absolute().parent.parent.name] if path.parent.name == "annotations" else []
        split = split_from_names([path.stem, path.parent.name, *above])
        part, root = path.stem.split("_")[-1], path.parent / ".."
        folders = [path.parent / name for name in (".", "images", part, f"images/{part}")]
        folders += [root / name for name in (f"images/{part}", part, "images", ".")]
        items, map_names = [], self._info.get("mask_classes", ())
        for image in self._images:
            name = image["file_name"].replace("\\", "/")
            places = (folder / one for one in (name, Path(name).name) for folder in folders)
            if not (found := next((place for place in places if place.is_file()), None)):
                if skip_missing:
                    continue
                raise DataError(f"{path} names the image {name}, which is not there; add it")
            video = image.get("video") if self._info else image.get("video_id")
            if video is not None and not self._info:  # ids often begin anew in each file
                video = f"{video_from_name(found.stem) or path.stem}/{video}"
            mask = root / "masks" / split / f"{found.stem}.png"
            is_labelled = image.get("labelled", True)
            item = Item(
                image=found.parent.resolve() / found.name,
                annotations=partial(self._read_annotations, image) if is_labelled else None,
                split=split,
                video=video,
                class_map=partial(_read_class_map, mask, map_names) if map_names else None,
                origin=image.get("origin", "") if self._info else "",
            )
            items.append(item)
        camera = None
        if "camera" in self._info:
            camera = CameraConfig(**self._info["camera"], lens=path.parent / ".." / LENS_FILE)
        names = list(dict.fromkeys(self._names.values()))
        by, merged = self._info.get("labelled_by", ""), self._info.get(MERGED_KEY, {})
        return Dataset(names, items, map_names, camera, labelled_by=by, merged=merged)

    def _error(self, number: int, cause: str) -> DataError:
        text = _read_text(self._path)
        mention = next(islice(re.finditer('"image_id"', text), number, None), None)
        line = text.count("\n", 0, mention.start() if mention else None) + 1
        return DataError(
            f"annotation {number + 1}, at line {line} of {self._path}, is malformed ({cause}); "
            "mend or remove it"
        )

    def _read_annotations(self, image: CocoEntry, size_px: Size) -> list[Annotation]:
        stated = image.get("width") or size_px[0], image.get("height") or size_px[1]
        if stated != size_px:
            raise DataError(
                f"{self._path} has {image['file_name']} as {stated[0]}x{stated[1]}, but it is "
                f"{size_px[0]}x{size_px[1]}; give the images that were labelled"
            )
        annotations = []
        for number, entry in self._annotations[image["id"]]:
            try:
                if entry["category_id"] not in self._names:
                    raise ValueError(f"no category has the id {entry['category_id']!r}")
                label = self._names[entry["category_id"]]
                annotations.append(_parse_annotation(label, entry, size_px))
            except _PARSE_ERRORS as error:
                raise self._error(number, _describe_error(error)) from None
        return annotations


def _parse_annotation(label: str, entry: CocoEntry, size_px: Size) -> Annotation:
    shape = entry.get("segmentation")
    patch = _parse_segmentation(shape, size_px) if shape else None
    box = patch.box if patch and not entry.get("bbox") else _parse_box(entry["bbox"], size_px)
    if shape and not patch:
        patch = single_pixel_patch(box, size_px)
    score = None if entry.get("score") is None else float(entry["score"])
    crowd, attributes = bool(int(entry.get("iscrowd") or 0)), entry.get("attributes")
    if isinstance(shape, dict) and isinstance(attributes, dict) and "occluded" in attributes:
        crowd = bool(attributes.get("is_crowd"))  # CVAT calls every painted mask a crowd
    return Annotation(label, box, patch, crowd, score)


def _parse_box(numbers: Any, size_px: Size) -> Box:
    x, y, width, height = map(float, numbers)
    inside = x <= size_px[0] and y <= size_px[1] and x + width >= 0 and y + height >= 0
    if not (inside and 0 <= width < np.inf and 0 <= height < np.inf):
        raise ValueError("its bbox is no x, y, width and height in the image")
    return clip_box((x, y, x + width, y + height), size_px)


def _parse_segmentation(shape: Any, size_px: Size) -> Patch | None:
    """Decodes polygons or run lengths, after the checks that the COCO library omits."""
    width, height = size_px
    if isinstance(shape, list):
        return _fill_polygons([np.array(polygon, float) for polygon in shape], size_px)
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


def _fill_polygons(polygons: list[Floats], size_px: Size) -> Patch | None:
    """Rasterises polygons by COCO's own rule, within their bounding box only."""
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
