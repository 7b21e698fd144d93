"""The one reader of data sets: finds each source's format, merges sources and checks files."""

import hashlib
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal, NamedTuple

from ringsight.arrays import Size
from ringsight.capture.footage import IMAGE_SUFFIXES, VideoFile, read_image
from ringsight.errors import RingsightError
from ringsight.files import sha256_of
from ringsight_training.dataset.annotations import (
    ANY_CLASS,
    VIDEO_SUFFIXES,
    Annotation,
    ClassMerger,
    Dataset,
    Item,
)
from ringsight_training.dataset.coco import find_coco_files, read_coco
from ringsight_training.dataset.folders import MAX_NAMED, find_images, has_masks, split_from_names
from ringsight_training.dataset.masks import (
    choose_classes,
    objects_from_masks,
    read_mask_folders,
    scan_masks,
)
from ringsight_training.dataset.splits import identify_videos
from ringsight_training.dataset.writer import is_ringsight_dataset, refuse_unfinished, write_image
from ringsight_training.dataset.yolo import find_data_yamls, read_visdrone, read_yolo
from ringsight_training.errors import DataError
from ringsight_training.progress import in_parallel

_log = logging.getLogger("ringsight.training")
_OTHER_LABELS = (".xml", ".csv", ".txt", ".json")
_MAX_CHARACTERS = 1 << 20  # that are searched for the images' names
LabelFormat = Literal["any", "yolo", "masks"]  # each trainer needs one format


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    class_file: Path | None = None
    ignore: Sequence[str] = ()  # names, indices or colours in class masks
    merger: ClassMerger = field(default_factory=ClassMerger)
    hold_out: Sequence[Path] = ()  # folders in the source that are left out
    every_s: float = 1.0  # between the frames that are taken from a video
    stills: bool = False  # numbered images are not frames of a video


class ItemStats(NamedTuple):
    size_px: Size
    objects: Counter[str]  # by class
    crowds: int
    boxes: int  # objects without a mask
    digest: bytes  # changes with the image, its labels and its split


def read_dataset(
    sources: Sequence[Path],
    options: ReadOptions,
    label_format: LabelFormat = "any",
    *,
    frame_folder: Path | None = None,
    model_names: Sequence[str] = (),
) -> Dataset:
    """Reads the sources as one data set, with merged classes and uniquely named items.

    Sources without labels are accepted only with a `frame_folder`, where videos' frames are saved.
    `model_names` are a model's classes, which the merger may name too.
    """
    sets, by_source = list[Dataset](), []
    are_splits = {split_from_names([source.name]) for source in sources} >= {"train", "val"}
    for source in sources:
        parts = _read_source(source, options, label_format, frame_folder)
        split = split_from_names([source.name]) if are_splits else ""
        items = [replace(item, split=item.split or split) for part in parts for item in part.items]
        if not items:
            raise DataError(f"{source} has no images; check the path")
        if label_format == "any" and source.is_dir() and not any(p.map_names for p in parts):
            _warn_of_unused(source, items)
        by_source.append(_without_folders(items, [source / name for name in options.hold_out]))
        sets += parts
    items = _with_unique_names(identify_videos(by_source, options.stills))
    found = list(dict.fromkeys(name for one in sets for name in one.names))
    merger = options.merger.with_spellings(found)
    names = merger.targets([*merger.keep, *found])
    known = [*model_names, *found, *(name for one in sets for name in one.other_names)]
    if all(item.annotations for item in items):  # otherwise a detector will bring more classes
        merger.check(known)
    if len(set(map(_camera_id, sets))) > 1:
        raise DataError("the sources are not all from one lens; give them in separate runs")
    map_names = list(dict.fromkeys(name for one in sets for name in one.map_names))
    return Dataset(
        sets[0].names if label_format == "yolo" else names,  # Ultralytics reads the ids unchanged
        [_with_merged_classes(item, merger, names) for item in items],
        map_names if all(item.class_map for item in items) else (),
        sets[0].camera,
        labelled_by=", ".join(dict.fromkeys(one.labelled_by for one in sets if one.labelled_by)),
        merged=merger.merged_names(known, {k: v for one in sets for k, v in one.merged.items()}),
        listed=sets[0].listed if len(sets) == 1 else {},
    )


