"""The detector's training images: squares from the views of flight, with YOLO polygons."""

from collections.abc import Iterator
from dataclasses import replace

import contourpy
import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Bools, Floats, Image
from ringsight.capture.frame import Frame
from ringsight.compute.cpu_sampler import CpuSampler
from ringsight.views.layout import Layout, UnfoldedView
from ringsight.views.table import UNSEEN, build_table
from ringsight_simulation.classes import MOVERS
from ringsight_simulation.flights import Pose
from ringsight_simulation.rendering import Shot

CROP_PX = 256
_AIMED_CROPS = 5  # and one more at random, for the empty sky and field
_FEWEST_PIXELS = 12
# YOLO's trainer fills every pixel that an outline touches, so it runs inside the edge.
_OUTLINE_LEVEL = 0.7


class Cropper:
    def __init__(self, layout: Layout, tilt: Pose | None = None) -> None:
        """With a `tilt` the views undo that roll and pitch, as a gimbal would."""
        if tilt:
            body_from_level = replace(tilt, yaw_deg=0).ned_from_body.T
            views = [
                replace(view, body_from_view=body_from_level @ view.body_from_view)
                for view in layout.views
                if isinstance(view, UnfoldedView)
            ]
            layout = replace(layout, views=tuple(views))
        table = build_table(layout)
        self._sampler = CpuSampler(table)
        self._positions = np.where((table.levels == UNSEEN)[..., None], -1, table.positions)

    def crops(self, shot: Shot, random: Generator) -> Iterator[tuple[Image, str]]:
        """Each with the text of its label file."""
        views = self._sampler.unfold(Frame((shot.picture,)))
        ids = cv2.remap(shot.truth.instance_ids, self._positions, None, cv2.INTER_NEAREST)
        movers = {
            one.id: MOVERS.index(one.label) for one in shot.truth.objects if one.label in MOVERS
        }
        size = np.minimum(ids.shape, CROP_PX)
        spare = ids.shape - size
        corners = [random.uniform(0, spare)]
        for aim in random.permutation(list(movers))[:_AIMED_CROPS]:
            if len(pixels := np.argwhere(ids == aim)):
                corners.append(random.choice(pixels) - size * random.uniform(0.1, 0.9, 2))
        for top, left in np.clip(corners, 0, spare).astype(int):
            window = slice(top, top + size[0]), slice(left, left + size[1])
            present, areas = np.unique(ids[window], return_counts=True)
            lines = [
                _label_line(movers[one], polygon_of(ids[window] == one) / size[::-1])
                for one in present[areas >= _FEWEST_PIXELS].tolist()
                if one in movers
            ]
            yield views[window], "".join(lines)


def polygon_of(mask: Bools) -> Floats:
    """(N, 2), from the image's corner. Its rings are joined by paths that enclose nothing."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    padded = np.pad(mask[top : top + height, left : left + width], 1)
    tracer = contourpy.contour_generator(z=padded, line_type="Separate")
    rings = sorted(map(np.asarray, tracer.lines(_OUTLINE_LEVEL)), key=len, reverse=True)
    polygon = rings[0]
    for ring in rings[1:]:
        gaps = np.linalg.norm(polygon[:, None] - ring, axis=-1)
        here, there = np.unravel_index(gaps.argmin(), gaps.shape)
        polygon = np.vstack([polygon[: here + 1], ring[there:], ring[: there + 1], polygon[here:]])
    return np.asarray(polygon + np.array([left, top]) - 0.5)


def _label_line(class_id: int, polygon: Floats) -> str:
    return " ".join([str(class_id), *(f"{value:.4f}" for value in polygon.ravel().tolist())]) + "\n"
