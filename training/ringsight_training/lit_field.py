"""Finds the lit part of a lens in a data set's frames, as flight finds it in the camera's."""

from collections.abc import Sequence
from pathlib import Path

from ringsight.capture.frame import Frame
from ringsight.capture.images import read_image
from ringsight.views.planner import Planner
from ringsight.views.rig import Rig

_FRAMES = 16


def planner_after(rig: Rig, images: Sequence[Path]) -> Planner:
    """Once the rig has seen a spread of the images. Without a lens, one tells all."""
    count = _FRAMES if rig.lens else 1
    for image in images[:: max(1, len(images) // count)]:
        planner = rig.planner_for(Frame((read_image(image),)))
    return planner
