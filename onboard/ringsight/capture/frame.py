"""One picture, in the layout that its camera or decoder gave."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Ints, Size


class PixelFormat(Enum):
    """The value lists each plane's channels and how often it is halved."""

    BGR = ((3, 0),)
    BGRX = ((4, 0),)
    NV12 = ((1, 0), (2, 1))
    I420 = ((1, 0), (1, 1), (1, 1))

    @property
    def is_yuv(self) -> bool:
        return len(self.value) > 1

    def plane_shapes(self, size_px: Size) -> list[tuple[int, int, int]]:
        width, height = size_px
        return [(-(-height >> n), -(-width >> n), channels) for channels, n in self.value]


class TimeSource(Enum):
    """How a capture time was obtained; the wire schema explains each."""

    DRIVER = auto()
    PIPELINE = auto()
    STREAM = auto()
    ARRIVAL = auto()
    FILE = auto()


BT601, BT709, BT2020, SMPTE240 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593), (0.212, 0.087)


@dataclass(frozen=True)
class YuvColors:
    red_blue_weights: tuple[float, float] = BT601
    full_range: bool = False

    @cached_property
    def bgr_from_yuv(self) -> Floats:
        """(3, 4), affine."""
        red, blue = self.red_blue_weights
        green = 1 - red - blue
        to_blue, to_red = 2 * (1 - blue), 2 * (1 - red)
        linear = np.array(
            [[1, to_blue, 0], [1, -to_blue * blue / green, -to_red * red / green], [1, 0, to_red]]
        )
        black = np.array([0 if self.full_range else 16, 128, 128])
        if not self.full_range:
            linear = linear * 255 / np.array([219, 224, 224])
        return np.column_stack([linear, -linear @ black])

    def grey(self, level: int) -> tuple[float, float, float]:
        return level if self.full_range else 16 + level * 219 / 255, 128, 128


@dataclass(frozen=True, slots=True)
class Frame:
    planes: tuple[Image, ...]  # each (height, width, channels); rows may be padded
    pixel_format: PixelFormat = PixelFormat.BGR
    colors: YuvColors = YuvColors()
    captured_ns: int = 0
    damaged: bool = False  # the decoder had to invent part of it
    file_name: str = ""  # of an image
    time_source: TimeSource = TimeSource.FILE
    key: bool = True  # coded by itself, not as a change to other frames
    frozen: bool = False  # the sensor has been repeating it

    @property
    def size_px(self) -> Size:
        height, width = self.planes[0].shape[:2]
        return width, height

    def brightness_at(self, rows: Ints, columns: Ints) -> Floats:
        """From 0 to 255."""
        is_yuv = self.pixel_format.is_yuv  # otherwise green, which carries most of the luma
        levels: Floats = self.planes[0][rows, columns, 0 if is_yuv else 1].astype(np.float32)
        return (levels - 16) * (255 / 219) if is_yuv and not self.colors.full_range else levels

    def to_bgr(self) -> Image:
        """A full-size copy for people to look at."""
        if not self.pixel_format.is_yuv:
            return self.planes[0][..., :3].copy()
        width, height = self.size_px
        chroma = [cv2.resize(p, None, fx=2, fy=2)[:height, :width] for p in self.planes[1:]]
        return cv2.transform(cv2.merge([self.planes[0], *chroma]), self.colors.bgr_from_yuv)


def plane_in(memory: Any, shape: tuple[int, int, int], row_bytes: int, offset: int = 0) -> Image:
    """A view of a camera's or decoder's buffer, whose rows may be padded."""
    if not memoryview(memory).nbytes:  # the one size that numpy does not check
        raise ValueError("the buffer is empty")
    return np.ndarray(shape, np.uint8, memory, offset, strides=(row_bytes, shape[2], 1))
