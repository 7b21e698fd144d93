"""Divides images so that no video, and no image's variants, lie on both sides."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path

import numpy as np

from ringsight.capture.footage import natural_sort_key
from ringsight_training.dataset.things import VIDEO_SUFFIXES, Item
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import IMAGE_FOLDER, split_named

_log = logging.getLogger("ringsight.training")
_VARIANT = re.compile(r"(?:_[a-zA-Z]{3,4})?\.rf\.\w+$")  # as Roboflow names them
_UPLOAD = re.compile(r"[0-9a-f]{8}(?:-|__)")  # Label Studio puts one before each name
_VISDRONE = re.compile(r"(\d{7})_\d{5}_d_\d{7}")
_FRAME = "frame"
_NUMBERED = re.compile(
    r"(.*?)[-_ .(]*(?:f|frame[-_ ]?|t-\d+\.)?(?<!\d)\d+(?:\)|_leftImg8bit)?", re.IGNORECASE
)
_STILL = re.compile(r"|img|image|dsc[nf]?|dji|photo|pic|picture|coco_\w+", re.IGNORECASE)


@dataclass(frozen=True)
class Splitting:
    val_share: float | None = None  # given, it overrules the source's own split
    val: Sequence[str] = ()  # patterns for the names of videos or images
    test: Sequence[str] = ()


def with_videos(sources: Sequence[Sequence[Item]], stills: bool) -> list[Item]:
    """Tells videos by their frames' names or, where those are only numbers, by their folders."""
    folders = [_own_folders(items) for items in sources]
    among_all = _own_folders([item for items in sources for item in items])
    told = []
    for items, own in zip(sources, folders, strict=True):
        counted = _counted_folders(items)
        for item, given in zip(items, _given_names(items), strict=True):
            stem, place = _VARIANT.sub("", given), item.image.parent
            named = _video_in(stem)
            folder = list(
                (among_all if named == _FRAME or place in counted else own).get(place, ())
            )
            # Numbering often begins anew in each split.
            if folder and folder[-1].isdecimal():
                folder.insert(0, item.split)
            video = named if named not in ("", _FRAME) else "/".join(filter(None, folder)) or named
            origin = "-".join(filter(None, [item.split * stem.isdecimal(), *folder, stem]))
            told.append(
                replace(
                    item,
                    video=item.video if item.video is not None else "" if stills else video,
                    origin=item.origin or origin,
                    name="-".join(filter(None, [*folder, given])),
                )
            )
    return told


def _given_names(items: Sequence[Item]) -> list[str]:
    stems = [item.image.stem for item in items]
    uploads = {found[0] for found in map(_UPLOAD.match, stems) if found}
    is_random = len(uploads) == len(stems) and not all(one[:8].isdecimal() for one in uploads)
    return [_UPLOAD.sub("", stem, count=1) for stem in stems] if is_random else stems


def _own_folders(items: Sequence[Item]) -> dict[Path, tuple[str, ...]]:
    """What sets each folder of images apart, besides the words "images" and "train"."""
    parts = {
        folder: tuple(filter(None, map(_without_roles, folder.absolute().parts)))
        for folder in {item.image.parent for item in items if item.video is None}
    }
    if len(set(parts.values())) < 2:
        return {}
    common = len(
        list(takewhile(lambda level: len(set(level)) == 1, zip(*parts.values(), strict=False)))
    )
    return {folder: own[common:] or own[-1:] for folder, own in parts.items()}


def _without_roles(name: str) -> str:
    words = [word for word in re.split(r"[_ -]", name) if not split_named([word])]
    return "" if IMAGE_FOLDER.fullmatch(name.lower()) else "_".join(words)


def _counted_folders(items: Sequence[Item]) -> set[Path]:
    """Those whose files are numbered in even steps, as a video's frames are."""
    numbers = defaultdict(list)
    for item in items:
        digits = re.search(r"\d{1,18}$", item.image.stem)
        numbers[item.image.parent].append(int(digits[0]) if digits else 0)
    steps = {folder: set(np.diff(sorted(own))) for folder, own in numbers.items()}
    return {folder for folder, own in steps.items() if len(own) == 1 and own != {0}}


