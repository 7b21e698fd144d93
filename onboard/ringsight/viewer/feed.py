"""The newest message on each topic, as the page needs it."""

import time
from contextlib import closing, suppress
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict

from ringsight.errors import Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.client import ClockSync, Received
from ringsight.wire.framing import (
    DETECTIONS_PREFIX,
    HEALTH_TOPIC,
    PREVIEW_PREFIX,
    SEGMENTS_PREFIX,
)
from ringsight.wire.results import Seen, status_name
from ringsight.wire.sockets import Connection, parse_frame

_BROWSER_GONE_S = 2.0
_MOST_TOPICS = 1000


def _stamp(received: Received) -> dict[str, Any]:
    status = status_name(received.message.header.status)
    return {"status": status, "age_s": received.age_s, "replay": received.is_replay}


class Feed:
    def __init__(self, link: Connection) -> None:
        self._link = link
        prefixes = (DETECTIONS_PREFIX, SEGMENTS_PREFIX, HEALTH_TOPIC)
        self._socket = link.subscribe(*(one.encode() for one in prefixes), newest_only=False)
        self._newest: dict[str, Received] = {}
        self._run_id = ""
        self._asked_s = -_BROWSER_GONE_S

    def listen(self) -> None:
        """For ever."""
        clocks, previewing = ClockSync(self._link), False
        with closing(self._link):
            while True:
                # Previews cost the service time, so they are asked for only while a page is open.
                if previewing != (time.monotonic() - self._asked_s < _BROWSER_GONE_S):
                    previewing = not previewing
                    change = self._socket.subscribe if previewing else self._socket.unsubscribe
                    change(PREVIEW_PREFIX)
                if self._socket.poll(100):
                    with suppress(Unavailable):
                        self._keep(self._socket.recv(), clocks)

    def _keep(self, frame: bytes, clocks: ClockSync) -> None:
        topic, message = parse_frame(frame)
        if message.header.run_id != self._run_id:  # its cameras may be others
            self._run_id, self._newest = message.header.run_id, {}
        if topic in self._newest or len(self._newest) < _MOST_TOPICS:
            self._newest[topic] = clocks.receive(message)

    def preview(self, camera: str) -> bytes | None:
        newest = self._newest.get(PREVIEW_PREFIX + camera)
        return newest.message.jpeg if newest else None

    def state(self) -> dict[str, Any]:
        self._asked_s = time.monotonic()
        cameras: dict[str, dict[str, Any]] = {}
        state: dict[str, Any] = {"endpoint": self._link.endpoint}
        for topic, newest in sorted(self._newest.copy().items()):
            message, (kind, _, camera) = newest.message, topic.partition("/")
            if camera:
                fields = _stamp(newest) | {"frame": message.frame} | _content(message)
                cameras.setdefault(camera, {"name": camera})[kind] = fields
            elif isinstance(message, pb.Health):
                fields = MessageToDict(message, preserving_proto_field_name=True)
                state[kind] = fields | _stamp(newest)
        return state | {"cameras": list(cameras.values())}


def _content(message: Any) -> dict[str, Any]:
    if isinstance(message, pb.LabelMap):
        shares = zip(message.labels, np.nan_to_num(message.class_shares).tolist(), strict=False)
        return {"shares": list(shares)}
    if not isinstance(message, pb.DetectionList):
        return {}
    names = ("label", "class_id", "score", "azimuth_deg", "elevation_deg")
    found = Seen.from_message(message).detections
    return {"objects": [{name: getattr(one, name) for name in names} for one in found]}
