"""Shows an ordinary photo to a wide lens, as if it were the scene."""

import logging
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Floats, Image, Size
from ringsight.errors import LensError
from ringsight.geometry.lens import Lens, off_axis, pixel_grid, rays_at
from ringsight.geometry.lens_models import Equidistant, Scaramuzza
from ringsight.geometry.mounts import looking_at
from ringsight.views.camera import Camera
from ringsight.views.table import UNSEEN, SamplingTable, mip_level

_log = logging.getLogger("ringsight.training")
_MOST_FISHEYE_DEG = 105
_MOST_TILT_DEG, _MOST_CROPPED = 15, 0.2
_AIMS_IN_A_RING = 4
_FAR = 1e6
_SHARPNESS = 0.75  # a sensor's frame is as sharp as its pixels; every source pixel is still read


def paper_lens(size_px: int) -> Lens:
    """Equidistant, with 180 degrees across the inscribed circle."""
    middle = (size_px - 1) / 2
    return Equidistant(
        center_px=(middle, middle),
        focal_px=size_px / np.pi,
        size_px=(size_px, size_px),
        field_deg=(0, 90),
    )


def with_lit_field(lens: Lens, field_deg: tuple[float, float] | None, name: str) -> Lens:
    """In flight the frames tell which part of a lens is lit. Here there are none."""
    if not lens.size_px:
        raise LensError(f"{name} states no image size; add image_width and image_height")
    if field_deg := field_deg or lens.field_deg:
        return replace(lens, field_deg=field_deg)
    (x, y), (width, height) = lens.center_px, lens.size_px
    edges = off_axis(lens.unproject([[0, y], [width - 1, y], [x, 0], [x, height - 1]]))
    edges_deg = np.degrees(np.nan_to_num(edges, nan=lens.field_rad[1]))
    if isinstance(lens, Scaramuzza) or edges_deg.min() > _MOST_FISHEYE_DEG:
        raise LensError(
            f"{name} does not say which angles are lit, and may be a ring's; give --field-deg, "
            "which ringsight lens FILE --image FRAME tells"
        )
    _log.info("taking the lens as lit from 0 to %.0f degrees; see --field-deg", edges_deg.max())
    return replace(lens, field_deg=(0, float(edges_deg.max())))


@dataclass(frozen=True)
class Variant:
    """What is done to the photo first. The lens looks at the middle of its crop."""

    flipped: bool = False
    turn_deg: float = 0.0
    kept: float = 1.0  # of each side
    corner: tuple[float, float] = (0.0, 0.0)  # of the crop, as shares of the photo

    @classmethod
    def drawn(cls, random: Generator) -> "Variant":
        kept = float(np.sqrt(1 - random.uniform(0, _MOST_CROPPED)))
        turn_deg = random.choice([0, 0, -90, 90]) + random.uniform(-_MOST_TILT_DEG, _MOST_TILT_DEG)
        x, y = random.uniform(0, 1 - kept, 2).tolist()
        return cls(random.random() < 0.5, turn_deg, kept, (x, y))


class Projector:
    """Along the axis, which is the paper's r = f tan(theta). A ring is shown the photo upright."""

    def __init__(self, camera: Camera) -> None:
        assert camera.lens is not None
        self.camera = camera
        low, high = np.clip(camera.lit_rad, *camera.lens.field_rad)
        self._body_from_photos = [camera.body_from_camera]
        if low > np.radians(10):
            around = np.linspace(0, 2 * np.pi, _AIMS_IN_A_RING, endpoint=False) - np.pi / 2
            aims = (
                rays_at(np.full(len(around), (low + high) / 2), around) @ camera.body_from_camera.T
            )
            self._body_from_photos = [looking_at(aim).body_from_camera for aim in aims]
        self._plane = lru_cache(4 * _AIMS_IN_A_RING)(self._plane_for)

    def _plane_for(self, aim: int, focal_px: float) -> tuple[Floats, Image]:
        """Each pixel's place in the photo, from its middle, and the halvings that suit it."""
        pixels = pixel_grid((self.camera.size_px[0] + 1, self.camera.size_px[1] + 1))
        bearings = self.camera.bearings_of(pixels)
        rays = bearings @ self._body_from_photos[aim]
        ahead = self.camera.sees(pixels, bearings) & (rays[..., 2] > 1e-3)
        plane = focal_px * rays[..., :2] / np.where(ahead, rays[..., 2], np.nan)[..., None]
        places = np.nan_to_num(plane[:-1, :-1], nan=_FAR).astype(np.float32)
        return places, mip_level(plane * _SHARPNESS).astype(np.uint8)

    def table(self, photo_px: Size, focal_px: float, variant: Variant, aim: int) -> SamplingTable:
        plane, levels = self._plane(aim % len(self._body_from_photos), focal_px)
        low = np.multiply(variant.corner, photo_px) - 0.5
        high = low + np.multiply(variant.kept, photo_px)
        photo_from_plane = cv2.getRotationMatrix2D((0, 0), variant.turn_deg, 1)
        photo_from_plane[:, 0] *= -1 if variant.flipped else 1
        photo_from_plane[:, 2] = (low + high) / 2
        positions: Image = cv2.transform(plane, photo_from_plane)
        inside: Image = cv2.inRange(positions, low, high)
        deepest = max(0, min(photo_px).bit_length() - 2)
        return SamplingTable(photo_px, positions, np.minimum(levels, deepest) | (~inside & UNSEEN))
