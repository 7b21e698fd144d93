"""What a pipeline's elements know about a frame and do not pass on, noted on its way through."""

import threading
from collections import deque
from typing import Any

from ringsight.capture.stream_clock import StreamClock

_FRAMES_KEPT = 256
_RTP_WRAP = 1 << 32


class Notes:
    def __init__(self, gst: Any, pipeline: Any, clock: StreamClock) -> None:
        self._gst, self._pipeline, self._clock = gst, pipeline, clock
        self._changes: deque[int] = deque(maxlen=_FRAMES_KEPT)  # stamps of all but key frames
        self._rtp_times: deque[tuple[int, int]] = deque(maxlen=_FRAMES_KEPT)
        self._rtp_ticks = 0
        self._last_noted: tuple[int, int] | None = None
        self._noting = threading.Lock()
        self._after_loss: deque[int] = deque(maxlen=_FRAMES_KEPT)
        self._awaits_key = False
        self._probes: list[tuple[Any, int]] = []
        for element in pipeline.children:
            self._watch(element)
        self._handler = pipeline.connect("deep-element-added", lambda *at: self._watch(at[-1]))

    def _watch(self, element: Any) -> None:
        kind = element.get_metadata("klass") or ""
        if "Decoder" in kind and "Video" in kind:
            self._probe(element.get_static_pad("sink"), self._note_change)
            if element.find_property("output-corrupt"):  # grey pictures, unmarked
                element.set_property("output-corrupt", False)
        elif "Depayloader" in kind and element.find_property("stats"):
            self._probe(element.get_static_pad("src"), self._note_rtp_time)

    def _probe(self, pad: Any, note: Any) -> None:
        if pad:
            self._probes.append((pad, pad.add_probe(self._gst.PadProbeType.BUFFER, note)))

    def _note_change(self, _pad: Any, probed: Any) -> Any:
        buffer = probed.get_buffer()
        if buffer.has_flags(self._gst.BufferFlags.DELTA_UNIT):
            self._changes.append(buffer.pts)
            if self._awaits_key:
                self._after_loss.append(buffer.pts)
        else:
            self._awaits_key = False
        return self._gst.PadProbeReturn.OK

    def _note_rtp_time(self, pad: Any, probed: Any) -> Any:
        stats, half = pad.get_parent().get_property("stats"), _RTP_WRAP // 2
        # Anything but 90 kHz is sound.
        if stats.get_value("clock_rate") == 90_000:
            # A decoder papers over a frame that is missing altogether.
            if self._last_noted and probed.get_buffer().has_flags(self._gst.BufferFlags.DISCONT):
                self._awaits_key = True
            step = (stats.get_value("timestamp") - self._rtp_ticks + half) % _RTP_WRAP - half
            self._rtp_ticks += step
            noted = probed.get_buffer().pts, self._rtp_ticks * 10**9 // 90_000
            if noted != self._last_noted:  # a frame may come in several buffers
                with self._noting:
                    self._rtp_times.append(noted)
            self._last_noted = noted
        return self._gst.PadProbeReturn.OK

    @property
    def is_rtp(self) -> bool:
        return self._last_noted is not None

    def is_key(self, stamp_ns: int) -> bool:
        return stamp_ns not in self._changes.copy()

    def follows_loss(self, stamp_ns: int) -> bool:
        return stamp_ns in self._after_loss.copy()

    def redated_ns(self, stamp_ns: int, arrived_ns: int) -> int | None:
        """GStreamer dates an RTP backlog as new; the sender's own stamps show that it is not.

        None while they have yet to be tied to our clock.
        """
        # A backlog's frames can share a stamp. The first that is left is this one, or an older.
        noted = next((one for one in self._rtp_times.copy() if one[0] == stamp_ns), None)
        if noted is None:
            return arrived_ns
        with self._noting:
            self._rtp_times.remove(noted)
        self._clock.observe(noted[1], arrived_ns)
        return self._clock.captured_ns(noted[1]) if self._clock.settled else None

    def close(self) -> None:
        """These would keep the pipeline alive."""
        self._pipeline.disconnect(self._handler)
        for pad, probe in self._probes:
            pad.remove_probe(probe)
        self._probes.clear()
