"""From a folder to what a run learns from: checked, split, and with its classes settled."""

import hashlib
import logging
import math

import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.views.planner import round_up_to_stride
from ringsight_training.errors import DataError
from ringsight_training.segmenter.classes import IGNORED
from ringsight_training.segmenter.folders import training_split
from ringsight_training.segmenter.recipe import Recipe
from ringsight_training.segmenter.samples import Samples
from ringsight_training.segmenter.source import Source
from ringsight_training.segmenter.survey import choose_classes, pixels_by_class, survey

_log = logging.getLogger("ringsight.training")


class Lesson:
    def __init__(self, source: Source, recipe: Recipe) -> None:
        pairs = source.pairs()
        self.train, self.val = training_split(pairs)
        found = survey(self.train + self.val)
        self.classes = choose_classes(source.folder, found, source.class_file, source.ignore)
        counts = pixels_by_class(found, self.train, self.classes)
        pixels_by_class(found, self.val, self.classes)
        self.class_weights = _class_weights(recipe, counts)
        self.samples = Samples(found, self.classes, source)

        sizes = np.array([self.samples.size_of(found[pair].size_px) for pair in self.train])
        width, height = round_up_to_stride(tuple(sizes.max(axis=0).tolist()))
        self.crop_px = min(recipe.crop, width), min(recipe.crop, height)
        self.crops_an_epoch = math.ceil(sizes.prod(axis=1).sum() / math.prod(self.crop_px))
        self._describe(counts, sum(math.prod(found[pair].size_px) for pair in self.train))

    @property
    def fingerprint(self) -> str:
        """Changes with the data, but not when its folder is moved."""
        names = [pair.image.name for pair in self.train + self.val]
        seen_as = (self.classes, self.samples.size_px, self.samples.domain, self.samples.wraps)
        return hashlib.sha256(repr((names, seen_as)).encode()).hexdigest()

    def _describe(self, counts: Ints, all_pixels: int) -> None:
        _log.info("%d images to train on, %d to validate on", len(self.train), len(self.val))
        names = self.classes.names
        shares = [f"{name} {n / all_pixels:.1%}" for name, n in zip(names, counts, strict=True)]
        if unlabelled := all_pixels - counts.sum():
            values = " ".join(str(value) for value, to in self.classes.ids.items() if to == IGNORED)
            shares.append(f"ignored ({values}) {unlabelled / all_pixels:.1%}")
        _log.info("classes: %s", ", ".join(shares))
        if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
            _log.warning("no training mask has the class %s", ", ".join(absent))


def _class_weights(recipe: Recipe, pixels: Ints) -> Floats:
    if recipe.class_weights == "equal":
        return np.ones(len(pixels))
    if recipe.class_weights == "balanced":  # the root of ENet's: a rare class counts up to sixfold
        return np.asarray(np.log(1.02 + pixels / pixels.sum()) ** -0.5)
    weights = np.array(recipe.class_weights)
    if len(weights) != len(pixels) or weights.min() < 0 or not weights.any():
        raise DataError(f"there are {len(pixels)} classes; give each a class weight of 0 or more")
    return weights
