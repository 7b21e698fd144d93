"""Chooses a segmenter's views and input. Training and flight both ask here, so they see alike."""

import math
from dataclasses import dataclass
from typing import Literal

from ringsight.arrays import Size
from ringsight.errors import ConfigError
from ringsight.views.band import Band
from ringsight.views.camera import Camera
from ringsight.views.coverage import Coverage
from ringsight.views.layout import Layout, RawView, Rect
from ringsight.views.planner import MAX_INPUT_SIDE_PX, Planner, ViewChoice

STRIDE = 32
# What a network was trained on: plain images, ready-made panoramas, or the views of a lens.
TrainingDomain = Literal["images", "panoramas", "views"]
_LARGEST_SIDE_PX = 1024  # of the square whose area other views than the strip get by default


@dataclass(frozen=True, slots=True)
class SegmenterInput:
    """All that an engine is made for: cameras with equal inputs can share one."""

    size_px: Size
    wraps: bool = False


def in_strides(size_px: Size) -> Size:
    """The smallest input that holds a picture."""
    width, height = (
        min(max(2, math.ceil(side / STRIDE)) * STRIDE, MAX_INPUT_SIDE_PX) for side in size_px
    )
    return width, height


class LabelPlanner:
    def __init__(
        self, camera: Camera, choice: ViewChoice = "auto", domain: TrainingDomain = "images"
    ) -> None:
        self._camera, self._diet = camera, domain
        self._others = Planner(camera, choice)
        self._is_raw = camera.lens is None or choice == "raw"
        self._band = None if self._is_raw else Band(Coverage(camera))
        self.is_panorama = camera.lens is None and domain == "panoramas"
        if self._band and choice in ("auto", "panorama"):
            self.is_panorama = self._band.is_ring or (choice == "panorama" and self._band.is_closed)

    def natural_size(self, trained_px: Size) -> Size:
        """Things should look as large as they did in training."""
        if self._is_raw:
            width, height = self._camera.size_px
            scale = max(trained_px) / max(width, height)
            scale = scale if self.is_panorama else min(scale, 1)
            return in_strides((round(width * scale), round(height * scale)))
        if self._diet == "views" or (self._diet == "panoramas" and self.is_panorama):
            return in_strides(trained_px)
        if self._band and self.is_panorama:
            return self._band.natural_size(STRIDE)
        side_px = min(math.isqrt(math.prod(trained_px)), _LARGEST_SIDE_PX)
        return self._others.natural_size(side_px, STRIDE)

    def layout(self, wanted: SegmenterInput) -> Layout:
        """An input that wraps gets one full turn, whatever the camera sees of it."""
        camera, size_px, wraps = self._camera, wanted.size_px, wanted.wraps
        whole = Rect(0, 0, *camera.size_px)
        if self._band and (wraps or self.is_panorama):
            return Layout(camera, size_px, (self._band.view(size_px, wraps),), wraps)
        if self.is_panorama:
            return Layout(camera, size_px, (RawView(Rect(0, 0, *size_px), whole),), wraps)
        if wraps:
            raise ConfigError(
                "this engine is built for panoramas; give a lens that sees all round, or give the "
                "model's ONNX file"
            )
        spare_x, spare_y = size_px[0] - whole.width, size_px[1] - whole.height
        if self._is_raw and min(spare_x, spare_y) >= 0 and size_px == in_strides(camera.size_px):
            unscaled = Rect(spare_x // 2, spare_y // 2, whole.width, whole.height)
            return Layout(camera, size_px, (RawView(unscaled, whole),))  # resampling would blur
        return self._others.layout(size_px)
