"""Masks that are resampled without losing what is thinner than a pixel, such as a wire."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ringsight.arrays import Bools, Floats, Image

WIRE_NAMES = ("wire", "wires", "cable", "cables", "power line", "powerline", "ultra thin")
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def solid(coverage: Image | Floats) -> Bools:
    """Where a resampled mask covers at least half as much of a pixel as of its neighbours.

    For a wide shape that is the usual half; of a faint line it keeps the unbroken ridge.
    """
    return np.asarray((coverage > 0) & (coverage >= cv2.dilate(coverage, _NEIGHBOURS) / 2))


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
