"""A camera on an aircraft: where it looks, and which of its pixels show the world."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ringsight.arrays import Bools, Floats, Size
from ringsight.geometry.lens import Lens
from ringsight.geometry.mounts import Mount


@dataclass(frozen=True, eq=False)
class Camera:
    size_px: Size
    lens: Lens | None = None  # for frames of `size_px`
    mount: Mount = Mount()  # noqa: RUF009 (immutable)
    lit_rad: tuple[float, float] = (0.0, np.pi)  # angles off axis
    usable: Bools | None = None  # (height, width); False on the airframe
    level_from_body: Floats | None = None  # if set, its bearings are in a stabilizer's level frame

    @cached_property
    def body_from_camera(self) -> Floats:
        mounted = self.mount.body_from_camera
        return mounted if self.level_from_body is None else self.level_from_body @ mounted

    @property
    def axis(self) -> Floats:
        return self.body_from_camera[:, 2]

    def pixels_of(self, bearings: Floats) -> Floats:
        assert self.lens is not None
        return self.lens.project(bearings @ self.body_from_camera)

    def nearest_pixels_of(self, bearings: Floats) -> Floats:
        assert self.lens is not None
        return self.lens.project_nearest(bearings @ self.body_from_camera)

    def bearings_of(self, pixels: Floats) -> Floats:
        assert self.lens is not None
        return self.lens.unproject(pixels) @ self.body_from_camera.T

    def is_usable(self, pixels: Floats) -> Bools:
        """Inside the image and not on the airframe."""
        x, y = pixels[..., 0], pixels[..., 1]
        width, height = self.size_px
        usable = (x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5)
        if self.usable is not None:
            columns, rows = (pixels[usable] + 0.5).astype(int).T
            usable[usable.copy()] = self.usable[rows, columns]
        return usable

    def sees(self, pixels: Floats, bearings: Floats | None) -> Bools:
        seen = self.is_usable(pixels)
        if bearings is not None:
            along_axis = bearings @ self.axis
            nearest, farthest = np.cos(self.lit_rad)
            seen &= (along_axis <= nearest + 1e-9) & (along_axis >= farthest - 1e-9)
        return seen
