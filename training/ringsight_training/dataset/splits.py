"""Divides images so that no video, and no image's variants, lie on both sides."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from ringsight.capture.images import counting_order
from ringsight_training.dataset.things import Item
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import IMAGE_FOLDER, split_named

_log = logging.getLogger("ringsight.training")
_VARIANT = re.compile(r"_(jpe?g|png)\.rf\.\w+$")  # as Roboflow names them
_VISDRONE = re.compile(r"(\d{7})_\d{5}_d_\d{7}")
_NUMBERED = re.compile(r"(.*?)[-_ .]*(?:f|frame[-_ ]?)?(?<!\d)\d+(?:_leftImg8bit)?")
_STILL = re.compile(r"|img|image|dsc[nf]?|dji|photo|pic|picture|coco_\w+", re.IGNORECASE)


@dataclass(frozen=True)
class Splitting:
    val_share: float | None = None  # given, it overrules the source's own split
    val: Sequence[str] = ()  # patterns for the names of videos or images
    test: Sequence[str] = ()


def with_videos(items: list[Item], stills: bool) -> list[Item]:
    """Tells the videos of one source from its files' names and folders."""
    folders = {item.image.parent: _clip_folder(item.image.parent) for item in items}
    common = set.intersection(*map(set, folders.values()))
    told = []
    for item in items:
        stem = _VARIANT.sub("", item.image.stem)
        own = [part for part in folders[item.image.parent] if part not in common]
        if len(set(folders.values())) > 1 and not own:
            own = list(folders[item.image.parent][-1:])
        video = "" if stills else "/".join(filter(None, [*own, _video_in(stem)]))
        told.append(
            replace(
                item,
                video=video if item.video is None else item.video,
                origin=item.origin or "-".join([*own, stem]),
                name="-".join([*own, item.image.stem]),
            )
        )
    return told


def _clip_folder(folder: Path) -> tuple[str, ...]:
    """Without the parts that only say "images" or "train"."""
    return tuple(
        part
        for part in folder.absolute().parts
        if not IMAGE_FOLDER.fullmatch(part.lower()) and not split_named([part])
    )


def _video_in(stem: str) -> str:
    if not (match := _VISDRONE.fullmatch(stem) or _NUMBERED.fullmatch(stem)):
        return ""
    if stem.lower().startswith("frame"):
        return match[1] or "frame"
    return "" if _STILL.fullmatch(match[1]) else match[1]


def divided(items: list[Item], how: Splitting) -> list[Item]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: counting_order(item.name)):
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
    elif moved := [n for n in groups if is_stated and len({i.split for i in groups[n]} - {""}) > 1]:
        _log.warning(
            "%d videos lay in several splits, and now lie in one: %s is one", len(moved), moved[0]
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
    found = [
        name
        for name, members in groups.items()
        if any(
            fnmatch(one, pattern) or one == pattern
            for item in members
            for one in (name, Path(name).stem, item.name, item.image.name)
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
