"""Perspective tiles, all at one scale."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats, Size
from ringsight.errors import ConfigError
from ringsight.geometry.lens_models import Pinhole
from ringsight.geometry.mounts import Mount, elevation_rad, looking_at
from ringsight.geometry.packing import pack_rectangles
from ringsight.views.camera import FieldOfView
from ringsight.views.layout import Rect, UnfoldedView, View
from ringsight.views.strips import CELL_PX, GUTTER_PX, whole_cells

_OVERLAP_RAD = np.radians(14)
_POLE_FROM_DEG = 50  # up to here the side faces reach further, and the pole needs none


@dataclass(frozen=True, eq=False)
class Tile:
    """Where one perspective view looks, and how much it holds."""

    body_from_view: Floats
    corner: Floats  # top left, on the plane at distance 1
    extent: Floats

    @classmethod
    def aimed(cls, mount: Mount, fov_deg: tuple[float, float]) -> "Tile":
        half = np.tan(np.radians(fov_deg) / 2)
        return cls(mount.body_from_camera, -half, 2 * half)


def _tile_around(bearings: Floats, mount: Mount, margin_rad: float) -> Tile:
    rays = bearings @ mount.body_from_camera
    plane = rays[:, :2] / rays[:, 2:]
    margin = margin_rad * (1 + np.abs(plane).max(axis=0) ** 2)
    corner = plane.min(axis=0) - margin
    return Tile(mount.body_from_camera, corner, plane.max(axis=0) + margin - corner)


def along_axis(field: FieldOfView) -> list[Tile]:
    """Returns one upright tile that holds all that a narrow lens sees."""
    return [_tile_around(field.bearings, looking_at(field.camera.axis), field.margin_rad)]


def cube_faces(field: FieldOfView) -> list[Tile]:
    """Returns the cube faces that the camera sees some of, each trimmed to that part."""
    yaw = looking_at(field.camera.axis).yaw_deg
    mounts = [Mount(yaw + turn) for turn in (-90, 0, 90, 180)]
    elevations = np.degrees(elevation_rad(field.bearings))
    mounts += [Mount(yaw, 90 * up) for up in (-1, 1) if (up * elevations).max() > _POLE_FROM_DEG]
    axes = np.array([mount.body_from_camera[:, 2] for mount in mounts])
    nearest = (field.bearings @ axes.T).argmax(axis=1)
    margin_rad = field.margin_rad + _OVERLAP_RAD / 2
    return [
        _tile_around(field.bearings[nearest == face], mounts[face], margin_rad)
        for face in np.unique(nearest)
    ]


class Tiles:
    """Packs tiles into an input at the largest scale that fits."""

    def __init__(self, tiles: list[Tile]) -> None:
        self._tiles = sorted(tiles, key=lambda tile: -round(tile.extent[1], 2))

    @property
    def extent_rad(self) -> tuple[float, float]:
        """The width and height of a tight packing, the squarer the better."""
        extents = [np.ceil(tile.extent * 1000).astype(int).tolist() for tile in self._tiles]
        widths = np.cumsum([width for width, _ in extents]).tolist()
        widths = [max(width, *(w for w, _ in extents)) for width in widths]
        packings = [(width, pack_rectangles(extents, width, 0)[1]) for width in widths]
        width, height = min(packings, key=lambda size: max(size) ** 1.2 * min(size))
        return width / 1000, height / 1000

    def _pack(self, size_px: Size, focal_px: float) -> list[Rect] | None:
        sizes = [[whole_cells(n * focal_px + CELL_PX) for n in t.extent] for t in self._tiles]
        corners, height = pack_rectangles(sizes, size_px[0], GUTTER_PX)
        if height > size_px[1] or max(width for width, _ in sizes) > size_px[0]:
            return None
        return [Rect(*corner, *size) for corner, size in zip(corners, sizes, strict=True)]

    def views(self, size_px: Size) -> list[View]:
        focal_px, too_large = 0.0, max(size_px) / min(t.extent.min() for t in self._tiles)
        for _ in range(32):
            trial = (focal_px + too_large) / 2
            focal_px, too_large = (
                (trial, too_large) if self._pack(size_px, trial) else (focal_px, trial)
            )
        rects = self._pack(size_px, focal_px)
        if not rects or not focal_px:
            raise ConfigError(f"{len(self._tiles)} tiles do not fit; use a larger input size")
        views: list[View] = []
        for tile, rect in zip(self._tiles, rects, strict=True):
            x, y = np.array(rect.middle) - (tile.corner + tile.extent / 2) * focal_px
            lens = Pinhole(center_px=(x, y), focal_px=focal_px)
            views.append(UnfoldedView("perspective", rect, lens, tile.body_from_view))
        return views
