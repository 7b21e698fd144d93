"""The sun, the sky and the air, and how they colour what a ray meets."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Floats
from ringsight_simulation.casting import Hits
from ringsight_simulation.grain import fraction, grain, sampled
from ringsight_simulation.shapes import BALL, SHAPES
from ringsight_simulation.solids import Placed, Solids
from ringsight_simulation.things import Finish, Triple, random_color

_GLASS = np.array([0.24, 0.19, 0.14], np.float32)
_SHADOW_SIDE_PX, _SHADOW_PX_PER_M, _SUBPIXEL_BITS = 1536, 12, 3
_CORNERS = np.array(np.meshgrid(*[[-1.0, 1.0]] * 3)).reshape(3, -1)
_AROUND = np.linspace(0, 2 * np.pi, 12, endpoint=False)


@dataclass(frozen=True, kw_only=True)
class Light:
    """Colours are (3, N), BGR from 0 to about 1."""

    sun_ned: Triple  # the unit vector towards it
    sunshine: float  # its share of the light: 0 under a closed sky
    zenith: Triple
    haze: Triple
    visibility_m: float
    clouds: float

    @classmethod
    def random(cls, random: Generator) -> "Light":
        azimuth, elevation = np.radians(random.uniform((0, 28), (360, 75)))
        level, sunshine = np.cos(elevation), min(random.uniform(0.05, 0.65), 0.5)
        return cls(
            sun_ned=(level * np.cos(azimuth), level * np.sin(azimuth), -np.sin(elevation)),
            sunshine=sunshine,
            zenith=random_color(random, (0.57, 0.62), (sunshine, 1.4 * sunshine), (0.7, 0.92)),
            haze=random_color(random, (0.53, 0.62), (0.03, 0.2), (0.82, 0.95)),
            visibility_m=random.uniform(250, 700),
            clouds=random.uniform(-1.2, 0.6),
        )

    def sky(self, north: Floats, east: Floats, down: Floats) -> Floats:
        height = np.maximum(-down, 0)
        blue = np.sqrt(height).clip(0, 0.8) / 0.8
        colors = _column(self.haze) * (1 - blue) + _column(self.zenith) * blue
        spread = 14 / (height + 0.15)
        cover = (0.6 * (grain(north * spread, east * spread) + self.clouds)).clip(0, 0.9) * blue
        return np.asarray(colors + (0.97 - colors) * cover)

    def through_air(self, colors: Floats, distances_m: Floats) -> Floats:
        clear = self.visibility_m / (self.visibility_m + distances_m)
        return np.asarray((colors - _column(self.haze)) * clear + _column(self.haze))

    def on_solids(self, hits: Hits, solids: Solids) -> Floats:
        facing = np.maximum(hits.normals @ np.array(self.sun_ned, np.float32) / -self.sun_ned[2], 0)
        from_sky = 0.85 - 0.15 * hits.normals[:, 2]
        lit = (1 - self.sunshine) * from_sky + self.sunshine * np.minimum(facing, 1.3)
        return np.asarray(_finished(hits, solids).T * lit.astype(np.float32))

    def shadow_map(self, solids: Solids, placed: Placed, eye: Floats) -> Floats:
        """The ground around the eye, north along x: the share of the light that is lost."""
        north, east, down = self.sun_ned
        map_from_ned = np.array([[1, 0, -north / down], [0, 1, -east / down]]) * _SHADOW_PX_PER_M
        centers = placed.centers @ map_from_ned.T - eye[:2] * _SHADOW_PX_PER_M + _SHADOW_SIDE_PX / 2
        spans = map_from_ned @ placed.ned_from_part
        ellipses = np.linalg.cholesky(spans @ spans.swapaxes(1, 2))
        rounds = ellipses @ np.array([np.cos(_AROUND), np.sin(_AROUND)])
        boxes = spans @ _CORNERS
        shadows = np.zeros((_SHADOW_SIDE_PX, _SHADOW_SIDE_PX), np.uint8)
        for is_ball, outlines in ((True, rounds), (False, boxes)):
            fixed = (outlines.swapaxes(1, 2) + centers[:, None]) * (1 << _SUBPIXEL_BITS)
            chosen = fixed[(solids.shapes == SHAPES.index(BALL)) == is_ball]
            for points in chosen.astype(np.int32, order="C"):
                cv2.fillConvexPoly(shadows, cv2.convexHull(points), (255,), shift=_SUBPIXEL_BITS)
        return np.multiply(cv2.blur(shadows, (3, 3)), self.sunshine / 255, dtype=np.float32)


def unshaded(shadow_map: Floats, north_m: Floats, east_m: Floats) -> Floats:
    """The share of the light at offsets from the eye."""
    x, y = (
        (along * _SHADOW_PX_PER_M + _SHADOW_SIDE_PX / 2).clip(-2, _SHADOW_SIDE_PX + 1)
        for along in (north_m, east_m)
    )
    return 1 - sampled(shadow_map, x, y)


def _column(color: Triple) -> Floats:
    return np.array(color, np.float32)[:, None]


def _finished(hits: Hits, solids: Solids) -> Floats:
    """(N, 3): each part's colour, with its glass or leaves."""
    colors, finishes = solids.colors.take(hits.parts, axis=0), solids.finishes[hits.parts]
    is_side = hits.normals[:, 2] > -0.95
    x, y, z = (hits.points * solids.half_sizes.take(hits.parts, axis=0)).T
    storey = fraction((1 - hits.points[:, 2]) * solids.half_sizes[hits.parts, 2] / 3)
    is_window = (np.abs(storey - 0.55) < 0.22) & (fraction((x + y) / 2.4) < 0.55)
    is_glass = (finishes == Finish.GLAZED) & (hits.points[:, 2] > -0.8)
    colors[is_side & (is_glass | (finishes == Finish.WINDOWS) & is_window)] = _GLASS
    roughness = np.where(finishes == Finish.LEAVES, np.float32(0.24), np.float32(0.025))
    texture = grain(16 * (x + 0.6 * z), 16 * (y - 0.8 * z)) / (1 + hits.distances_m / 60)
    return np.asarray(colors * (1 + roughness * texture)[:, None])
