"""Finds each source's format, merges the sources, and checks every file before any work."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ringsight.arrays import Size
from ringsight.capture.footage import read_image
from ringsight.config import CameraConfig
from ringsight.errors import RingsightError
from ringsight.files import sha256_of
from ringsight_training.dataset.coco import coco_files, read_coco
from ringsight_training.dataset.footage import read_footage
from ringsight_training.dataset.names import Merging
from ringsight_training.dataset.runs import with_runs
from ringsight_training.dataset.semantic import read_semantic
from ringsight_training.dataset.splits import with_videos
from ringsight_training.dataset.things import ANY_CLASS, VIDEO_SUFFIXES, Annotation, DataSet, Item
from ringsight_training.dataset.visdrone import read_visdrone
from ringsight_training.dataset.writer import refuse_unfinished, was_written_here
from ringsight_training.dataset.yolo import read_yolo
from ringsight_training.errors import DataError
from ringsight_training.progress import in_parallel
from ringsight_training.segmenter.folders import has_masks, pictures_under, split_named
from ringsight_training.segmenter.source import Source

_log = logging.getLogger("ringsight.training")
_MOST_FAULTS_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Reading:
    scratch: Path
    merging: Merging = Merging()  # noqa: RUF009 (immutable)
    class_file: Path | None = None
    ignore: Sequence[str] = ()
    every_s: float = 1.0
    stills: bool = False
    model_names: Sequence[str] = ()  # which may be merged too


def read_sources(sources: Sequence[Path], how: Reading) -> DataSet:
    sets, by_source = list[DataSet](), []
    are_splits = {split_named([source.name]) for source in sources} >= {"train", "val"}
    for source in sources:
        sets += (parts := _read(source, how))
        named = split_named([source.name]) * are_splits
        by_source.append([replace(i, split=i.split or named) for one in parts for i in one.items])
        if not by_source[-1]:
            raise DataError(f"{source} has no images; check the path")
        if source.is_dir() and not any(part.map_names for part in parts):
            _warn_of_unused(source, by_source[-1])
    items = _named_apart(with_videos(by_source, how.stills))
    if not how.stills and all(item.split != "val" for item in items):
        items = with_runs(items, {i.image for own in by_source for i in own if i.video is None})
    found = list(dict.fromkeys(name for one in sets for name in one.names))
    merging = how.merging.spelt_as(found)
    names = merging.targets([*merging.keep, *found])
    known = [*how.model_names, *found, *(name for one in sets for name in one.other_names)]
    if all(item.things for item in items):  # otherwise a detector will bring more classes
        merging.check(known)
    if len(set(map(_camera_id, sets))) > 1:
        raise DataError("the sources are not all from one lens; give them in separate runs")
    has_maps = all(item.class_map for item in items)
    return DataSet(
        names,
        [_merged(item, merging, names) for item in items],
        list(dict.fromkeys(name for one in sets for name in one.map_names)) if has_maps else (),
        sets[0].camera,
        labelled_by=", ".join(dict.fromkeys(one.labelled_by for one in sets if one.labelled_by)),
        merged=merging.taken_in(known, {k: v for one in sets for k, v in one.merged.items()}),
    )


def _read(source: Path, how: Reading) -> list[DataSet]:
    if not source.exists():
        raise DataError(f"{source} does not exist; check the path")
    if source.name == "data.yaml" and was_written_here(source.parent):  # its COCO files say more
        source = source.parent
    refuse_unfinished(source)
    if source.suffix.lower() == ".json":
        return [read_coco(source)]
    if source.is_dir() and (files := coco_files(source)):
        return [read_coco(path) for path in files]
    found = read_visdrone(source) if source.is_dir() else None
    if source.is_dir() or source.suffix.lower() in (".yaml", ".yml"):
        found = found or read_yolo(source, how.class_file)
        if not found and not source.is_dir():
            raise DataError(f"the images of {source} have no labels; give their folder instead")
    if not found and source.is_dir() and has_masks(source):
        masks = Source(folder=source, class_file=how.class_file, ignore=how.ignore)
        found = read_semantic(masks, how.merging)
    return [found or read_footage(source, how.every_s, how.scratch)]


def recorded_camera(folder: Path) -> CameraConfig | None:
    """Whose frames a set's images are, if Ringsight wrote it."""
    refuse_unfinished(folder)
    files = coco_files(folder) if was_written_here(folder) else []
    return read_coco(files[-1]).camera if files else None


def _warn_of_unused(source: Path, items: list[Item]) -> None:
    """As in a folder with sets of two formats."""
    used = {item.image.resolve() for item in items}
    videos = [path for path in source.rglob("[!.]*") if path.suffix.lower() in VIDEO_SUFFIXES]
    unused = [path for path in pictures_under(source) if path.resolve() not in used]
    if unused := unused + videos * any(item.things for item in items):
        _log.warning(
            "%d files that no label names are left out, such as %s; give them as another source",
            len(unused),
            unused[0],
        )


def _camera_id(data: DataSet) -> str:
    if not (data.camera and data.camera.lens):
        return ""
    return sha256_of(data.camera.lens) + data.camera.model_dump_json(exclude={"lens"})


def _named_apart(items: list[Item]) -> list[Item]:
    """Also where the file system ignores case."""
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


def _merged(item: Item, merging: Merging, names: list[str]) -> Item:
    def things(size_px: Size) -> list[Annotation]:
        assert item.things
        return [
            replace(thing, label=label)
            for thing in item.things(size_px)
            for label in (names if thing.label == ANY_CLASS else merging.targets([thing.label]))
        ]

    return replace(item, things=things) if item.things else item


class Checked(NamedTuple):
    digest: str  # changes with the images and labels
    sizes_px: set[Size]


def check(data: DataSet) -> Checked:
    """Reads everything once."""
    outcomes = list(in_parallel(_checked, data.items, "checking"))
    if faults := [str(one) for one in outcomes if isinstance(one, RingsightError)]:
        more = f" And {len(faults) - _MOST_FAULTS_NAMED} more." * (len(faults) > _MOST_FAULTS_NAMED)
        raise DataError(". ".join(faults[:_MOST_FAULTS_NAMED]) + "." * bool(more) + more)
    labels, crowds, digests, sizes = zip(
        *(one for one in outcomes if isinstance(one, tuple)), strict=True
    )
    counts = sum(labels, Counter[str]())
    if any(crowds):
        _log.info("%d crowds and ignored regions are neither learnt nor scored", sum(crowds))
    if all(item.things for item in data.items):
        if not counts:
            raise DataError("there is no object of these classes; check the labels, and --keep")
        _log.info("objects: %s", ", ".join(f"{n} {name}" for name, n in counts.most_common()))
    return Checked(hashlib.sha256(b"".join(digests)).hexdigest(), set(sizes))


def _checked(item: Item) -> tuple[Counter[str], int, bytes, Size] | RingsightError:
    try:
        height, width = read_image(item.image).shape[:2]
        things = item.things((width, height)) if item.things else []
    except RingsightError as error:
        return error
    shapes = [(one.label, one.box, one.patch and int(one.patch.mask.sum())) for one in things]
    facts = item.name, item.split, sha256_of(item.image), shapes
    labels = Counter(one.label for one in things if not one.crowd)
    crowds = len(things) - labels.total()
    return labels, crowds, hashlib.sha256(repr(facts).encode()).digest(), (width, height)
