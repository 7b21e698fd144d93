"""Every message of the service. A `Client` gives only the newest, and only if it is fit to use."""

from collections import deque
from typing import TextIO

from ringsight import bundled
from ringsight.outputs.files import write_line
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.formatting import frame_json, frame_status
from ringsight.wire.framing import DETECTIONS_PREFIX, SEGMENTS_PREFIX, topic_prefix
from ringsight.wire.sockets import Connection, parse_message

Results = tuple[pb.DetectionList, pb.LabelMap]

_DETECTIONS, _SEGMENTS = (
    topic_prefix(kind + bundled.CAMERA) for kind in (DETECTIONS_PREFIX, SEGMENTS_PREFIX)
)
_MAPS_KEPT = 16


class Journal:
    """Pairs each frame's detections with its label map or, if that was skipped, the one before."""

    def __init__(self, link: Connection, clip_frames: int, lines: TextIO | None) -> None:
        self._socket = link.subscribe(_DETECTIONS, _SEGMENTS, newest_only=False)
        self._clip_frames, self._lines = clip_frames, lines
        self._waiting: deque[pb.DetectionList] = deque()
        self._maps: deque[pb.LabelMap] = deque(maxlen=_MAPS_KEPT)
        self.lap: list[Results] = []  # the good ones of one round of the clip
        self.has_lap = False

    def catch_up(self) -> None:
        while self._socket.poll(0):
            if (frame := self._socket.recv()).startswith(_DETECTIONS):
                self._waiting.append(parse_message(frame, pb.DetectionList))
            else:
                self._maps.append(parse_message(frame, pb.LabelMap))
            while self._waiting and self._maps and self._waiting[0].frame <= self._maps[-1].frame:
                self._note(self._waiting.popleft())

    def _note(self, detections: pb.DetectionList) -> None:
        labels = next((one for one in reversed(self._maps) if one.frame <= detections.frame), None)
        if labels is None:
            return
        if frame_status([detections, labels]) == "ok":
            first = self.lap[0][0] if self.lap else detections
            self.has_lap = detections.frame - first.frame >= self._clip_frames
            if not self.has_lap:
                self.lap.append((detections, labels))
        if self._lines and self.lap:
            first_frame = self.lap[0][0].frame
            more = {
                "frame": detections.frame - first_frame,
                "clip_frame": detections.frame % self._clip_frames,
                "class_shares_frame": labels.frame - first_frame,
            }
            write_line(self._lines, frame_json([labels, detections]) | more)