def _read_source(
    source: Path, options: ReadOptions, label_format: LabelFormat, frame_folder: Path | None
) -> list[Dataset]:
    if not source.exists():
        raise DataError(f"{source} does not exist; check the path")
    given = source
    if source.name == "data.yaml" and is_ringsight_dataset(source.parent):
        source = source.parent  # its COCO files say more
    refuse_unfinished(source)
    if label_format == "masks":
        return [_with_recorded_facts(Dataset([], read_mask_folders(source)), source)]
    if label_format == "yolo":
        if given.is_dir() and len(yamls := find_data_yamls(given)) > 1:
            raise DataError(f"{yamls[0]} and {yamls[1]} both describe a data set; give one of them")
        if not (found := read_yolo(given, options.class_file, with_test=False)):
            raise DataError(f"{source} has no YOLO labels; make them with ringsight dataset")
        return [_with_recorded_facts(found, source)]
    if source.suffix.lower() == ".json":
        return [read_coco(source)]
    if source.suffix.lower() in (".yaml", ".yml"):
        if not (found := read_yolo(source, options.class_file)):
            raise DataError(f"the images of {source} have no labels; give their folder instead")
        return [found]
    if source.is_dir():
        if files := find_coco_files(source):
            return [read_coco(path) for path in files]
        if found := read_visdrone(source) or read_yolo(source, options.class_file):
            return [found]
        if has_masks(source):
            items = read_mask_folders(source)
            classes = choose_classes(source, scan_masks(items), options.class_file, options.ignore)
            return [objects_from_masks(items, classes, options.merger)]
    return [_read_footage(source, options.every_s, frame_folder)]


def _with_recorded_facts(data: Dataset, folder: Path) -> Dataset:
    """Adds the camera and the videos, which a set that Ringsight wrote has in its COCO files."""
    files = find_coco_files(folder) if is_ringsight_dataset(folder) else []
    parts = [read_coco(path, skip_missing=True) for path in files]
    recorded = {item.image.name: item for part in parts for item in part.items}
    items = []
    for item in data.items:
        same = recorded.get(item.image.name, item)
        items.append(replace(item, video=same.video, origin=same.origin))
    return replace(data, items=items, camera=parts[-1].camera if parts else None)


def _read_footage(source: Path, every_s: float, frame_folder: Path | None) -> Dataset:
    """Reads images and videos that have no labels."""
    images, videos = ([source], []) if source.suffix.lower() in IMAGE_SUFFIXES else ([], [source])
    if images and source.with_suffix(".txt").exists():
        raise DataError(f"{source} has a label file beside it; give their folder")
    if source.is_dir():
        images, videos = list(find_images(source)), _find_files(source, VIDEO_SUFFIXES)
        stems, names = {image.stem for image in images}, {image.name for image in images}
        for path in _find_files(source, _OTHER_LABELS):
            if path.stem in stems or not names.isdisjoint(_images_named_in(path)):
                raise DataError(
                    f"{path} looks like labels, in a form or place that is not read; give COCO, "
                    "YOLO, VisDrone or masks, or move it away"
                )
    if not (images or videos):
        raise DataError(f"{source} holds no images and no videos; check the path")
    if not frame_folder:
        raise DataError(f"{source} has no labels; make them with ringsight dataset label")
    splits = {p: split_from_names(p.relative_to(source).parent.parts) for p in images + videos}
    items = [Item(image=image, split=splits[image]) for image in images]
    for video in videos:
        frames = _save_frames(video, every_s, Path(mkdtemp(dir=frame_folder)))
        items += [Item(image=frame, video=video.stem, split=splits[video]) for frame in frames]
    return Dataset([], items)


def _find_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in suffixes)


def _images_named_in(path: Path) -> list[str]:
    """Returns the words of a file that could be image names. A .txt may be a harmless list."""
    if path.suffix.lower() == ".txt" or not path.is_file():
        return []
    with path.open(encoding="utf-8", errors="replace") as file:
        return re.split(r'["<>/\\,;\n]', file.read(_MAX_CHARACTERS))


