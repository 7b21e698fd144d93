"""Converts masks to polygons that keep holes, separate parts and thin lines.

COCO's polygons have no holes, and YOLO has one polygon for each object. So rings are joined by
paths that run there and back, and enclose no area.
"""

from typing import Any

import contourpy
import cv2
import numpy as np
from faster_coco_eval.core import mask as rle

from ringsight.arrays import Floats, Size
from ringsight_training.dataset.annotations import Patch

# Between a pixel's edge, at 0.5, and its centre. Filling by pixel centres then gives the mask back,
# and so does YOLO's trainer, which fills every pixel that an outline touches.
_LEVEL = 0.7
_MAX_POINTS_COMPARED = 400


def trace_polygons(patch: Patch) -> list[Floats]:
    """Returns one (N, 2) polygon for each connected part of the mask, including its holes."""
    mask = np.pad(patch.mask, 1).astype(np.float64)
    # Pixels that touch by a corner stay one part, as the middle of their square is raised.
    tracer = contourpy.contour_generator(z=_with_midpoints(mask), fill_type="OuterOffset")
    filled: Any = tracer.filled(_LEVEL, 2)
    corner = np.array([patch.x, patch.y]) - 0.5
    return [
        _join_rings([_simplify(ring[:-1] / 2) for ring in np.split(points, offsets[1:-1])]) + corner
        for points, offsets in zip(*filled, strict=True)
    ]


def join_polygons(parts: list[Floats]) -> Floats:
    """Joins the parts of an object into the single polygon that YOLO needs."""
    return _join_rings(sorted(parts, key=len, reverse=True))


def _with_midpoints(mask: Floats) -> Floats:
    fine = np.empty((2 * mask.shape[0] - 1, 2 * mask.shape[1] - 1))
    fine[::2, ::2], fine[1::2, ::2] = mask, (mask[:-1] + mask[1:]) / 2
    fine[:, 1::2] = (fine[:, :-1:2] + fine[:, 2::2]) / 2
    fine[1::2, 1::2][(mask[:-1, :-1] * mask[1:, 1:] + mask[1:, :-1] * mask[:-1, 1:]) > 0] = 1
    return fine


def _simplify(ring: Floats) -> Floats:
    fewer = cv2.approxPolyDP(ring.astype(np.float32), 0.12, closed=True)[:, 0]
    return fewer.astype(np.float64) if len(fewer) >= 3 else ring


def _join_rings(rings: list[Floats]) -> Floats:
    polygon = rings[0]
    for ring in rings[1:]:
        steps = [len(points) // _MAX_POINTS_COMPARED + 1 for points in (polygon, ring)]
        gaps = np.square(polygon[:: steps[0], None] - ring[:: steps[1]]).sum(axis=-1)
        here, there = np.multiply(np.unravel_index(gaps.argmin(), gaps.shape), steps)
        polygon = np.vstack([polygon[: here + 1], ring[there:], ring[: there + 1], polygon[here:]])
    return polygon


def yolo_line(class_id: int, points: Floats) -> str:
    """Formats a label from normalised points: a polygon, or a box's centre and size."""
    return " ".join([str(class_id), *map("{:.6f}".format, points.ravel().tolist())]) + "\n"


def encode_rle(patch: Patch, size_px: Size) -> dict[str, Any]:
    """Encodes a patch as COCO's run lengths, without building a mask of the whole image."""
    width, height = size_px
    columns, rows = np.nonzero(np.diff(patch.mask.T, prepend=False, append=False))
    places, counts = np.unique((columns + patch.x) * height + rows + patch.y, return_counts=True)
    # A run that reaches the bottom may go on at the top of the next column.
    changes = places[(counts == 1) & (places < width * height)]
    lengths = np.diff(changes, prepend=0, append=width * height).tolist()
    encoded = rle.frPyObjects({"size": [height, width], "counts": lengths}, height, width)
    return {"size": [height, width], "counts": encoded["counts"].decode()}
