"""A video file as frames: upright, in its true colours, with its own timestamps."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av

from ringsight.capture.decoding import FileDecoder
from ringsight.capture.frame import Frame
from ringsight.capture.pictures import to_frame
from ringsight.errors import SourceError

_log = logging.getLogger(__name__)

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
        return self.frames(warn=True)

    def frames(self, *, warn: bool) -> Iterator[Frame]:
        count = damaged_count = 0
        with self._open() as (container, stream):
            decoder = FileDecoder(container, stream)
            clock = _Clock(stream.time_base or Fraction(0), round(1e9 / self.frames_per_s))
            for picture, damaged in decoder:
                # AVI stores only the times of decoding.
                tick = picture.dts if container.format.name == "avi" else picture.pts
                yield to_frame(picture, clock.time_ns(tick), damaged)
                count += 1
                damaged_count += damaged
            ending = decoder.ending()
        if not count:
            raise SourceError(f"{self._path} has no frame that can be decoded; copy it again")
        if ending and warn:
            _log.warning("%s %s: %d frames could be read", self._path, ending, count)
        if damaged_count and warn:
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