def _save_frames(video: Path, every_s: float, folder: Path) -> Iterator[Path]:
    due_ns = 0.0
    for number, frame in enumerate(VideoFile(video)):
        if frame.captured_ns >= due_ns - 1e6 and not frame.damaged:
            due_ns = (math.floor((frame.captured_ns + 1e6) / 1e9 / every_s) + 1) * every_s * 1e9
            write_image(path := folder / f"{video.stem}-{number:06d}.jpg", frame.to_bgr())
            yield path


def _warn_of_unused(source: Path, items: list[Item]) -> None:
    """Warns of images and videos that no label names, as in a folder with two formats."""
    used = {item.image.resolve() for item in items}
    unused = [path for path in find_images(source) if path.resolve() not in used]
    if any(item.annotations for item in items):
        unused += _find_files(source, VIDEO_SUFFIXES)
    if unused:
        what = f"{len(unused)} files that no label names"
        _log.warning("%s are left out, such as %s; give them as another source", what, unused[0])


def _without_folders(items: list[Item], folders: Sequence[Path]) -> list[Item]:
    for folder in map(Path.absolute, folders):
        kept = [item for item in items if not item.image.absolute().is_relative_to(folder)]
        if len(kept) == len(items):
            raise DataError(f"{folder} has no images to hold out; name a folder in DATA")
        items = kept
    return items


def _camera_id(data: Dataset) -> str:
    if not (data.camera and data.camera.lens):
        return ""
    return sha256_of(data.camera.lens) + data.camera.model_dump_json(exclude={"lens"})


def _with_unique_names(items: list[Item]) -> list[Item]:
    """Numbers the items whose names clash, also on a file system that ignores case."""
    taken, images, named = set[str](), set[Path](), []
    for item in items:
        if item.image.absolute() in images:
            raise DataError(f"{item.image} is listed twice; give one source or label file for it")
        name, count = item.name, 1
        while name.lower() in taken:
            name = f"{item.name}-{(count := count + 1)}"
        taken.add(name.lower())
        images.add(item.image.absolute())
        named.append(replace(item, name=name))
    return named


def _with_merged_classes(item: Item, merger: ClassMerger, names: list[str]) -> Item:
    def annotations(size_px: Size) -> list[Annotation]:
        assert item.annotations
        return [
            replace(one, label=label)
            for one in item.annotations(size_px)
            for label in (names if one.label == ANY_CLASS else merger.targets([one.label]))
        ]

    return replace(item, annotations=annotations) if item.annotations else item


def check_items(items: Sequence[Item], title: str = "the data set") -> list[ItemStats]:
    """Reads every image and its annotations once, so that bad files are found before any work."""
    outcomes = list(in_parallel(_scan_item, items, "checking"))
    if errors := [str(one) for one in outcomes if isinstance(one, RingsightError)]:
        more = [f"And {len(errors) - MAX_NAMED} more."] if len(errors) > MAX_NAMED else []
        raise DataError(". ".join(errors[:MAX_NAMED] + more))
    stats = [one for one in outcomes if isinstance(one, ItemStats)]
    if crowds := sum(one.crowds for one in stats):
        _log.info("%d crowds and ignored regions are neither learnt nor scored", crowds)
    if all(item.annotations for item in items):
        if not (counts := sum((one.objects for one in stats), Counter[str]())):
            raise DataError(f"{title} has no object of these classes; check the labels, and --keep")
        objects = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        _log.info("%s has %d images with %s", title, len(items), objects)
    return stats


def _scan_item(item: Item) -> ItemStats | RingsightError:
    try:
        height, width = read_image(item.image).shape[:2]
        annotations = item.annotations((width, height)) if item.annotations else []
    except RingsightError as error:
        return error
    objects = Counter(one.label for one in annotations if not one.crowd)
    boxes = sum(not (one.patch or one.crowd) for one in annotations)
    shapes = [(one.label, one.box, one.patch and int(one.patch.mask.sum())) for one in annotations]
    digest = hashlib.sha256(repr((item.name, item.split, sha256_of(item.image), shapes)).encode())
    crowds = len(annotations) - objects.total()
    return ItemStats((width, height), objects, crowds, boxes, digest.digest())
