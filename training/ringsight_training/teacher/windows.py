"""The windows through which SAM and the detector see a frame: crops, or perspective views."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.geometry.lens import rays_at
from ringsight.geometry.lens_models import Pinhole
from ringsight.geometry.mounts import looking_at
from ringsight.runtime.cpu_sampler import CpuSampler
from ringsight.views.camera import Camera, FieldOfView
from ringsight.views.layout import Layout, Rect, UnfoldedView
from ringsight.views.table import build_table

TEACHER_PX = 1024
_WIDE_FOV_RAD = np.radians(110)
_OVERLAP = 0.25
_EDGE_PX = 3


class Window:
    """A crop of the frame. "Pixels" count from the frame's corner, "points" from the window's."""

    def __init__(self, rect: Rect, camera: Camera, *, is_tile: bool) -> None:
        self._rect, self.is_tile, self.camera = rect, is_tile, camera
        self.size_px = np.array([rect.width, rect.height])
        self._corner: Floats = np.array([rect.x, rect.y], float)

    def extract(self, image: Image) -> Image:
        return image[self._rect.slices]

    def points_of(self, pixels: Floats) -> Floats:
        return pixels - self._corner

    def pixels_of(self, points: Floats) -> Floats:
        return points + self._corner

    def cuts(self, box: Floats) -> bool:
        """Whether a (2, 2) box touches an edge of the window beyond which the frame continues."""
        beyond = box + np.array([[-2 * _EDGE_PX], [2 * _EDGE_PX]])
        touches = np.array([box[0] < _EDGE_PX, box[1] > self.size_px - _EDGE_PX])
        middles = np.tile(box.mean(axis=0), (2, 2, 1))
        middles[:, 0, 0], middles[:, 1, 1] = beyond.T
        return bool(self.camera.is_usable(self.pixels_of(middles[touches]) - 0.5).any())


class PerspectiveWindow(Window):
    """An upright pinhole view of a wide lens's frame."""

    def __init__(
        self, camera: Camera, bearing: Floats, fov_rad: float, side_px: int, *, is_tile: bool
    ) -> None:
        super().__init__(Rect(0, 0, side_px, side_px), camera, is_tile=is_tile)
        lens = Pinhole(center_px=self._rect.middle, focal_px=side_px / 2 / math.tan(fov_rad / 2))
        upright = looking_at(bearing).body_from_camera
        self._view = UnfoldedView("perspective", self._rect, lens, upright)

    @cached_property
    def _sampler(self) -> CpuSampler:
        size_px = self._rect.width, self._rect.height
        return CpuSampler(build_table(Layout(self.camera, size_px, (self._view,))))

    def extract(self, image: Image) -> Image:
        return self._sampler.unfold(Frame((image,)))

    def points_of(self, pixels: Floats) -> Floats:
        return self._view.points_showing(self.camera.bearings_of(pixels - 0.5))[0] + 0.5

    def pixels_of(self, points: Floats) -> Floats:
        return self.camera.pixels_of(self._view.bearings_at(points - 0.5)) + 0.5


def whole_frame(camera: Camera) -> Window:
    return Window(Rect(0, 0, *camera.size_px), camera, is_tile=False)


def windows_for(camera: Camera, tile_px: int) -> list[Window]:
    """Returns wide windows for large objects, then tiles at the sensor's scale for small ones."""
    if camera.lens is None:
        return [whole_frame(camera), *_tiles(camera, tile_px)]
    field = FieldOfView(camera)
    wide_px = round(2 * math.tan(_WIDE_FOV_RAD / 2) * field.native_px_per_rad)
    windows: list[Window] = [
        PerspectiveWindow(camera, bearing, _WIDE_FOV_RAD, min(wide_px, TEACHER_PX), is_tile=False)
        for bearing in _view_directions(field, _WIDE_FOV_RAD / 2)
    ]
    if wide_px > TEACHER_PX + tile_px / 4:
        fov_rad = 2 * math.atan(tile_px / 2 / field.native_px_per_rad)
        windows += [
            PerspectiveWindow(camera, bearing, fov_rad, tile_px, is_tile=True)
            for bearing in _view_directions(field, fov_rad * 2 / 3)
        ]
    return windows


def _tiles(camera: Camera, tile_px: int) -> list[Window]:
    if max(camera.size_px) <= (1 + _OVERLAP) * tile_px:
        return []
    width, height = (min(side, tile_px) for side in camera.size_px)
    starts = [
        np.linspace(0, spare, math.ceil(spare / tile_px / (1 - _OVERLAP)) + 1).astype(int).tolist()
        for spare in (camera.size_px[0] - width, camera.size_px[1] - height)
    ]
    return [Window(Rect(x, y, width, height), camera, is_tile=True) for x, y in product(*starts)]


def _view_directions(field: FieldOfView, step_rad: float) -> Iterator[Floats]:
    """Yields directions on rings around the optical axis, skipping those that show nothing new."""
    rings = []
    for off_axis in np.arange(0, np.pi, step_rad):
        count = max(1, math.ceil(np.pi * math.sin(off_axis) / step_rad) * 2)
        rings.append(rays_at(np.full(count, off_axis), np.arange(count) * 2 * np.pi / count))
    directions = np.concatenate(rings) @ field.camera.body_from_camera.T
    nearness = field.bearings @ directions.T
    nearest, covered = nearness.argmax(axis=1), np.zeros(len(nearness), bool)
    for index in np.unique(nearest):
        if not covered[nearest == index].all():
            covered |= nearness[:, index] > math.cos(0.8 * step_rad)
            yield directions[index]
