"""V4L2 cameras. Unlike FFmpeg's and OpenCV's readers, it never blocks and skips to the newest."""

import mmap
import select
import time
from contextlib import ExitStack, suppress
from ctypes import c_uint32
from dataclasses import replace

import av
import cv2
import numpy as np

from ringsight.capture import v4l2_abi as abi
from ringsight.capture.decoding import Decoder
from ringsight.capture.frame import (
    BT601,
    BT709,
    BT2020,
    SMPTE240,
    Frame,
    PixelFormat,
    TimeSource,
    YuvColors,
    plane_in,
)
from ringsight.capture.images import is_cut_jpeg
from ringsight.capture.pictures import halve_rows, to_frame
from ringsight.capture.source import FIRST_FRAME_S, Feed, Source
from ringsight.capture.v4l2_modes import Mode, choose_mode, list_modes, opened
from ringsight.errors import SourceError

_BUFFERS = 4
_WEIGHTS_BY_ENCODING = {2: BT709, 4: BT709, 6: BT2020, 7: BT2020, 8: SMPTE240}  # the kernel's codes
_WEIGHTS_BY_COLORSPACE = {2: SMPTE240, 3: BT709, 10: BT2020, 12: BT709}
_JPEG_COLORSPACE, _FULL_RANGE, _LIMITED_RANGE = 7, 1, 2
_CHANNELS = {"yuyv": 2, "uyvy": 2, "bgr": 3, "rgb": 3}  # of the first plane, where it is not 1
_FULL_FROM_LIMITED = ((np.arange(256) - 16) * 255 / 219).round().clip(0, 255).astype(np.uint8)


def v4l2_feed(source: Source) -> Feed:
    with opened(source) as device, ExitStack() as stack:
        mode = choose_mode(list_modes(device, source), source)
        unpacker = _Unpacker(mode, _set_mode(device, mode, source))
        memories = _start(device, stack)
        waiting = select.poll()
        waiting.register(device, select.POLLIN)
        deadline_s = time.monotonic() + FIRST_FRAME_S
        while time.monotonic() < deadline_s:
            events = waiting.poll(100)
            newest, overflowed = _newest_buffer(device, len(memories))
            if newest is None:
                if any(happened & select.POLLERR for _, happened in events):
                    raise SourceError(f"{source} has stopped; check the cable")
                yield None
                continue
            deadline_s = time.monotonic() + source.silence_s
            captured_ns, time_source = _capture_time(newest, source)
            content = memories[newest.index][: newest.bytesused]
            failed = bool(newest.flags & abi.BUFFER_ERROR)
            abi.call(device, abi.QBUF, newest)
            # A full queue keeps its old frames, and only the driver's stamp could say how old.
            if overflowed and time_source is TimeSource.ARRIVAL:
                yield None
                continue
            if frame := unpacker.unpack(content):
                damaged = frame.damaged or failed
                frame = replace(
                    frame, captured_ns=captured_ns, time_source=time_source, damaged=damaged
                )
            yield frame
    raise SourceError(f"{source} gives no frames")


def _set_mode(device: int, mode: Mode, source: Source) -> abi.Format:
    code = int.from_bytes(mode.fourcc, "little")
    asked = abi.Format(type=abi.VIDEO_CAPTURE, pixelformat=code, field=abi.FIELD_NONE)
    asked.width, asked.height = mode.size_px
    given = abi.call(device, abi.S_FMT, asked)
    if (given.pixelformat, (given.width, given.height)) != (code, mode.size_px):
        raise SourceError(f"{source} offers {mode} but gives {given.width}x{given.height}")
    if given.field in abi.SPLIT_FIELDS:
        raise SourceError(
            f"{source} gives half pictures; use a GStreamer pipeline with deinterlace"
        )
    if mode.rate:
        parameters = abi.StreamParameters(type=abi.VIDEO_CAPTURE)
        parameters.denominator, parameters.numerator = mode.rate.as_integer_ratio()
        with suppress(OSError):  # a camera with one rate need not let it be set
            abi.call(device, abi.S_PARM, parameters)
    return given


