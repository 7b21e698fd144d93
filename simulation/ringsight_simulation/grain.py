"""The one texture: smooth noise without edges, to be read at any scale."""

from functools import cache

import cv2
import numpy as np

from ringsight.arrays import Floats

_SIDE = 256


@cache
def _tile() -> Floats:
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_SIDE)] * 2))
    spectrum = np.fft.fft2(np.random.default_rng(0).normal(size=(_SIDE, _SIDE)))
    noise = np.fft.ifft2(spectrum * np.exp(-8 * frequencies) / (frequencies + 0.02)).real
    noise = (noise - noise.mean()) / noise.std()
    return np.pad(noise, (0, 1), mode="wrap").astype(np.float32)


def grain(x: Floats, y: Floats) -> Floats:
    """Of mean 0 and deviation 1, with blobs some ten units wide."""
    return sampled(_tile(), *(_SIDE * fraction(along / _SIDE) for along in (x, y)))


def fraction(values: Floats) -> Floats:
    """As `values % 1`, which is ten times slower."""
    return np.asarray(values - np.floor(values))


def sampled(picture: Floats, x: Floats, y: Floats) -> Floats:
    """Bilinear, at any number of places; 0 outside."""
    width = 4096  # `remap` takes under 32768 a side
    maps = np.zeros((2, len(x) // width + 1, width), np.float32)
    maps.reshape(2, -1)[:, : len(x)] = x, y
    values = cv2.remap(picture, maps[0], maps[1], cv2.INTER_LINEAR)
    return values.ravel()[: len(x)].astype(np.float32, copy=False)
