"""Reads images with class masks, as of UAVid and DDOS. Each connected region is an object."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ringsight.arrays import Size
from ringsight_training.dataset.names import Merging
from ringsight_training.dataset.things import Annotation, ClassMap, DataSet, Item, Patch
from ringsight_training.segmenter.masks import read_mask
from ringsight_training.segmenter.source import Source
from ringsight_training.segmenter.survey import choose_classes, survey

_log = logging.getLogger("ringsight.training")
_BACKGROUND = ("background", "clutter", "0")


def read_semantic(source: Source, merging: Merging) -> DataSet:
    pairs = source.pairs()
    classes = choose_classes(source.folder, survey(pairs), source.class_file, source.ignore)
    objects = [name for name in classes.names if name.lower() not in _BACKGROUND]
    merging = merging.or_papers(objects)
    # Merged first, so that a moving car and the parked one that it touches are told as one class.
    merged = [merging.target(name) or name for name in classes.names]
    map_names = list(dict.fromkeys(merged))
    to_merged = np.arange(256, dtype=np.uint8)
    to_merged[: len(merged)] = [map_names.index(name) for name in merged]
    names = merging.targets(objects)
    if others := [name for name in objects if not merging.target(name)]:
        _log.info("no objects are made of %s; --keep chooses others", ", ".join(others))

    def class_map(mask: Path) -> ClassMap:
        return ClassMap(map_names, to_merged[classes.labels_of(read_mask(mask), mask)])

    items = [
        Item(
            image=pair.image,
            things=partial(_regions, partial(class_map, pair.mask), names),
            class_map=partial(class_map, pair.mask),
            split=pair.split,
        )
        for pair in pairs
    ]
    return DataSet(names, items, map_names, other_names=classes.names)


def _regions(read: Callable[[], ClassMap], names: list[str], _: Size) -> list[Annotation]:
    things, class_map = [], read()
    for name in names:
        mask = (class_map.ids == class_map.names.index(name)).view(np.uint8)
        _count, regions, stats, _middles = cv2.connectedComponentsWithStats(mask)
        for region, (x, y, width, height, _area) in enumerate(stats[1:].tolist(), 1):
            patch = Patch(x, y, regions[y : y + height, x : x + width] == region)
            things.append(Annotation(name, patch.box, patch))
    return things
