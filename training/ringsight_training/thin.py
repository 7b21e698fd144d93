"""Masks that are resampled without losing what is thinner than a pixel, such as a wire."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ringsight.arrays import Bools, Image

WIRE_NAMES = ("wire", "wires", "cable", "cables", "power line", "powerline", "ultra thin")
_SHORTEST_LINE_PX = 16
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def solid(coverage: Image) -> Bools:
    """Where a resampled mask covers half of a pixel, or of a speck's fullest one. A long line is
    kept wherever it touches a pixel at all, as any threshold would break it."""
    covered = (coverage > cv2.dilate(coverage, _NEIGHBOURS) // 2).view(np.uint8)
    body = cv2.erode((coverage > 127).view(np.uint8), _NEIGHBOURS)
    faint = (coverage > 0) & (cv2.dilate(body, _NEIGHBOURS, iterations=3) == 0)
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(faint.view(np.uint8))
    is_line = stats[:, 2:4].max(axis=1) >= _SHORTEST_LINE_PX
    return np.asarray(covered.view(bool) | (faint & is_line[np.asarray(pieces, np.intp)]))


def with_thin_classes(
    resampled: Image, labels: Image, thin_ids: Sequence[int], resample: Callable[[Image], Image]
) -> Image:
    """Draws the thin classes of `labels` into `resampled`, three pixels wide or more.

    The network answers on a grid of four pixels, and label maps are resampled once more.
    """
    for class_id in thin_ids:
        mask = solid(resample((labels == class_id) * np.uint8(255))).view(np.uint8)
        narrow = mask - cv2.morphologyEx(mask, cv2.MORPH_OPEN, _NEIGHBOURS)
        resampled[cv2.bitwise_or(mask, cv2.dilate(narrow, _NEIGHBOURS)) > 0] = class_id
    return resampled
