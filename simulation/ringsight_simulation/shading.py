"""Gives rays their colour: the noise texture, the lighting and shadows, and the image sensor."""

import colorsys
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Floats, Image
from ringsight_simulation.raycasting import RayHits
from ringsight_simulation.scene import (
    SHAPES,
    SPHERE,
    Material,
    PosedGeometry,
    SceneGeometry,
    Triple,
)

_NOISE_SIDE = 256
_GLASS = np.array([0.24, 0.19, 0.14], np.float32)
_SHADOW_SIDE_PX, _SHADOW_PX_PER_M, _SUBPIXEL_BITS = 1536, 12, 3
_CUBE_CORNERS = np.array(np.meshgrid(*[[-1.0, 1.0]] * 3)).reshape(3, -1)
_AZIMUTHS = np.linspace(0, 2 * np.pi, 12, endpoint=False)
_BLACK_LEVEL = 6


def random_color(
    random: Generator,
    hue: tuple[float, float] = (0, 1),
    saturation: tuple[float, float] = (0, 0.9),
    value: tuple[float, float] = (0.15, 0.95),
) -> Triple:
    h, s, v = (random.uniform(*limits) for limits in (hue, saturation, value))
    return colorsys.hsv_to_rgb(h % 1, s, v)[::-1]


@cache
def _noise_tile() -> Floats:
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_NOISE_SIDE)] * 2))
    spectrum = np.fft.fft2(np.random.default_rng(0).normal(size=(_NOISE_SIDE, _NOISE_SIDE)))
    noise = np.fft.ifft2(spectrum * np.exp(-8 * frequencies) / (frequencies + 0.02)).real
    noise = (noise - noise.mean()) / noise.std()
    return np.pad(noise, (0, 1), mode="wrap").astype(np.float32)


def smooth_noise(x: Floats, y: Floats) -> Floats:
    """Samples seamless noise of mean 0 and deviation 1, with blobs some ten units wide."""
    x, y = (_NOISE_SIDE * fract(along / _NOISE_SIDE) for along in (x, y))
    return _interpolate(_noise_tile(), x, y)


def fract(values: Floats) -> Floats:
    """Computes `values % 1`, ten times faster than that operator."""
    return np.asarray(values - np.floor(values))


