"""RTSP and UDP streams, through FFmpeg."""

import time
from collections import deque
from dataclasses import replace
from typing import Any

import av

from ringsight.capture.decoding import Decoder
from ringsight.capture.frame import TimeSource
from ringsight.capture.pictures import to_frame
from ringsight.capture.source import FIRST_FRAME_S, Feed, Source
from ringsight.capture.stream_clock import StreamClock
from ringsight.errors import SourceError

_NO_TIMESTAMPS = 0x80  # a format's flag: FFmpeg makes its stamps up
_OPTIONS = {
    "protocol_whitelist": "rtsp,rtsps,rtp,srtp,udp,tcp,tls",
    "allowed_media_types": "video",
    "analyzeduration": "1",  # microseconds; 0 would mean five seconds
    "fpsprobesize": "0",
    "max_delay": "50000",  # microseconds to wait for a UDP packet that is out of order
    "buffer_size": str(4 << 20),  # a key frame comes in one burst
    "fifo_size": "0",  # no thread and no queue of FFmpeg's own
}


def stream_feed(source: Source) -> Feed:
    options = _OPTIONS | {"rtsp_transport": source.rtsp_transport}
    try:
        timeouts = (FIRST_FRAME_S, source.silence_s)
        with av.open(source.text, options=options, timeout=timeouts) as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise SourceError(f"{source} carries no video that can be decoded")
            yield from _frames(container, container.streams.video[0], source)
    except av.ExitError:
        raise SourceError(f"{source} is silent") from None
    except av.FFmpegError as error:
        raise SourceError(f"{source} cannot be read ({error.strerror})") from None
    raise SourceError(f"{source} has ended")


def _frames(container: av.container.InputContainer, stream: av.VideoStream, source: Source) -> Feed:
    decoder = Decoder(stream.codec_context, joined_midway=True)
    clock = StreamClock()
    # FFmpeg hands a frame over when the next begins to arrive, and in MPEG-TS the one after that.
    held = (stream.codec_context.name != "mjpeg") + (container.format.name == "mpegts")
    arrivals_ns: deque[int] = deque(maxlen=held + 1)
    has_stamps = source.trust_stamps and not container.format.flags & _NO_TIMESTAMPS
    was_sound = False

    def stamp_ns(item: Any) -> int | None:
        usable = has_stamps and item.pts is not None and stream.time_base
        return round(item.pts * stream.time_base * 10**9) if usable else None

    for packet in container.demux(stream):
        yield None
        if not packet.size:  # the end; what the decoder still holds is old
            return
        arrivals_ns.append(time.monotonic_ns())
        if (stamp := stamp_ns(packet)) is not None and len(arrivals_ns) > held:
            clock.observe(stamp, arrivals_ns[0])
        for picture, damaged in decoder.decode(packet):
            was_sound |= not damaged
            if not was_sound:
                continue
            if not has_stamps:
                frame = to_frame(picture, arrivals_ns[0], damaged)
                yield replace(frame, time_source=TimeSource.ARRIVAL)
            elif clock.settled and (stamp := stamp_ns(picture)) is not None:
                frame = to_frame(picture, clock.captured_ns(stamp), damaged)
                yield replace(frame, time_source=TimeSource.STREAM)