def _start(device: int, stack: ExitStack) -> list[mmap.mmap]:
    kind = {"type": abi.VIDEO_CAPTURE, "memory": abi.MEMORY_MMAP}
    memories = []
    for index in range(
        abi.call(device, abi.REQBUFS, abi.BufferRequest(count=_BUFFERS, **kind)).count
    ):
        buffer = abi.call(device, abi.QUERYBUF, abi.Buffer(index=index, **kind))
        memory = mmap.mmap(device, buffer.length, offset=buffer.offset & 0xFFFFFFFF)
        memories.append(stack.enter_context(memory))
        abi.call(device, abi.QBUF, buffer)
    abi.call(device, abi.STREAMON, c_uint32(abi.VIDEO_CAPTURE))
    return memories


def _newest_buffer(device: int, count: int) -> tuple[abi.Buffer | None, bool]:
    """Also whether all of several buffers were full, so that newer frames may have been lost."""
    newest = None
    with suppress(BlockingIOError):
        for _ in range(count):
            empty = abi.Buffer(type=abi.VIDEO_CAPTURE, memory=abi.MEMORY_MMAP)
            older, newest = newest, abi.call(device, abi.DQBUF, empty)
            if older:
                abi.call(device, abi.QBUF, older)
        return newest, count > 1
    return newest, False


def _capture_time(buffer: abi.Buffer, source: Source) -> tuple[int, TimeSource]:
    now_ns, stamp_ns = time.monotonic_ns(), buffer.seconds * 10**9 + buffer.microseconds * 1000
    is_monotonic = buffer.flags & abi.TIMESTAMP_MASK == abi.TIMESTAMP_MONOTONIC
    if source.trust_stamps and is_monotonic and 0 < stamp_ns <= now_ns:
        return stamp_ns, TimeSource.DRIVER
    return now_ns, TimeSource.ARRIVAL


class _Unpacker:
    def __init__(self, mode: Mode, given: abi.Format) -> None:
        self._name, self._size_px, self._channels = (
            mode.name,
            mode.size_px,
            _CHANNELS.get(mode.name, 1),
        )
        self._row_bytes = max(given.bytesperline, given.width * self._channels)
        # Not for grey, which a driver can call limited and give in full; stretching would clip it.
        self._is_limited_rgb = given.quantization == _LIMITED_RANGE and self._channels == 3
        weights = (
            _WEIGHTS_BY_ENCODING.get(given.ycbcr_enc, BT601)
            if given.ycbcr_enc
            else _WEIGHTS_BY_COLORSPACE.get(given.colorspace, BT601)
        )
        by_default = not given.quantization and given.colorspace == _JPEG_COLORSPACE
        self._colors = YuvColors(weights, by_default or given.quantization == _FULL_RANGE)
        if mode.name == "mjpeg":
            self._decoder = Decoder(av.CodecContext.create("mjpeg", "r"))

    def unpack(self, content: bytes) -> Frame | None:
        """None for a picture that lost its end on the bus."""
        if not content:  # numpy checks no bounds in an empty buffer
            return None
        if self._name == "mjpeg":
            return self._decode(content)
        try:
            return self._raw(content)
        except (TypeError, ValueError):  # numpy's words for a buffer that is too small
            return None

    def _decode(self, content: bytes) -> Frame | None:
        if is_cut_jpeg(content):
            return None
        packet = av.Packet(content)
        packet.is_keyframe = True
        frames = [to_frame(picture, 0, bad) for picture, bad in self._decoder.decode(packet)]
        return frames[-1] if frames else None

    def _raw(self, content: bytes) -> Frame:
        (width, height), row_bytes = self._size_px, self._row_bytes
        if self._name in ("nv12", "yuv420"):
            kind = PixelFormat.NV12 if self._name == "nv12" else PixelFormat.I420
            planes, offset = [], 0
            for shape in kind.plane_shapes(self._size_px):
                step = row_bytes // 2 if offset and kind is PixelFormat.I420 else row_bytes
                planes.append(plane_in(content, shape, step, offset))
                offset += step * shape[0]
            return Frame(tuple(planes), kind, self._colors)
        channels = self._channels
        pixels = plane_in(content, (height, width, channels), row_bytes)
        if channels == 2:
            luma, chroma = cv2.split(pixels[: height & ~1])[:: 1 if self._name == "yuyv" else -1]
            pairs = halve_rows(chroma.reshape(len(chroma), -1, 2))
            return Frame((luma[..., np.newaxis], pairs), PixelFormat.NV12, self._colors)
        if self._name != "bgr":
            pixels = cv2.cvtColor(
                pixels, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_GRAY2BGR
            )
        return Frame((cv2.LUT(pixels, _FULL_FROM_LIMITED) if self._is_limited_rgb else pixels,))