def _interpolate(image: Floats, x: Floats, y: Floats) -> Floats:
    """Samples bilinearly at any number of points, with 0 outside the image."""
    width = 4096  # `remap` takes under 32768 a side
    maps = np.zeros((2, len(x) // width + 1, width), np.float32)
    maps.reshape(2, -1)[:, : len(x)] = x, y
    values = cv2.remap(image, maps[0], maps[1], cv2.INTER_LINEAR)
    return values.ravel()[: len(x)].astype(np.float32, copy=False)


@dataclass(frozen=True, kw_only=True)
class Lighting:
    """The sun, the sky and the haze. Arrays of colours are (3, N), BGR from 0 to about 1."""

    sun_ned: Triple  # the unit vector towards it
    sunshine: float  # its share of the light: 0 under an overcast sky
    zenith: Triple
    haze: Triple
    visibility_m: float
    clouds: float

    @classmethod
    def random(cls, random: Generator) -> "Lighting":
        azimuth, elevation = np.radians(random.uniform((0, 28), (360, 75)))
        north, east = np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth)
        sunshine = min(random.uniform(0.05, 0.65), 0.5)
        return cls(
            sun_ned=(north, east, -np.sin(elevation)),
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
        density = smooth_noise(north * spread, east * spread) + self.clouds
        cover = (0.6 * density).clip(0, 0.9) * blue
        return np.asarray(colors + (0.97 - colors) * cover)

    def add_haze(self, colors: Floats, distances_m: Floats) -> Floats:
        transmission = self.visibility_m / (self.visibility_m + distances_m)
        return np.asarray((colors - _column(self.haze)) * transmission + _column(self.haze))

    def shade_hits(self, hits: RayHits, geometry: SceneGeometry) -> Floats:
        facing = np.maximum(hits.normals @ np.array(self.sun_ned, np.float32) / -self.sun_ned[2], 0)
        from_sky = 0.85 - 0.15 * hits.normals[:, 2]
        lit = (1 - self.sunshine) * from_sky + self.sunshine * np.minimum(facing, 1.3)
        return np.asarray(_albedo(hits, geometry).T * lit.astype(np.float32))

    def shadow_map(self, geometry: SceneGeometry, posed: PosedGeometry, origin: Floats) -> Floats:
        """Draws the share of the light that shadows take, around the camera, north along x."""
        north, east, down = self.sun_ned
        map_from_ned = np.array([[1, 0, -north / down], [0, 1, -east / down]]) * _SHADOW_PX_PER_M
        centers = (
            posed.centers @ map_from_ned.T - origin[:2] * _SHADOW_PX_PER_M + _SHADOW_SIDE_PX / 2
        )
        spans = map_from_ned @ posed.ned_from_part
        ellipses = np.linalg.cholesky(spans @ spans.swapaxes(1, 2))
        sphere_outlines = ellipses @ np.array([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS)])
        box_outlines = spans @ _CUBE_CORNERS
        shadows = np.zeros((_SHADOW_SIDE_PX, _SHADOW_SIDE_PX), np.uint8)
        for is_sphere, outlines in ((True, sphere_outlines), (False, box_outlines)):
            fixed = (outlines.swapaxes(1, 2) + centers[:, None]) * (1 << _SUBPIXEL_BITS)
            chosen = fixed[(geometry.shapes == SHAPES.index(SPHERE)) == is_sphere]
            for points in chosen.astype(np.int32, order="C"):
                cv2.fillConvexPoly(shadows, cv2.convexHull(points), (255,), shift=_SUBPIXEL_BITS)
        return np.multiply(cv2.blur(shadows, (3, 3)), self.sunshine / 255, dtype=np.float32)


def ground_light(shadow_map: Floats, north_m: Floats, east_m: Floats) -> Floats:
    """Looks up the share of the light that reaches the ground, at offsets from the camera."""
    x, y = (
        (along * _SHADOW_PX_PER_M + _SHADOW_SIDE_PX / 2).clip(-2, _SHADOW_SIDE_PX + 1)
        for along in (north_m, east_m)
    )
    return 1 - _interpolate(shadow_map, x, y)


def _column(color: Triple) -> Floats:
    return np.array(color, np.float32)[:, None]


def _albedo(hits: RayHits, geometry: SceneGeometry) -> Floats:
    """Computes the (N, 3) colours of the hit points, with their windows and texture."""
    colors, materials = geometry.colors.take(hits.parts, axis=0), geometry.materials[hits.parts]
    is_side = hits.normals[:, 2] > -0.95
    x, y, z = (hits.points * geometry.half_sizes.take(hits.parts, axis=0)).T
    storey = fract((1 - hits.points[:, 2]) * geometry.half_sizes[hits.parts, 2] / 3)
    is_window = (np.abs(storey - 0.55) < 0.22) & (fract((x + y) / 2.4) < 0.55)
    is_glass = (materials == Material.GLAZED) & (hits.points[:, 2] > -0.8)
    colors[is_side & (is_glass | (materials == Material.WINDOWS) & is_window)] = _GLASS
    roughness = np.where(materials == Material.LEAVES, np.float32(0.24), np.float32(0.025))
    texture = smooth_noise(16 * (x + 0.6 * z), 16 * (y - 0.8 * z)) / (1 + hits.distances_m / 60)
    return np.asarray(colors * (1 + roughness * texture)[:, None])


@dataclass(frozen=True, kw_only=True)
class ImageSensor:
    """What a camera adds to the light: exposure, a colour cast, blur and noise."""

    gains: Triple = (1.0, 1.0, 1.0)  # blue, green, red
    blur_px: float = 0.7
    noise_levels: float = 2.0

    @classmethod
    def random(cls, random: Generator) -> "ImageSensor":
        return cls(
            gains=tuple(random.uniform(0.8, 1.2) * random.uniform(0.94, 1.06, 3)),
            blur_px=random.uniform(0.55, 1.1),
            noise_levels=random.uniform(1, 4),
        )

    def quantize(self, colors: Floats) -> Image:
        """Converts (3, N) colours to (N, 3) bytes."""
        scaled = colors * (255 * np.array(self.gains, np.float32)[:, None])
        return np.asarray(cv2.merge([*scaled.clip(0, 255).astype(np.uint8)[:, None]])[0])

    def add_blur_and_noise(self, sharp: Image, random: Generator) -> Image:
        image = cv2.GaussianBlur(sharp, (0, 0), self.blur_px) if self.blur_px else sharp
        # The difference of two uniform bytes is nearly normal, and far quicker to draw.
        uniform = np.frombuffer(random.bytes(2 * sharp.size), np.uint8).reshape(2, *sharp.shape)
        noise = cv2.subtract(uniform[0], uniform[1], dtype=cv2.CV_16S)
        gain = self.noise_levels * np.sqrt(6) / 256
        return cv2.addWeighted(
            image, 1 - _BLACK_LEVEL / 255, noise, gain, _BLACK_LEVEL, dtype=cv2.CV_8U
        )