def _video_in(stem: str) -> str:
    if not (match := _VISDRONE.fullmatch(stem) or _NUMBERED.fullmatch(stem)):
        return ""
    if not match[1] and stem.lower().startswith(_FRAME):
        return _FRAME
    return "" if _STILL.fullmatch(match[1]) else match[1]


def video_named(stem: str) -> str:
    """The video that a frame's name tells, or ""."""
    return "" if (name := _video_in(stem)) == _FRAME else name


def divided(items: list[Item], how: Splitting) -> list[Item]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: natural_sort_key(item.name)):
        groups[item.video or item.origin].append(item)
    sides = {name: _stated_side(members) for name, members in groups.items()}
    stated = {item.split or "train" for item in items}
    if len(groups) == 1 and {"train", "val"} <= stated and not (how.val or how.test):
        _log.warning("train and val look like one video, %s; their split is kept", *groups)
        return items
    is_stated = {"train", "val"} <= set(sides.values()) and how.val_share is None and not how.val
    if not is_stated:
        has_others = set(sides.values()) != {"test"}
        sides = {n: side if side == "test" and has_others else "train" for n, side in sides.items()}
    for side, patterns in (("val", how.val), ("test", how.test)):
        for pattern in patterns:
            sides |= dict.fromkeys(_matching(groups, pattern), side)
    if not (is_stated or how.val):
        sizes = {name: len(groups[name]) for name in groups if sides[name] == "train"}
        share = 0.2 if how.val_share is None else how.val_share
        sides |= dict.fromkeys(_last_share(sizes, share), "val")
        if share and "val" not in sides.values():
            _log.warning(
                "nothing is left to validate on, as all comes from one video or image; add "
                "another, or pass --stills if these are separate pictures"
            )
    if (how.val or how.test) and "train" not in sides.values():
        _log.warning("--val and --test leave nothing to train on")
    if split := [name for name, own in groups.items() if len({i.split for i in own} - {""}) > 1]:
        _log.warning(
            "%d videos lay in several splits, and now in one: %s is one", len(split), split[0]
        )
    for side in ("train", "val", "test"):
        if chosen := [name for name in groups if sides[name] == side]:
            videos = [name for name in chosen if groups[name][0].video]
            named = f", from {', '.join(videos[:6])}{' and others' * (len(videos) > 6)}" * bool(
                videos
            )
            _log.info("%s: %d images%s", side, sum(len(groups[name]) for name in chosen), named)
    return [replace(item, split=sides[name]) for name in groups for item in groups[name]]


def _stated_side(members: list[Item]) -> str:
    return Counter(item.split or "train" for item in members).most_common(1)[0][0]


def _matching(groups: dict[str, list[Item]], pattern: str) -> list[str]:
    if Path(pattern).suffix.lower() in VIDEO_SUFFIXES:
        pattern = pattern.rpartition(".")[0]
    found = [
        name
        for name, members in groups.items()
        if any(
            fnmatch(one, pattern) or one == pattern
            for item in members
            for one in (name, item.name, item.image.name)
        )
    ]
    if not found:
        raise DataError(f"no video or image is named {pattern}; there is {next(iter(groups))}")
    return found


def _last_share(sizes: dict[str, int], share: float) -> list[str]:
    """From the end, as neighbours in a series of stills are alike."""
    if share == 1:
        return list(sizes)
    chosen, lacking = [], share * sum(sizes.values())
    for name in reversed(list(sizes)[1:]):
        if sizes[name] < 2 * lacking:  # it brings the share nearer
            chosen.append(name)
            lacking -= sizes[name]
    if share and not chosen and len(sizes) > 1:
        return [min(reversed(sizes), key=sizes.__getitem__)]
    return chosen
