"""A video file as frames: upright, in its true colours, with its own timestamps."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np

from ringsight.arrays import Image
from ringsight.capture.decoding import Decoder
from ringsight.capture.frame import Frame, PixelFormat, YuvColors
from ringsight.errors import SourceError

_log = logging.getLogger(__name__)

_DIRECT_FORMATS = {"yuv420p": PixelFormat.I420, "nv12": PixelFormat.NV12}
_BT709, _BT2020 = (0.2126, 0.0722), (0.2627, 0.0593)
_WEIGHTS_BY_COLORSPACE = {1: _BT709, 7: (0.212, 0.087), 9: _BT2020, 10: _BT2020}  # FFmpeg's codes
_FULL_RANGE = 2
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg plays text files as video


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.paths = [path]
        self._path = path
        with self._open() as (_, stream):
            self.frames_per_s = float(stream.guessed_rate or stream.average_rate or 25)
            self.frame_count: int | None = stream.frames or None

    @contextmanager
    def _open(self) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
        try:
            # The name stays a file name, and a playlist cannot lead onto the network.
            container = av.open(f"file:{self._path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise SourceError(
                f"{self._path} is no video, or was cut before its index was written "
                f"({error.strerror}); check the path, and record to MKV or TS, which survive a cut"
            ) from None
        with container:
            stream = container.streams.best("video")
            if (
                not isinstance(stream, av.VideoStream)
                or not stream.codec_context
                or stream.codec_context.name in _TEXT_CODECS
                or stream.disposition & av.stream.Disposition.attached_pic
            ):
                raise SourceError(
                    f"{self._path} holds no video; give a video, an image or a folder"
                )
            yield container, stream

    def __iter__(self) -> Iterator[Frame]:
        count = damaged_count = 0
        with self._open() as (container, stream):
            decoder = Decoder(container, stream)
            clock = _Clock(stream.time_base or Fraction(0), round(1e9 / self.frames_per_s))
            for picture, damaged in decoder:
                # AVI stores only the times of decoding.
                tick = picture.dts if container.format.name == "avi" else picture.pts
                yield _to_frame(picture, clock.time_ns(tick), damaged)
                count += 1
                damaged_count += damaged
            ending = decoder.ending()
        if not count:
            raise SourceError(f"{self._path} has no frame that can be decoded; copy it again")
        if ending:
            _log.warning("%s %s: %d frames could be read", self._path, ending, count)
        if damaged_count:
            _log.warning("%d frames of %s are damaged and were not used", damaged_count, self._path)


class _Clock:
    """Rising times from 0, though raw streams have no stamps and joined files restart theirs."""

    def __init__(self, tick_s: Fraction, period_ns: int) -> None:
        self._tick_ns, self._period_ns = tick_s * 10**9, period_ns
        self._last_ns = -period_ns
        self._offset_ns: int | None = None

    def time_ns(self, tick: int | None) -> int:
        counted_ns = self._last_ns + self._period_ns
        if tick is None:
            self._last_ns = counted_ns
            return counted_ns
        stamp_ns = round(tick * self._tick_ns)
        if self._offset_ns is None or stamp_ns + self._offset_ns <= self._last_ns:
            self._offset_ns = counted_ns - stamp_ns
        self._last_ns = stamp_ns + self._offset_ns
        return self._last_ns


def _to_frame(picture: av.VideoFrame, captured_ns: int, damaged: bool) -> Frame:
    name = picture.format.name
    colors = YuvColors(
        _WEIGHTS_BY_COLORSPACE.get(picture.colorspace, YuvColors().red_blue_weights),
        full_range=picture.color_range == _FULL_RANGE or name.startswith("yuvj"),
    )
    orientation = _orientation(picture)
    pixel_format = _DIRECT_FORMATS.get(name.replace("yuvj", "yuv"))
    # Turning an odd-sized picture would move its chroma against its luma.
    if pixel_format is None or picture.width % 2 or picture.height % 2:
        pixel_format = PixelFormat.BGR
        picture = picture.reformat(format="bgr24")
    planes = []
    shapes = pixel_format.plane_shapes((picture.width, picture.height))
    for plane, shape in zip(picture.planes, shapes, strict=True):
        pixels = np.ndarray(
            shape, np.uint8, cast(bytes, plane), strides=(plane.line_size, shape[2], 1)
        )
        planes.append(_turned(pixels, orientation))
    return Frame(tuple(planes), pixel_format, colors, captured_ns, damaged)


def _orientation(picture: av.VideoFrame) -> tuple[int, int, int, int]:
    """a, b, c, d of the display matrix, which shows (x, y) at (a x + c y, b x + d y)."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1, 0, 0, 1
    a, b, c, d = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()
    return a, b, c, d


def _turned(pixels: Image, orientation: tuple[int, int, int, int]) -> Image:
    a, b, c, d = orientation
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    elif a > 0 and d > 0:
        return pixels
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
