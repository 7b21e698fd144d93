"""Finds images and their masks, in the layouts that data sets come in.

An image and its mask have the same path, once the words that say which is which are taken out.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from ringsight.capture.footage import IMAGE_SUFFIXES
from ringsight_training.errors import DataError

_log = logging.getLogger("ringsight.training")
CONTACT_SHEET = "contact-sheet.jpg"
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_MASK_FOLDER = re.compile(
    r"(?:(.*)[_ -])?(?:masks?|labels?|annotations?|ann|ann_dir|gt|gtfine|segmentationclass)"
    r"|(.*)annot"
)
_SECOND_MASK_FOLDER = re.compile(r"edges?|segmentations?")
IMAGE_FOLDER = re.compile(r"(?:(.*)[_ -])?(?:images?|imgs?|img_dir|jpegimages|leftimg8bit)")
_MASK_ENDING = re.compile(r"_(gtfine_labelids|mask|label|gt)$")
_IMAGE_ENDING = re.compile(r"_(leftimg8bit|image|img)$")
_OTHER_CITYSCAPES_FILE = re.compile(r"_gtfine_(?!labelids$)")


@dataclass(frozen=True, slots=True)
class Pair:
    image: Path
    mask: Path
    split: str  # train, val, test, or "" where the folders do not say


_Files = dict[tuple[str, ...], dict[str, Path]]  # by folder and name, both without their role


def find_pairs(data: Path) -> list[Pair]:
    """Sorted by path. An image or a mask that lacks its partner is an error."""
    if not data.is_dir():
        raise DataError(f"{data} is no folder; give the folder that holds images and masks")
    images, masks = _images_and_masks(data)
    if not images.keys() & masks.keys():
        raise DataError(
            f"{data} holds no images with masks; put them in images/ and masks/ under equal names"
        )
    pairs, without_masks = [], []
    for folder in sorted(images.keys() | masks.keys()):
        pictures, labels = images.get(folder, {}), masks.get(folder, {})
        if not labels:
            without_masks.append(next(iter(pictures.values())).parent)
            continue
        for name in sorted(pictures.keys() ^ labels.keys()):
            path, lack = (pictures[name], "mask") if name in pictures else (labels[name], "image")
            raise DataError(f"{path} has no {lack} of the same name; add one, or move it away")
        split = split_named(folder)
        pairs += [Pair(pictures[name], labels[name], split) for name in sorted(pictures)]
    if without_masks:
        others = f", as are {len(without_masks) - 1} more folders" * (len(without_masks) > 1)
        _log.warning("%s has no masks, and is left out%s", without_masks[0], others)
    return pairs


def has_masks(data: Path) -> bool:
    return bool(_images_and_masks(data)[1])


def split_named(names: Iterable[str]) -> str:
    """By the first of these folders or files that says so, as train2017 does; or ""."""
    words = (word for name in names for word in re.split(r"(?:20\d\d)?(?:[_ -]|$)", name.lower()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), "")


def _images_and_masks(data: Path) -> tuple[_Files, _Files]:
    images, masks = _by_role(data, [data])
    if not masks:  # only now, as other sets have these beside their masks
        images, masks = _by_role(data, [data], _SECOND_MASK_FOLDER)
    if images and not masks:  # as camvid/test, beside camvid/testannot
        inner = Path(os.path.normpath(data.absolute()))
        beside = [one for one in inner.parent.iterdir() if _MASK_FOLDER.fullmatch(one.name.lower())]
        images, masks = _by_role(inner.parent, [inner, *beside])
        masks = {folder: files for folder, files in masks.items() if folder in images}
    return images, masks


def _by_role(
    root: Path, folders: list[Path], mask_folder: re.Pattern[str] = _MASK_FOLDER
) -> tuple[_Files, _Files]:
    images: _Files = {}
    masks: _Files = {}
    loose: _Files = {}  # pictures outside images/ count only where there is no such folder
    for path in (path for folder in folders for path in pictures_under(folder)):
        name = path.stem.lower()
        if _OTHER_CITYSCAPES_FILE.search(name):
            continue
        kind, folder = masks if _MASK_ENDING.search(name) else loose, []
        for part in path.parent.relative_to(root).parts:
            as_mask = mask_folder.fullmatch(part.lower())
            role = as_mask or IMAGE_FOLDER.fullmatch(part.lower())
            if role:
                kind = masks if as_mask else images
            folder.append("".join(role.groups("")) if role else part.lower())
        name = (_MASK_ENDING if kind is masks else _IMAGE_ENDING).sub("", name)
        files = kind.setdefault(tuple(filter(None, folder)), {})
        if files.setdefault(name, path) != path:
            raise DataError(f"{path} and {files[name]} go by one name; move one of them away")
    return loose | images, masks


def pictures_under(top: Path) -> Iterator[Path]:
    visited = set()
    for folder, inner, names in os.walk(top, followlinks=True):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
        if (real := Path(folder).resolve()) in visited:  # a link back to a folder above
            inner.clear()
            continue
        visited.add(real)
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (
            path
            for path in paths
            if path.suffix.lower() in IMAGE_SUFFIXES and path.name != CONTACT_SHEET
        )


def training_split(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """What to learn from, and what to choose the best epoch on. Test images are in neither."""
    train = [pair for pair in pairs if pair.split in ("train", "")]
    val = [pair for pair in pairs if pair.split == "val"]
    if not val:  # one block, as neighbouring frames of a video would flatter a random choice
        count = max(1, len(train) // 10)
        train, val = train[:-count], train[-count:]
    if not train:
        raise DataError("there are too few images to train on; give two or more outside test/")
    return train, val


class _InSplit(Protocol):
    @property
    def split(self) -> str: ...


_T = TypeVar("_T", bound=_InSplit)


def scoring_split(pairs: Sequence[_T], wanted: str | None) -> tuple[str, list[_T]]:
    """By default the images that training is least likely to have seen."""
    for split in [wanted] if wanted else ["test", "val", "all"]:
        if chosen := [pair for pair in pairs if split in (pair.split, "all")]:
            return split, chosen
    raise DataError(f"there is no {wanted} folder with labels; choose another split")
