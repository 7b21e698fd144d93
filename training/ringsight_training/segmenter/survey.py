"""Reads a whole data set once, so that a bad file is found before training and not during it."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ringsight.arrays import Image, Ints, Size
from ringsight.capture.footage import read_image
from ringsight_training.errors import DataError
from ringsight_training.segmenter.class_files import class_file_in, read_class_file
from ringsight_training.segmenter.classes import IGNORED, ClassList, Entry
from ringsight_training.segmenter.folders import Pair
from ringsight_training.segmenter.known_sets import known_set
from ringsight_training.segmenter.masks import Mask, Shade, read_mask

_log = logging.getLogger("ringsight.training")
_MOST_UNNAMED_CLASSES = 64  # more values than this come from smoothed edges


@dataclass(frozen=True, slots=True)
class Contents:
    size_px: Size
    pixels_by_shade: dict[Shade, int]


Survey = dict[Pair, Contents]


def read_pair(pair: Pair) -> tuple[Image, Mask]:
    image, mask = read_image(pair.image), read_mask(pair.mask)
    if image.shape[:2] != mask.shade_ids.shape:
        sizes = [f"{shape[1]}x{shape[0]}" for shape in (mask.shade_ids.shape, image.shape)]
        raise DataError(
            f"mask {pair.mask} is {sizes[0]} but its image is {sizes[1]}; export it at that size"
        )
    return image, mask


def survey(pairs: list[Pair]) -> Survey:
    def contents(pair: Pair) -> Contents:
        image, mask = read_pair(pair)
        counts: dict[Shade, int] = {}
        for shade, count in zip(mask.shades, mask.pixel_counts, strict=True):
            counts[shade] = counts.get(shade, 0) + count
        return Contents((image.shape[1], image.shape[0]), counts)

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(pairs, pool.map(contents, pairs), strict=True))


def pixels_by_class(found: Survey, pairs: list[Pair], classes: ClassList) -> Ints:
    """Raises for the first value that no class has."""
    counts = np.zeros(IGNORED + 1, np.int64)
    for pair in pairs:
        for shade, count in found[pair].pixels_by_shade.items():
            counts[classes.id_of(shade, pair.mask)] += count
    if not counts[:IGNORED].any():
        raise DataError(f"all of {pairs[0].mask.parent} is ignored; check the class list")
    return counts[: len(classes.names)]


def choose_classes(
    data: Path, found: Survey, class_file: Path | None, ignore: Sequence[str]
) -> ClassList:
    """From the user's list, a known data set's, or else the masks' own values."""
    shades = {shade for contents in found.values() for shade in contents.pixels_by_shade}
    is_black_and_white = {shade.index for shade in shades} == {0, 255}
    if class_file := class_file or class_file_in(data):
        entries = read_class_file(class_file)
        if _repacked(shades) and all(isinstance(value, int) for _, value in entries):
            raise DataError(
                f"the masks' palettes differ, so their indices mean nothing; give each class in "
                f"{class_file} its colour"
            )
        if is_black_and_white and [value for _, value in entries] == [0, 1]:
            entries.append((entries[1][0], 255))
    elif (known := known_set(list(found))) and _explains(known.entries, shades):
        _log.info("this is %s, so its classes are used", known.name)
        entries = known.entries
    elif is_black_and_white:
        entries = [("0", 0), ("1", 255)]
    else:
        entries = _unnamed(found, shades)
    return ClassList.of(entries, ignore)


def _explains(entries: list[Entry], shades: set[Shade]) -> bool:
    """A copy with masks of its own, under the same file names, is not that data set."""
    values = {value for _, value in entries}
    fits = all(shade.index in values or shade.color in values for shade in shades)
    unlabelled = {value for name, value in entries if name == "void"}
    return fits and (not unlabelled or any(shade.index in unlabelled for shade in shades))


def _repacked(shades: set[Shade]) -> bool:
    """A palette's indices say nothing if one colour has several, as after a PNG optimiser."""
    indexed = [shade.color for shade in shades if shade.index is not None and shade.color]
    return len(set(indexed)) < len(indexed)


def _unnamed(found: Survey, shades: set[Shade]) -> list[Entry]:
    indices = sorted({shade.index for shade in shades if shade.index is not None})
    are_indices = None not in {shade.index for shade in shades} and not _repacked(shades)
    if are_indices:
        indices = [index for index in indices if index != IGNORED]
        if indices and indices[-1] < _MOST_UNNAMED_CLASSES:  # so that a class's id is its index
            indices = list(range(indices[-1] + 1))
    entries: list[Entry] = [(str(index), index) for index in indices]
    if not are_indices:
        entries = [(color, color) for color in sorted({str(shade.color) for shade in shades})]
    if len(entries) > _MOST_UNNAMED_CLASSES:
        busiest = max(found, key=lambda pair: len(found[pair].pixels_by_shade))
        raise DataError(
            f"the masks hold {len(entries)} values ({len(found[busiest].pixels_by_shade)} in "
            f"{busiest.mask}); save them without smoothing, or give a class list with --classes"
        )
    return entries
