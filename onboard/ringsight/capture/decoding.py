"""Decodes video into frames with FFmpeg, and detects the damage that FFmpeg conceals."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import av
import av.logging
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from ringsight.arrays import Image
from ringsight.capture.frame import (
    BT601,
    BT709,
    BT2020,
    SMPTE240,
    Frame,
    PixelFormat,
    YuvColors,
    plane_view,
)

_TS_PACKET_BYTES = (188, 192, 204)
_ONLY_METADATA = re.compile("APP fields|SEI|VUI")  # many cameras get these wrong in every frame

_DIRECT_FORMATS = {"yuv420p": PixelFormat.I420, "nv12": PixelFormat.NV12}
_WEIGHTS_BY_COLORSPACE = {1: BT709, 7: SMPTE240, 9: BT2020, 10: BT2020}  # FFmpeg's codes
_FULL_RANGE = 2


class Decoder:
    def __init__(self, codec: av.VideoCodecContext, *, joined_midway: bool = False) -> None:
        self._codec = codec
        self._damaged, self._intact_keys, self._suspect_packets = joined_midway, 0, 0
        self.last_failed = False
        # Several decoders only log a fault, and the log is captured for each thread. One thread
        # also holds no frames back.
        codec.thread_count = 1
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        logging.getLogger("libav").setLevel(logging.CRITICAL + 1)

    def report_packet_loss(self) -> None:
        self._suspect_packets = 2  # FFmpeg's parsers can report it one packet early

    def decode(self, packet: Any) -> Iterator[tuple[av.VideoFrame, bool]]:
        """Yields each picture, and whether it is damaged, which lasts until a good key frame."""
        pictures, failed = self._decode_packet(packet)
        if packet is not None and packet.is_corrupt:
            self.report_packet_loss()
        if self._suspect_packets:
            failed, self._suspect_packets = True, self._suspect_packets - 1
        if failed:
            self._damaged, self._intact_keys = True, 0
        elif packet is not None and packet.is_keyframe:
            self._intact_keys += 1
        self.last_failed = failed or (packet is None and self.last_failed)
        for picture in pictures:
            # With intra refresh a sweep runs from one key packet to the next.
            recovered = self._intact_keys >= (1 if picture.key_frame else 2)
            if picture.is_corrupt:
                self._intact_keys, self.last_failed = 0, True
            self._damaged = picture.is_corrupt or (self._damaged and not recovered)
            yield picture, self._damaged

    def _decode_packet(self, packet: Any) -> tuple[list[av.VideoFrame], bool]:
        with av.logging.Capture() as log_lines:
            try:
                pictures = self._codec.decode(packet)
            except av.FFmpegError:
                return [], True
        errors = (text for level, _, text in log_lines if level <= av.logging.ERROR)
        return pictures, any(not _ONLY_METADATA.search(text) for text in errors)


class FileDecoder:
    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self._container, self._stream = container, stream
        self._decoder = Decoder(stream.codec_context)
        self._end_s = 0.0
        self._stopped_early = False

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        for packet in self._complete_packets():
            yield from self._decoder.decode(packet)

    def _complete_packets(self) -> Iterator[Any]:
        """Skips a truncated last packet, which would mark intact pictures as damaged."""
        for packet, following in pairwise(chain(self._packets(), [None])):
            if following is None and packet is not None and packet.is_corrupt:
                self._stopped_early = True
            else:
                yield packet
        yield None  # drains the decoder

    def _packets(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                tick = packet.dts if packet.pts is None else packet.pts
                if tick is not None and packet.time_base:
                    end_s = float((tick + (packet.duration or 0)) * packet.time_base)
                    self._end_s = max(self._end_s, end_s)
                if packet.size and packet.stream_index == self._stream.index:
                    yield packet
        except av.FFmpegError:
            self._stopped_early = True

    def truncation(self) -> str | None:
        """Says how the file was cut short, or None if it was not. Call it after reading."""
        container, stream = self._container, self._stream
        declared_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens its duration to suit the file's size
            declared_s = stream.frames * float(stream.time_base or 0)
        short = 0 < self._end_s < declared_s - 1.5 / float(stream.guessed_rate or 25)
        if container.format.name == "mpegts":
            short = all((container.size or 0) % size for size in _TS_PACKET_BYTES)
        if short or self._decoder.last_failed or self._stopped_early:
            return "was cut short"
        if "matroska" in container.format.name and not declared_s:
            return "was cut short, or never closed by its recorder"
        return None


def to_frame(picture: av.VideoFrame, captured_ns: int, damaged: bool) -> Frame:
    """Converts FFmpeg's picture to an upright frame, without a copy where its format allows."""
    name, key = picture.format.name, bool(picture.key_frame)
    colors = YuvColors(
        _WEIGHTS_BY_COLORSPACE.get(picture.colorspace, BT601),
        full_range=picture.color_range == _FULL_RANGE or name.startswith("yuvj"),
    )
    orientation = _display_matrix(picture)
    is_422 = name in ("yuv422p", "yuvj422p")  # as webcams' MJPEG is
    pixel_format = PixelFormat.I420 if is_422 else _DIRECT_FORMATS.get(name.replace("yuvj", "yuv"))
    # Turning an odd-sized picture would move its chroma against its luma.
    if pixel_format is None or picture.width % 2 or picture.height % 2:
        pixel_format, is_422 = PixelFormat.BGR, False
        picture = picture.reformat(format="bgr24")
    planes: list[Image] = []
    shapes = pixel_format.plane_shapes((picture.width, picture.height))
    for plane, shape in zip(picture.planes, shapes, strict=True):
        if is_422 and planes:
            pixels = halve_rows(plane_view(plane, (2 * shape[0], *shape[1:]), plane.line_size))
        else:
            pixels = plane_view(plane, shape, plane.line_size)
        planes.append(_apply_orientation(pixels, orientation))
    return Frame(tuple(planes), pixel_format, colors, captured_ns, damaged, key=key)


def halve_rows(chroma: Image) -> Image:
    """Averages pairs of chroma rows, which converts 4:2:2 to 4:2:0."""
    mean = cv2.addWeighted(chroma[:-1:2], 0.5, chroma[1::2], 0.5, 0)
    return mean.reshape(-1, *chroma.shape[1:])


def _display_matrix(picture: av.VideoFrame) -> tuple[int, int, int, int]:
    """Returns a, b, c, d of the display matrix, which shows (x, y) at (a x + c y, b x + d y)."""
    # Before PyAV 18, `picture.side_data` ties a cycle that keeps every frame in memory.
    matrix = SideDataContainer(picture).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1, 0, 0, 1
    a, b, c, d = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()
    return a, b, c, d


def _apply_orientation(pixels: Image, orientation: tuple[int, int, int, int]) -> Image:
    a, b, c, d = orientation
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    elif a > 0 and d > 0:
        return pixels
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
