"""Decodes all that can be decoded, and keeps the evidence of damage: FFmpeg hides it."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import av
import av.logging

_TS_PACKET_BYTES = (188, 192, 204)
_ONLY_METADATA = re.compile("APP fields|SEI|VUI")  # many cameras get these wrong in every frame


class Decoder:
    def __init__(self, codec: av.VideoCodecContext, *, joined_midway: bool = False) -> None:
        self._codec = codec
        self._damaged, self._sound_keys, self._doubted_packets = joined_midway, 0, 0
        self.last_failed = False
        # Several decoders only log a fault, and the log is captured for each thread. One thread
        # also holds no frames back.
        codec.thread_count = 1
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        logging.getLogger("libav").setLevel(logging.CRITICAL + 1)

    def note_loss(self) -> None:
        self._doubted_packets = 2  # FFmpeg's parsers can report it one packet early

    def decode(self, packet: Any) -> Iterator[tuple[av.VideoFrame, bool]]:
        """Each picture, and whether it is damaged: that spreads until a sound key frame."""
        pictures, failed = self._pictures(packet)
        if packet is not None and packet.is_corrupt:
            self.note_loss()
        if self._doubted_packets:
            failed, self._doubted_packets = True, self._doubted_packets - 1
        if failed:
            self._damaged, self._sound_keys = True, 0
        elif packet is not None and packet.is_keyframe:
            self._sound_keys += 1
        self.last_failed = failed or (packet is None and self.last_failed)
        for picture in pictures:
            # With intra refresh a sweep runs from one key packet to the next.
            mended = self._sound_keys >= (1 if picture.key_frame else 2)
            self._sound_keys *= not picture.is_corrupt
            self._damaged = picture.is_corrupt or (self._damaged and not mended)
            self.last_failed |= picture.is_corrupt
            yield picture, self._damaged

    def _pictures(self, packet: Any) -> tuple[list[av.VideoFrame], bool]:
        with av.logging.Capture() as complaints:
            try:
                pictures = self._codec.decode(packet)
            except av.FFmpegError:
                return [], True
        errors = (text for level, _, text in complaints if level <= av.logging.ERROR)
        return pictures, any(not _ONLY_METADATA.search(text) for text in errors)


class FileDecoder:
    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self._container, self._stream = container, stream
        self._decoder = Decoder(stream.codec_context)
        self._end_s = 0.0
        self._stopped_early = False

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        for packet in self._whole_packets():
            yield from self._decoder.decode(packet)

    def _whole_packets(self) -> Iterator[Any]:
        """Without a cut last packet, whose picture would cast doubt on the sound ones before it."""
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

    def ending(self) -> str | None:
        """What is wrong with the file's end, once it has been read."""
        container, stream = self._container, self._stream
        promised_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens its duration to suit the file's size
            promised_s = stream.frames * float(stream.time_base or 0)
        short = 0 < self._end_s < promised_s - 1.5 / float(stream.guessed_rate or 25)
        if container.format.name == "mpegts":
            short = all((container.size or 0) % size for size in _TS_PACKET_BYTES)
        if short or self._decoder.last_failed or self._stopped_early:
            return "was cut short"
        if "matroska" in container.format.name and not promised_s:
            return "was cut short, or never closed by its recorder"
        return None
