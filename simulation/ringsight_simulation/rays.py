"""A camera's rays, in small square bundles that can each be culled by one cone."""

from functools import lru_cache

import numpy as np

from ringsight.arrays import Image
from ringsight.errors import LensError
from ringsight.geometry.lens import Lens, normalized, pixel_grid
from ringsight.geometry.mounts import Mount

_SIDE_PX = 8
BUNDLE = _SIDE_PX**2
_NUDGE_PX = 0.01


class Rays:
    """Flat arrays have one entry a ray, bundle after bundle. Directions are in the body frame."""

    def __init__(self, lens: Lens, mount: Mount) -> None:
        if lens.size_px is None:
            raise LensError("the lens states no image size; add image_width and image_height to it")
        width, height = self.size_px = lens.size_px
        rows, columns = -(-height // _SIDE_PX), -(-width // _SIDE_PX)
        grid = pixel_grid((columns * _SIDE_PX, rows * _SIDE_PX))
        pixels = grid.reshape(rows, _SIDE_PX, columns, _SIDE_PX, 2).swapaxes(1, 2)
        pixels = pixels.reshape(-1, BUNDLE, 2)
        rays = lens.unproject(pixels)
        lit = np.isfinite(rays[..., 0]) & (pixels < (width, height)).all(axis=-1)
        if not lit.any():
            raise LensError("the lens sees nothing in its own image; check its centre and field")
        used = lit.any(axis=1)
        pixels, rays, lit = pixels[used], rays[used], lit[used]

        across, down = (lens.unproject(pixels + step) - rays for step in np.eye(2) * _NUDGE_PX)
        solid_angles = np.linalg.norm(np.cross(across, down), axis=-1).ravel() / _NUDGE_PX**2
        usual = np.nanmedian(solid_angles)
        self.solid_angles_sr = np.nan_to_num(solid_angles, nan=usual) * lit.ravel()
        self.pixel_rad = float(np.sqrt(usual))

        rays = np.nan_to_num(rays) @ mount.body_from_camera.T
        axes = normalized((rays * lit[..., None]).sum(axis=1))
        rays = np.where(lit[..., None], rays, axes[:, None])  # spares what follows any NaN
        self.axes = axes.astype(np.float32)  # (bundles, 3)
        self.spreads = np.linalg.norm(rays - axes[:, None], axis=-1).max(axis=1).astype(np.float32)
        self.directions = np.ascontiguousarray(rays.swapaxes(1, 2), np.float32)  # (bundles, 3, 64)
        self.lit = lit.ravel()
        self.pixels = pixels.reshape(-1, 2).astype(np.intp)
        x, y = self.pixels[self.lit].T
        self._order = np.full((height, width), self.lit.size, np.intp)
        self._order[y, x] = np.flatnonzero(lit)

    def to_image(self, values: Image, unlit: int) -> Image:
        """One value a ray, to (height, width)."""
        padded = np.concatenate([values, np.full((1, *values.shape[1:]), unlit, values.dtype)])
        return padded.take(self._order, axis=0)


@lru_cache(maxsize=4)
def rays_of(lens: Lens, mount: Mount) -> Rays:
    return Rays(lens, mount)
