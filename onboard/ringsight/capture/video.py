"""A video file as frames: upright, in its true colours, with its own timestamps."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import numpy as np

from ringsight.arrays import Image
from ringsight.capture.frame import Frame, PixelFormat, YuvColors
from ringsight.errors import SourceError

_log = logging.getLogger(__name__)

_DIRECT_FORMATS = {"yuv420p": PixelFormat.I420, "nv12": PixelFormat.NV12}
_BT709, _BT2020 = (0.2126, 0.0722), (0.2627, 0.0593)
_WEIGHTS_BY_COLORSPACE = {1: _BT709, 7: (0.212, 0.087), 9: _BT2020, 10: _BT2020}  # FFmpeg's codes
_FULL_RANGE = 2
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg plays text files as video
_TS_PACKET_BYTES = (188, 192, 204)


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.paths = [path]
        self._path = path
        with self._open() as container:
            stream = container.streams.video[0]
            self.frames_per_s = float(stream.guessed_rate or stream.average_rate or 25)
            self.frame_count: int | None = stream.frames or None

    def _open(self) -> av.container.InputContainer:
        try:
            # The name stays a file name, and a playlist cannot lead onto the network.
            container = av.open(f"file:{self._path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise SourceError(
                f"{self._path} is no video, or was cut before its index was written "
                f"({error.strerror}); check the path, and record to MKV or TS, which survive a cut"
            ) from None
        codec = container.streams.video[0].codec_context if container.streams.video else None
        if codec is None or codec.name in _TEXT_CODECS:
            container.close()
            raise SourceError(f"{self._path} holds no video; give a video, an image or a folder")
        return container

    def __iter__(self) -> Iterator[Frame]:
        count = damaged_count = 0
        damaged = False
        start_s: Fraction | None = None
        captured_ns = -1
        period_ns = round(1e9 / self.frames_per_s)
        with self._open() as container:
            reader = _Reader(container)
            for picture, after_loss in reader:
                # Damage spreads through the predicted frames that follow.
                damaged = picture.is_corrupt or ((damaged or after_loss) and not picture.key_frame)
                stamped_ns = -1
                if picture.pts is not None and picture.time_base:
                    time_s = picture.pts * picture.time_base
                    start_s = time_s if start_s is None else start_s
                    stamped_ns = round((time_s - start_s) * 10**9)
                # Raw streams have no stamps, and joined files start theirs again.
                counted_ns = captured_ns + period_ns if count else 0
                captured_ns = stamped_ns if stamped_ns > captured_ns else counted_ns
                yield _to_frame(picture, captured_ns, damaged)
                count += 1
                damaged_count += damaged
            cut = reader.was_cut()
        if not count:
            raise SourceError(f"{self._path} has no frame that can be decoded; copy it again")
        if cut:
            _log.warning("%s was cut short: only %d frames could be read", self._path, count)
        if damaged_count:
            _log.warning("%d frames of %s are damaged and were not used", damaged_count, self._path)


class _Reader:
    """Decodes all that can be decoded, and keeps the evidence of a cut: FFmpeg ends silently."""

    def __init__(self, container: av.container.InputContainer) -> None:
        self._container = container
        self._stream = container.streams.video[0]
        self._end_s = 0.0
        self._ended_badly = False

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        """Each picture, and whether data was lost just before it."""
        lost = False
        for packet in self._video_packets():
            try:
                pictures = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                lost = self._ended_badly = True
                continue
            for picture in pictures:
                picture.time_base = self._stream.time_base
                self._ended_badly |= picture.is_corrupt
                yield picture, lost
                lost = False

    def _video_packets(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                tick = packet.dts if packet.pts is None else packet.pts
                if tick is not None and packet.time_base:
                    end_s = float((tick + (packet.duration or 0)) * packet.time_base)
                    self._end_s = max(self._end_s, end_s)
                if packet.size and packet.stream_index == self._stream.index:
                    self._ended_badly = packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            self._ended_badly = True
        yield None  # drains the decoder

    def was_cut(self) -> bool:
        container = self._container
        if self._ended_badly:
            return True
        if container.format.name == "mpegts":
            return all((container.size or 0) % size for size in _TS_PACKET_BYTES)
        stream = self._stream
        promised_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens its duration to suit the file's size
            promised_s = stream.frames * float(stream.time_base or 0)
        return 0 < self._end_s < promised_s - 1.5 / float(stream.guessed_rate or 25)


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
