"""What a camera adds to the light: exposure, a colour cast, blur and noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Floats, Image

_BLACK_LEVEL = 6


@dataclass(frozen=True, kw_only=True)
class Sensor:
    gains: tuple[float, float, float] = (1.0, 1.0, 1.0)  # blue, green, red
    blur_px: float = 0.7
    noise_levels: float = 2.0

    @classmethod
    def random(cls, random: Generator) -> "Sensor":
        return cls(
            gains=tuple(random.uniform(0.8, 1.2) * random.uniform(0.94, 1.06, 3)),
            blur_px=random.uniform(0.55, 1.1),
            noise_levels=random.uniform(1, 4),
        )

    def levels(self, colors: Floats) -> Image:
        """(3, N) light to (N, 3) bytes."""
        scaled = colors * (255 * np.array(self.gains, np.float32)[:, None])
        return np.asarray(cv2.merge([*scaled.clip(0, 255).astype(np.uint8)[:, None]])[0])

    def expose(self, sharp: Image, random: Generator) -> Image:
        picture = cv2.GaussianBlur(sharp, (0, 0), self.blur_px) if self.blur_px else sharp
        # The difference of two bytes is nearly normal, and far quicker to draw.
        first, second = np.frombuffer(random.bytes(2 * sharp.size), np.uint8).reshape(
            2, *sharp.shape
        )
        noise = cv2.subtract(first, second, dtype=cv2.CV_16S)
        gain = self.noise_levels * np.sqrt(6) / 256
        return cv2.addWeighted(
            picture, 1 - _BLACK_LEVEL / 255, noise, gain, _BLACK_LEVEL, dtype=cv2.CV_8U
        )
