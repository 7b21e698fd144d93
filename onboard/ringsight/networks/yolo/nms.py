"""Non-maximum suppression of upright and of oriented boxes, within each class."""

import cv2
import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.networks.detector import CLASS, EXTRAS, SCORE

_BOXES_AT_ONCE = 256  # bounds the memory of the table of pairs
_EPSILON = 1e-7


def non_max_suppression(rows: Floats, iou_threshold: float) -> Ints:
    """Returns the candidates that no better, kept one overlaps too much, the best first."""
    xywh = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]).astype(np.float64)
    scores, class_ids = rows[:, SCORE], rows[:, CLASS].astype(np.int32)
    kept = cv2.dnn.NMSBoxesBatched(xywh, scores, class_ids, 0.0, iou_threshold)  # type: ignore[arg-type]
    return np.asarray(kept, np.intp)


def oriented_non_max_suppression(rows: Floats, iou_threshold: float) -> Ints:
    """Returns the candidates that no better one, kept or not, overlaps too much, the best first.

    This is Fast NMS on ProbIoU, which oriented models are trained and validated with.
    """
    order = np.argsort(-rows[:, SCORE], kind="stable")
    rows = rows[order].astype(np.float64)
    centers, shapes = (rows[:, :2] + rows[:, 2:4]) / 2, rows[:, EXTRAS]
    covariances, diagonals = _covariances(shapes), np.hypot(shapes[:, 0], shapes[:, 1])
    is_kept = np.ones(len(rows), bool)
    for start in range(0, len(rows), _BOXES_AT_ONCE):
        here, so_far = slice(start, start + _BOXES_AT_ONCE), slice(start + _BOXES_AT_ONCE)
        are_near = rows[here, None, CLASS] == rows[so_far, CLASS]
        reach = diagonals[here, None] + diagonals[so_far]
        for axis in centers.T:
            are_near &= np.abs(axis[here, None] - axis[so_far]) < reach
        worse, better = np.nonzero(np.tril(are_near, start - 1))
        worse += start
        ious = _probiou(centers[worse] - centers[better], covariances[worse], covariances[better])
        is_kept[worse[ious > iou_threshold]] = False
    return order[is_kept]


def _covariances(shapes: Floats) -> Floats:
    """Returns xx, yy and xy of the Gaussian that spreads as each box does."""
    along, across = (shapes[:, :2] ** 2 / 12).T
    cos, sin = np.cos(shapes[:, 2]), np.sin(shapes[:, 2])
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.column_stack([xx, yy, (along - across) * cos * sin])


def _probiou(offsets: Floats, first: Floats, second: Floats) -> Floats:
    """Returns 1 minus the Hellinger distance of pairs of Gaussians."""
    mean = (first + second) / 2
    own, other, both = (
        np.maximum(one[:, 0] * one[:, 1] - one[:, 2] ** 2, _EPSILON)
        for one in (first, second, mean)
    )
    (x, y), (xx, yy, xy) = offsets.T, mean.T
    mahalanobis = (yy * x**2 - 2 * xy * x * y + xx * y**2) / both
    bhattacharyya = mahalanobis / 8 + np.log(both / np.sqrt(own * other)) / 2
    return np.asarray(1 - np.sqrt(1 - np.exp(-bhattacharyya.clip(0))))
