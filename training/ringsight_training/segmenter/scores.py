"""Intersection over union, from counts summed over all images."""

import numpy as np

from ringsight.arrays import Floats, Image, Ints
from ringsight_training.segmenter.classes import IGNORED


def confusion(truth: Image, predicted: Image, classes: int) -> Ints:
    """Pixels by true class and predicted class. The last column counts those given no class."""
    counted = truth != IGNORED
    cells = truth[counted].astype(np.intp) * (classes + 1) + np.minimum(predicted[counted], classes)
    return np.bincount(cells, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def iou_by_class(counts: Ints) -> Floats:
    """NaN for a class that is neither there nor predicted."""
    both = counts.diagonal()
    either = counts.sum(axis=1) + counts.sum(axis=0)[:-1] - both
    return np.where(either > 0, both / np.maximum(either, 1), np.nan)


def mean_iou(counts: Ints) -> float:
    return float(np.nanmean(iou_by_class(counts))) if counts.any() else 0.0


def pixel_accuracy(counts: Ints) -> float:
    return float(counts.trace() / counts.sum()) if counts.any() else 1.0
