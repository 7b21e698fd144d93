"""Masks as polygons that keep holes, separate parts and thin lines.

COCO has no holes, and YOLO has one polygon an object. So rings are joined by paths that go there
and back, and enclose nothing.
"""

from typing import Any

import contourpy
import cv2
import numpy as np

from ringsight.arrays import Floats
from ringsight_training.dataset.things import Patch

# Between a pixel's edge, at 0.5, and its centre. Filling by pixel centres then gives the mask back,
# and so does YOLO's trainer, which fills every pixel that an outline touches.
_LEVEL = 0.7
_MOST_POINTS_COMPARED = 400


def parts_of(patch: Patch) -> list[Floats]:
    """One polygon (N, 2) for each part, with its holes."""
    mask = np.pad(patch.mask, 1).astype(np.float64)
    # Pixels that touch by a corner stay one part, as the middle of their square is raised.
    tracer = contourpy.contour_generator(z=_with_midpoints(mask), fill_type="OuterOffset")
    filled: Any = tracer.filled(_LEVEL, 2)
    corner = np.array([patch.x, patch.y]) - 0.5
    return [
        _joined([_corners(ring[:-1] / 2) for ring in np.split(points, offsets[1:-1])]) + corner
        for points, offsets in zip(*filled, strict=True)
    ]


def polygon_of(parts: list[Floats]) -> Floats:
    return _joined(sorted(parts, key=len, reverse=True))


def _with_midpoints(mask: Floats) -> Floats:
    fine = np.empty((2 * mask.shape[0] - 1, 2 * mask.shape[1] - 1))
    fine[::2, ::2], fine[1::2, ::2] = mask, (mask[:-1] + mask[1:]) / 2
    fine[:, 1::2] = (fine[:, :-1:2] + fine[:, 2::2]) / 2
    fine[1::2, 1::2][(mask[:-1, :-1] * mask[1:, 1:] + mask[1:, :-1] * mask[:-1, 1:]) > 0] = 1
    return fine


def _corners(ring: Floats) -> Floats:
    fewer = cv2.approxPolyDP(ring.astype(np.float32), 0.12, closed=True)[:, 0]
    return fewer.astype(np.float64) if len(fewer) >= 3 else ring


def _joined(rings: list[Floats]) -> Floats:
    polygon = rings[0]
    for ring in rings[1:]:
        steps = [len(points) // _MOST_POINTS_COMPARED + 1 for points in (polygon, ring)]
        gaps = np.square(polygon[:: steps[0], None] - ring[:: steps[1]]).sum(axis=-1)
        here, there = np.multiply(np.unravel_index(gaps.argmin(), gaps.shape), steps)
        polygon = np.vstack([polygon[: here + 1], ring[there:], ring[: there + 1], polygon[here:]])
    return polygon


def yolo_line(class_id: int, points: Floats) -> str:
    """`points` are shares of the image: a polygon, or a box's middle and size."""
    return " ".join([str(class_id), *map("{:.6f}".format, points.ravel().tolist())]) + "\n"
