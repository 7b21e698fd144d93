"""Finds the lit part of a lens in a data set's frames, as flight finds it in the camera's."""

from collections.abc import Sequence
from pathlib import Path

from ringsight.capture.footage import read_image
from ringsight.capture.frame import Frame
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.planner import Planner

_FRAMES = 16


def planner_after(setup: CameraSetup, images: Sequence[Path]) -> Planner:
    """Once the setup has seen a spread of the images. Without a lens, one tells all."""
    count = _FRAMES if setup.lens else 1
    for image in images[:: max(1, len(images) // count)]:
        planner = setup.planner_for(Frame((read_image(image),)))
    return planner
