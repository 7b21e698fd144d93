"""Chooses views for a camera, and an input size for models that leave it open."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ringsight.arrays import Size
from ringsight.errors import ConfigError
from ringsight.views.camera import Camera
from ringsight.views.coverage import Coverage
from ringsight.views.layout import Layout, RawView, Rect, View
from ringsight.views.strips import Strips
from ringsight.views.tiles import Tile, Tiles, along_axis, cube_faces

ViewName = Literal["auto", "panorama", "cylinder", "tiles", "raw"]
ViewChoice = ViewName | Sequence[Tile]

MAX_INPUT_SIDE_PX = 8192
_NARROW_RAD = np.radians(55)  # a pinhole picture stretches things too much beyond this
_MOST_STABILIZED_GROWTH = 2.2  # in area
_AREA_IN_TRAINED_AREAS = (1.0, 2.0)  # the least and most that unfolded views get by default


class _Letterbox:
    """The lit part of the image, centred as Ultralytics centres it."""

    def __init__(self, camera: Camera) -> None:
        self.source = Rect(0, 0, *camera.size_px)
        if camera.lens is not None:
            coverage = Coverage(camera)
            low = np.maximum(coverage.pixels.min(axis=0) - coverage.spacing_px, 0)
            high = np.minimum(coverage.pixels.max(axis=0) + coverage.spacing_px + 1, camera.size_px)
            self.source = Rect(
                *low.astype(int).tolist(), *(high.astype(int) - low.astype(int)).tolist()
            )

    def views(self, size_px: Size) -> list[View]:
        source = self.source
        scale = min(size_px[0] / source.width, size_px[1] / source.height)
        width, height = max(1, round(source.width * scale)), max(1, round(source.height * scale))
        rect = Rect((size_px[0] - width) // 2, (size_px[1] - height) // 2, width, height)
        return [RawView(rect, source)]


def _is_narrow(coverage: Coverage) -> bool:
    return bool((coverage.bearings @ coverage.camera.axis).min() > np.cos(_NARROW_RAD))


def _plan_for(coverage: Coverage, choice: ViewChoice) -> Strips | Tiles:
    if not isinstance(choice, str):
        return Tiles(list(choice))
    if choice == "tiles":
        return Tiles(cube_faces(coverage))
    strips = Strips(coverage, "cylinder" if choice == "cylinder" else "panorama")
    if _is_narrow(coverage) and (choice == "auto" or not strips.has_band):
        return Tiles(along_axis(coverage))
    return strips


class Planner:
    def __init__(self, camera: Camera, choice: ViewChoice = "auto", sway_rad: float = 0.0) -> None:
        """With `sway_rad` the views may be stabilized, and hold the field at any tilt up to it."""
        self.camera = camera
        self.is_stabilized = False
        self._plan: _Letterbox | Strips | Tiles
        if choice == "raw" or (camera.lens is None and choice == "auto"):
            self._plan = _Letterbox(camera)
            return
        if camera.lens is None:
            raise ConfigError("only the raw view works without a lens; give a lens file")
        coverage = Coverage(camera)
        self._native_px_per_rad = coverage.native_px_per_rad
        self._plan = _plan_for(coverage, choice)
        self._level_area_sr = float(np.prod(self._plan.extent_rad))  # a stabilizer keeps the scale
        # The user's own tiles must not turn away from what they are aimed at.
        if sway_rad and isinstance(choice, str) and not _is_narrow(coverage):
            swayed = _plan_for(Coverage(camera, sway_rad), choice)
            if np.prod(swayed.extent_rad) <= _MOST_STABILIZED_GROWTH * self._level_area_sr:
                self._plan, self.is_stabilized = swayed, True

    def natural_size(self, trained_px: int, stride: int) -> Size:
        """The raw image as in training; unfolded views as fine as the sensor, within a budget."""
        if isinstance(self._plan, _Letterbox):
            extent = np.array([self._plan.source.width, self._plan.source.height], float)
            sides = np.ceil(np.round(extent * trained_px / extent.max()) / stride)
        else:
            extent = np.array(self._plan.extent_rad)
            least, most = trained_px * np.sqrt(
                np.array(_AREA_IN_TRAINED_AREAS) / self._level_area_sr
            )
            scale = np.clip(self._native_px_per_rad, least, most)
            sides = np.round(extent * scale / stride)
        width, height = (sides.clip(2, MAX_INPUT_SIDE_PX // stride).astype(int) * stride).tolist()
        return width, height

    def layout(self, size_px: Size) -> Layout:
        return Layout(self.camera, size_px, tuple(self._plan.views(size_px)))
