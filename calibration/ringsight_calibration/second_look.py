"""Looks for a board in local perspective views, where the lens has taken out its bending."""

from functools import cached_property

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.geometry.lens import Lens, in_image, pixel_grid, rays_at
from ringsight.geometry.lens_models import Pinhole
from ringsight_calibration.board import Board, Corners
from ringsight_calibration.lattice import largest_lattice

_SIDE_PX = 480
_VIEW = Pinhole(focal_px=_SIDE_PX / 2, center_px=((_SIDE_PX - 1) / 2,) * 2)  # 90 degrees wide
_AIMS = ((0, 1), (50, 6), (95, 8))  # degrees off axis, and views around
_LEAST_SEEN_SHARE = 0.2


class SecondLook:
    def __init__(self, lens: Lens, size_px: Size) -> None:
        self._lens, self._size_px = lens, size_px

    @cached_property
    def _views(self) -> list[tuple[Floats, Floats]]:
        """Each view's rotation, and the camera's pixel for each of its own."""
        rays = _VIEW.unproject(pixel_grid((_SIDE_PX, _SIDE_PX)))
        views = []
        for off_axis_deg, count in _AIMS:
            for around in np.arange(count) * 2 * np.pi / count:
                off_axis = np.radians(off_axis_deg) + np.array([np.pi / 2, 0])
                x, z = rays_at(off_axis, np.full(2, around))
                camera_from_view = np.column_stack([x, np.cross(z, x), z])
                pixels = self._lens.project(rays @ camera_from_view.T)
                if in_image(pixels, self._size_px).mean() > _LEAST_SEEN_SHARE:
                    views.append((camera_from_view, np.nan_to_num(pixels, nan=-9).astype("f4")))
        return views

    def find(self, gray: Image, board: Board) -> Corners | None:
        best = None
        for camera_from_view, positions in self._views:
            found = largest_lattice(cv2.remap(gray, positions, None, cv2.INTER_LINEAR))
            if found and len(found) > len(best or ()):
                pixels = self._lens.project(_VIEW.unproject(found.pixels) @ camera_from_view.T)
                best = Corners(found.grid, pixels) if np.isfinite(pixels).all() else best
            if best and board.is_enough(best):
                break
        return best
