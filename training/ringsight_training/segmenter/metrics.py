"""A segmenter's metrics: IoU, and F1 within a distance, from counts summed over all images."""

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Ints
from ringsight_training.dataset.class_lists import IGNORED


def confusion(truth: Image, predicted: Image, classes: int) -> Ints:
    """Counts pixels by true and predicted class. The last column counts those given no class."""
    counted = truth != IGNORED
    cells = truth[counted].astype(np.intp) * (classes + 1) + np.minimum(predicted[counted], classes)
    return np.bincount(cells, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def iou_by_class(counts: Ints) -> Floats:
    """Computes each class's IoU, which is NaN if it is neither present nor predicted."""
    both = counts.diagonal()
    either = counts.sum(axis=1) + counts.sum(axis=0)[:-1] - both
    return np.where(either > 0, both / np.maximum(either, 1), np.nan)


def mean_iou(counts: Ints) -> float:
    return float(np.nanmean(iou_by_class(counts))) if counts.any() else 0.0


def pixel_accuracy(counts: Ints) -> float:
    return float(counts.trace() / counts.sum()) if counts.any() else 1.0


def counts_within_tolerance(
    truth: Image, predicted: Image, classes: int, tolerance_px: float
) -> Ints:
    """Counts, by class, the true and the predicted pixels: (near the other kind, all)."""
    counts, counted = np.zeros((classes, 2, 2), np.int64), truth != IGNORED
    for class_id in range(classes):
        masks = truth == class_id, predicted == class_id
        for side, (own, other) in enumerate([masks, masks[::-1]]):
            if (own := own & counted).any():
                distances = cv2.distanceTransform(
                    (~other).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
                )
                near = np.sum(distances[own] <= tolerance_px) if other.any() else 0
                counts[class_id, side] = near, own.sum()
    return counts


def f1_by_class(counts: Ints) -> Floats:
    """Computes each class's F1, which is NaN if it is neither present nor predicted."""
    recall, precision = (counts[..., 0] / np.maximum(counts[..., 1], 1)).T
    f1 = 2 * recall * precision / np.maximum(recall + precision, 1e-9)
    return np.where(counts.any(axis=(1, 2)), f1, np.nan)
