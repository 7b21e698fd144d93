"""Training crops: scaled, flipped, relit and, in a panorama, taken at any yaw."""

import cv2
import numpy as np
from torch.utils.data import Dataset

from ringsight.arrays import Floats, Image, Size
from ringsight.views.table import FILL_LEVEL
from ringsight_training.segmenter.classes import IGNORED
from ringsight_training.segmenter.folders import Pair
from ringsight_training.segmenter.samples import Sample, Samples
from ringsight_training.thin import with_thin_classes

_AIMED_SHARE = 0.5  # of the crops are put on a class, so that small things are met often
_AIM_STEP_PX = 3

Key = tuple[int, int]  # the epoch, and the crop's number in it


class Crops(Dataset[tuple[Image, Image]]):
    """A crop depends only on the seed and its key, and so not on workers, ranks or a resume."""

    def __init__(
        self, samples: Samples, pairs: list[Pair], size_px: Size, weights: Floats, seed: int
    ) -> None:
        self._samples, self._pairs, self._size_px = samples, pairs, size_px
        self._weights, self._seed = weights, seed

    def __getitem__(self, key: Key) -> tuple[Image, Image]:
        epoch, number = key
        lap, place = divmod(number, len(self._pairs))
        order = np.random.default_rng([self._seed, epoch, lap, 0]).permutation(len(self._pairs))
        random = np.random.default_rng([self._seed, epoch, number, 1])
        sample = self._samples.read(self._pairs[order[place]])
        if self._samples.wraps:
            sample = rolled(sample, int(random.integers(sample.labels.shape[1])))
        crop = random_crop(sample, self._size_px, self._weights, random)
        return crop.picture, crop.labels


def rolled(sample: Sample, columns: int) -> Sample:
    picture, labels = (np.roll(one, columns, axis=1) for one in (sample.picture, sample.labels))
    return Sample(picture, labels, sample.thin_ids)


def random_crop(
    sample: Sample, size_px: Size, class_weights: Floats, random: np.random.Generator
) -> Sample:
    scale = 2 ** random.triangular(-1, 0, 1)
    size = np.array(size_px)
    spare = np.array(sample.labels.shape[::-1]) * scale - size
    least, most = np.minimum(spare, 0), np.maximum(spare, 0)
    corner = random.uniform(least, most)
    if random.random() < _AIMED_SHARE:
        aim = _pixel_of_a_class(sample.labels, class_weights, random)
        corner = np.clip(aim * scale - size * random.uniform(0.1, 0.9, 2), least, most)
    crop_from_image = np.column_stack([np.eye(2) * scale, (scale - 1) / 2 - corner])
    if random.random() < 0.5:
        crop_from_image[0] = np.array([0, 0, size[0] - 1]) - crop_from_image[0]

    def warped(image: Image, smoothing: int, fill: int) -> Image:
        return cv2.warpAffine(
            image, crop_from_image, size_px, None, smoothing, borderValue=[fill] * 3
        )

    labels = with_thin_classes(
        warped(sample.labels, cv2.INTER_NEAREST, IGNORED),
        sample.labels,
        sample.thin_ids,
        lambda mask: warped(mask, cv2.INTER_LINEAR, 0),
    )
    return Sample(warped(_relit(sample.picture, random), cv2.INTER_LINEAR, FILL_LEVEL), labels)


def _pixel_of_a_class(labels: Image, class_weights: Floats, random: np.random.Generator) -> Floats:
    """Rare classes are drawn more often."""
    coarse = labels[::_AIM_STEP_PX, ::_AIM_STEP_PX]
    present = np.bincount(coarse.ravel(), minlength=IGNORED)[: len(class_weights)] > 0
    odds = present * class_weights**2
    chosen = random.choice(len(odds), p=odds / odds.sum()) if odds.any() else coarse[0, 0]
    row, column = divmod(random.choice(np.flatnonzero(coarse == chosen)), coarse.shape[1])
    return np.array([column * _AIM_STEP_PX, row * _AIM_STEP_PX], float)


def _relit(picture: Image, random: np.random.Generator) -> Image:
    gamma, gain = 2 ** random.uniform(-0.35, 0.35, 2)
    gains = gain * random.uniform(0.95, 1.05, 3)
    levels = np.linspace(0, 1, 256)[:, None, None] ** gamma * gains * 255
    return cv2.LUT(picture, levels.round().clip(0, 255).astype(np.uint8))
