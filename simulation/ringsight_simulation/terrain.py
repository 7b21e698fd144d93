"""The flat ground: a field inside a running track, in the middle block of a grid of roads."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ringsight.arrays import Floats, Image
from ringsight_simulation.scene import Triple
from ringsight_simulation.shading import fract, random_color, smooth_noise
from ringsight_simulation.truth import FIELD, GROUND, ROAD, TRACK

LANE_M = 1.2
HALF_ROAD_M = 3.5
PAVEMENT_M = 2.0
_PAVED = ROAD + 1  # a colour of its own, in the class "ground"
_CLASS_OF_SURFACE = np.array([0, GROUND, FIELD, TRACK, ROAD, GROUND], np.uint8)
_ROUGHNESS = np.array([0, 1.3, 1.0, 0.45, 0.6, 0.5], np.float32)
_PAINT = np.float32(0.92)


@dataclass(frozen=True, kw_only=True)
class Terrain:
    """The track's straights run north, and its middle is the origin."""

    half_straight_m: float
    field_radius_m: float
    lanes: int
    verge_m: float  # from the track to the pavement
    colors: tuple[Triple, ...]  # earth, field, track, road, pavement
    roughness: float
    texture_offset_m: float

    @classmethod
    def random(cls, random: Generator) -> "Terrain":
        track_hue = (-0.02, 0.04) if random.random() < 0.75 else (0.56, 0.62)
        return cls(
            half_straight_m=random.uniform(5, 10),
            field_radius_m=random.uniform(6, 9),
            lanes=int(random.integers(3, 6)),
            verge_m=random.uniform(3, 4.5),
            colors=(
                random_color(random, (0.09, 0.19), (0.3, 0.55), (0.45, 0.65)),
                random_color(random, (0.24, 0.36), (0.5, 0.75), (0.42, 0.62)),
                random_color(random, track_hue, (0.5, 0.72), (0.58, 0.78)),
                random_color(random, (0.55, 0.68), (0.0, 0.12), (0.27, 0.42)),
                random_color(random, (0.06, 0.14), (0.03, 0.16), (0.6, 0.75)),
            ),
            roughness=random.uniform(0.03, 0.07),
            texture_offset_m=random.uniform(0, 200),
        )

    @property
    def track_radius_m(self) -> float:
        return self.field_radius_m + self.lanes * LANE_M

    @property
    def half_block_m(self) -> tuple[float, float]:
        """The distances north and east to the middle of the roads."""
        east = self.track_radius_m + self.verge_m + PAVEMENT_M + HALF_ROAD_M
        return east + self.half_straight_m, east

    def surface(self, north: Floats, east: Floats, blur_m: Floats) -> tuple[Image, Floats]:
        """Computes (N,) class ids and (3, N) colours. Detail under `blur_m` is averaged out."""
        beyond = np.maximum(np.abs(north) - self.half_straight_m, 0)
        radius = np.sqrt(beyond * beyond + east * east)
        from_cross_road, from_long_road = (
            _grid_distance(along - half, 2 * half)
            for along, half in zip((north, east), self.half_block_m, strict=True)
        )
        from_road = np.minimum(from_cross_road, from_long_road)
        along_road = np.maximum(from_cross_road, from_long_road)
        on_field, in_stadium = radius < self.field_radius_m, radius < self.track_radius_m
        on_road = from_road < HALF_ROAD_M
        surfaces = np.full(len(north), GROUND, np.uint8)
        surfaces[from_road < HALF_ROAD_M + PAVEMENT_M] = _PAVED
        surfaces[on_road], surfaces[in_stadium], surfaces[on_field] = ROAD, TRACK, FIELD

        from_lane_line = _grid_distance(radius - self.field_radius_m, LANE_M)
        from_center_circle = np.abs(np.sqrt(north * north + east * east) - 3)
        is_dash = (fract(along_road / 5) < 0.5) & (along_road > 2 * HALF_ROAD_M)
        paint = (
            _coverage(from_lane_line, blur_m) * (in_stadium & ~on_field)
            + _coverage(np.minimum(np.abs(north), from_center_circle), blur_m) * on_field
            + _coverage(from_road / 2, blur_m / 2) * is_dash
        )
        x, y = north + self.texture_offset_m, east - self.texture_offset_m
        texture = smooth_noise(1.1 * x, 1.1 * y) / (1 + blur_m) + smooth_noise(23 * y, 23 * x) / (
            1 + 8 * blur_m
        )
        mown = ((fract(north / 5) < 0.5) & on_field) * np.float32(0.08)
        shade = (1 + mown + texture * (self.roughness * _ROUGHNESS).take(surfaces)) * (1 - paint)
        palette = np.array([(0, 0, 0), *self.colors], np.float32).T
        colors = palette.take(surfaces, axis=1) * shade + _PAINT * paint
        return _CLASS_OF_SURFACE.take(surfaces), colors


def _grid_distance(values: Floats, step: float) -> Floats:
    return np.asarray(np.abs(values - step * np.rint(values / step)))


def _coverage(distances_m: Floats, blur_m: Floats, half_width_m: float = 0.04) -> Floats:
    """Computes the share of a pixel that a painted line covers."""
    covered = np.minimum(half_width_m - distances_m + blur_m / 2, 2 * half_width_m) / blur_m
    return np.asarray(covered.clip(0, 1))
