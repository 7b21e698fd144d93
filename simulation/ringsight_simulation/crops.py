"""The detector's training images: squares from the views of flight, with YOLO polygons."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Image
from ringsight.capture.frame import Frame
from ringsight.runtime.cpu_sampler import CpuSampler
from ringsight.views.layout import Layout, UnfoldedView
from ringsight.views.table import UNSEEN, build_table
from ringsight_simulation.classes import MOVERS
from ringsight_simulation.flights import Pose
from ringsight_simulation.rendering import Shot
from ringsight_training.dataset.annotations import Patch
from ringsight_training.dataset.polygons import join_polygons, trace_polygons, yolo_line

CROP_PX = 256
_AIMED_CROPS = 5  # and one more at random, for the empty sky and field
_FEWEST_PIXELS = 12


class Cropper:
    def __init__(self, layout: Layout, tilt: Pose | None = None) -> None:
        """With a `tilt` the views undo that roll and pitch, as a stabilizer would."""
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
                yolo_line(movers[one], join_polygons(trace_polygons(patch)) / size[::-1])
                for one in present[areas >= _FEWEST_PIXELS].tolist()
                if one in movers and (patch := Patch.around(ids[window] == one))
            ]
            yield views[window], "".join(lines)
