"""Any GStreamer pipeline, and a Jetson's CSI cameras, through an appsink."""

import re
import time
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

from ringsight.capture.frame import BT601, Frame, PixelFormat, TimeSource, YuvColors, plane_in
from ringsight.capture.gstreamer_notes import Notes
from ringsight.capture.source import SOUND_FRAME_S, Feed, Kind, Source, without_secrets
from ringsight.errors import ConfigError, SourceError, first_line

_FORMATS = {
    "NV12": PixelFormat.NV12,
    "I420": PixelFormat.I420,
    "BGRx": PixelFormat.BGRX,
    "BGR": PixelFormat.BGR,
}
_PULL_NS = 10**8


@cache
def _load() -> tuple[Any, Any]:
    try:
        import gi

        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        from gi.repository import Gst, GstVideo
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"this source needs GStreamer and PyGObject ({first_line(error)}); install "
            "gir1.2-gst-plugins-base-1.0, and python3-gi or the extra gstreamer"
        ) from None
    Gst.init([])
    return Gst, GstVideo


def describe(source: Source) -> str:
    """The pipeline, with an appsink at its end and a converter that idles where it can."""
    text = _csi_pipeline(source) if source.kind is Kind.CSI else source.text
    text, found = re.subn(r"!\s*(?=appsink\b)", "! videoconvert ! ", text)
    return text if found else f"{text} ! videoconvert ! appsink"


def _csi_pipeline(source: Source) -> str:
    if not (match := re.fullmatch(r"csi://(\d{1,2})", source.text)):
        raise ConfigError(f"{source} names no sensor; write csi://0 or csi://1")
    caps = "video/x-raw(memory:NVMM),format=NV12"
    if size_px := source.size_px or source.calibrated_px:
        caps += ",width={},height={}".format(*size_px)
    rate = Fraction(source.fps or 30).limit_denominator(1001)
    return (
        f"nvarguscamerasrc sensor-id={int(match[1])} ! {caps},"
        f"framerate={rate.numerator}/{rate.denominator} ! nvvidconv ! video/x-raw,format=NV12"
    )


def gstreamer_feed(source: Source) -> Feed:
    gst, _ = _load()
    pipeline, sink = _build(source)
    notes = Notes(gst, pipeline, source.stream_clock)
    source.stream_clock.reconnect(same_timeline=source.is_one_way)
    try:
        is_live = pipeline.set_state(gst.State.PAUSED) == gst.StateChangeReturn.NO_PREROLL
        sink.set_property("sync", not is_live)  # a file would otherwise race
        pipeline.set_state(gst.State.PLAYING)
        deadline_s = time.monotonic() + SOUND_FRAME_S
        while True:
            _raise_errors(pipeline, source)
            sample = sink.emit("try-pull-sample", _PULL_NS)
            if sample is not None:
                yield _dated_frame(pipeline, sample, notes, source)
                deadline_s = time.monotonic() + source.silence_s
            elif sink.get_property("eos") or time.monotonic() > deadline_s:
                _raise_errors(pipeline, source)
                raise SourceError(f"{source} gives no frames")
            else:
                yield None
    finally:
        pipeline.set_state(gst.State.NULL)
        notes.close()


def _build(source: Source) -> tuple[Any, Any]:
    gst, _ = _load()
    from gi.repository import GLib

    try:
        pipeline = gst.parse_launch_full(describe(source), None, gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        raise ConfigError(
            f"GStreamer cannot build {source} ({without_secrets(error.message)}); try it with "
            "gst-launch-1.0"
        ) from None
    sinks = [one for one in pipeline.children if one.get_factory().get_name() == "appsink"]
    if len(sinks) != 1:
        raise ConfigError(f"{source} has {len(sinks)} appsinks; give one, or none")
    formats = gst.Caps.from_string(f"video/x-raw,format={{{','.join(_FORMATS)}}}")
    sinks[0].set_properties(caps=formats, max_buffers=1, drop=True, enable_last_sample=False)
    return pipeline, sinks[0]


def _raise_errors(pipeline: Any, source: Source) -> None:
    """Also empties the bus, which would grow without end."""
    if message := pipeline.get_bus().pop_filtered(_load()[0].MessageType.ERROR):
        error, _ = message.parse_error()
        raise SourceError(f"{source} cannot be read ({without_secrets(error.message)})")


def _dated_frame(pipeline: Any, sample: Any, notes: Notes, source: Source) -> Frame | None:
    stamp_ns = sample.get_buffer().pts
    captured_ns, time_source = _capture_time(pipeline, sample, source)
    redated_ns = notes.redated_ns(stamp_ns, captured_ns) if source.trust_stamps else captured_ns
    if redated_ns is None:
        return None
    time_source = TimeSource.STREAM if source.trust_stamps and notes.is_rtp else time_source
    frame = _to_frame(sample, redated_ns, time_source, key=notes.is_key(stamp_ns))
    return replace(frame, damaged=True) if notes.follows_loss(stamp_ns) else frame


def _capture_time(pipeline: Any, sample: Any, source: Source) -> tuple[int, TimeSource]:
    gst, _ = _load()
    stamp_ns, clock = sample.get_buffer().pts, pipeline.get_clock()
    if stamp_ns != gst.CLOCK_TIME_NONE:
        stamp_ns = sample.get_segment().to_running_time(gst.Format.TIME, stamp_ns)
    now_ns = time.monotonic_ns()
    if source.trust_stamps and clock and stamp_ns != gst.CLOCK_TIME_NONE:
        age_ns = clock.get_time() - pipeline.get_base_time() - stamp_ns
        if age_ns >= 0:
            return now_ns - age_ns, TimeSource.PIPELINE
    return now_ns, TimeSource.ARRIVAL


def _to_frame(sample: Any, captured_ns: int, time_source: TimeSource, *, key: bool) -> Frame:
    gst, video = _load()
    info, buffer = video.VideoInfo.new_from_caps(sample.get_caps()), sample.get_buffer()
    pixel_format = _FORMATS[info.finfo.name]
    layout = video.buffer_get_video_meta(buffer) or info
    # A copy: sources have few buffers, and stop when they are all held.
    memory = buffer.extract_dup(0, buffer.get_size())
    shapes = pixel_format.plane_shapes((info.width, info.height))
    planes = zip(shapes, layout.stride, layout.offset, strict=False)
    known, red, blue = video.video_color_matrix_get_Kr_Kb(info.colorimetry.matrix)
    full_range = info.colorimetry.range == getattr(video.VideoColorRange, "0_255")
    return Frame(
        tuple(plane_in(memory, *plane) for plane in planes),
        pixel_format,
        YuvColors((red, blue) if known else BT601, full_range),
        captured_ns,
        damaged=buffer.has_flags(gst.BufferFlags.CORRUPTED),
        time_source=time_source,
        key=key,
    )
