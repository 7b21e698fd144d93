"""The receiving end, for autopilot code: a result that may be acted on, or an exception."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import zmq

from ringsight.errors import ConfigError, Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.clocks import Clocks
from ringsight.wire.framing import (
    DEFAULT_ENDPOINT,
    DETECTIONS_PREFIX,
    HEALTH_TOPIC,
    INFO_TOPIC,
    SEGMENTS_PREFIX,
    prefix_of,
)
from ringsight.wire.keys import KeyPath
from ringsight.wire.lines import result_of
from ringsight.wire.results import ResultMessage, Seen, status_name
from ringsight.wire.segmented import Segmented
from ringsight.wire.sockets import Link, M, milliseconds, parse

_Message = TypeVar("_Message", pb.DetectionList, pb.LabelMap)
_Result = TypeVar("_Result")
_MAX_HEALTH_AGE_S = 1.0
_LONGEST_WAIT_S = 0.25  # between two looks at the other clock


@dataclass
class _Topic:
    name: str
    socket: zmq.SyncSocket  # its own: conflation keeps one message a socket, whatever the topic
    newest: bytes | None = None
    message: Any = None  # `newest`, parsed
    returned: Seen | Segmented | None = None  # what the caller got for it


class Client:
    """Use one client from one thread."""

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        max_age_s: float = 0.15,
        allow_replay: bool = False,
        server_key: KeyPath | None = None,
        secret_key: KeyPath | None = None,
    ) -> None:
        if not max_age_s > 0:
            raise ValueError("max_age_s must be positive")
        self._max_age_s, self._allow_replay = max_age_s, allow_replay
        self._link = Link(endpoint, server_key, secret_key)
        self._clocks = Clocks(self._link)
        self._topics: dict[str, _Topic] = {}
        try:
            self._subscribe(INFO_TOPIC).close()  # so that a mistyped endpoint fails here
        except ConfigError:
            self.close()
            raise

    def latest(self, camera: str, timeout_s: float = 0.0) -> Seen:
        """The newest result, if it is fresh, healthy and live; waits up to `timeout_s` for one.

        The same result is returned again while it is the newest and still fresh.
        """
        return self._wait(DETECTIONS_PREFIX + camera, timeout_s, self._seen)

    def next(self, camera: str, timeout_s: float) -> Seen:
        """As `latest`, but never a result that this client has returned before."""

        def unseen(topic: _Topic) -> Seen:
            if topic.returned:
                raise Unavailable("absent", f"no new result from {camera}")
            return self._seen(topic)

        return self._wait(DETECTIONS_PREFIX + camera, timeout_s, unseen)

    def segments(
        self, camera: str, timeout_s: float = 0.0, *, max_age_s: float | None = None
    ) -> Segmented:
        """As `latest`, for the label map. A segmenter is slower, so it may have its own limit."""
        if max_age_s is not None and not max_age_s > 0:
            raise ValueError("max_age_s must be positive")
        segmented = partial(self._usable, pb.LabelMap, max_age_s or self._max_age_s)
        return cast(Segmented, self._wait(SEGMENTS_PREFIX + camera, timeout_s, segmented))

    def health(self, timeout_s: float = 1.0) -> pb.Health:
        """The newest report, good or bad, if it is live and under a second old."""
        return self._wait(
            HEALTH_TOPIC,
            timeout_s,
            lambda topic: self._fresh(topic, pb.Health, _MAX_HEALTH_AGE_S)[0],
        )

    def info(self, timeout_s: float = 2.0) -> pb.Info:
        """Waits for the publisher's next list of classes, cameras, views and hashes."""
        with self._subscribe(INFO_TOPIC) as socket:
            if not socket.poll(milliseconds(timeout_s)):
                raise Unavailable("absent", f"no info from {self._link.endpoint}")
            return parse(socket.recv(), pb.Info)

    def _subscribe(self, topic: str) -> zmq.SyncSocket:
        return self._link.subscribe(prefix_of(topic), newest_only=True)

    def _wait(self, name: str, timeout_s: float, judge: Callable[[_Topic], _Result]) -> _Result:
        if name not in self._topics:
            self._topics[name] = _Topic(name, self._subscribe(name))
        topic = self._topics[name]
        deadline_s = time.monotonic() + timeout_s
        while True:
            if topic.socket.poll(0):
                topic.newest, topic.message, topic.returned = topic.socket.recv(), None, None
            self._clocks.update()
            try:
                return judge(topic)
            except Unavailable:
                wait_s = deadline_s - time.monotonic()
                if not wait_s > 0:
                    raise
            sockets = [(one, zmq.POLLIN) for one in (topic.socket, self._clocks.socket) if one]
            zmq.zmq_poll(sockets, milliseconds(min(wait_s, _LONGEST_WAIT_S)))

    def _seen(self, topic: _Topic) -> Seen:
        return cast(Seen, self._usable(pb.DetectionList, self._max_age_s, topic))

    def _usable(self, kind: type[_Message], max_age_s: float, topic: _Topic) -> Seen | Segmented:
        message, captured_ns = self._fresh(topic, kind, max_age_s)
        _require_ok(message)
        topic.returned = topic.returned or result_of(message, captured_ns)
        return topic.returned

    def _fresh(self, topic: _Topic, kind: type[M], max_age_s: float) -> tuple[M, int]:
        """The newest message, and its capture time on this machine's clock."""
        if topic.newest is None:
            raise Unavailable("absent", f"nothing on {topic.name} from {self._link.endpoint}")
        if topic.message is None:
            topic.message = parse(topic.newest, kind)
        header = topic.message.header
        if header.origin != pb.ORIGIN_LIVE and not self._allow_replay:
            raise Unavailable("replay", "the result is not live; pass allow_replay=True to use it")
        captured_ns = self._clocks.local_ns(header)
        if captured_ns is None:
            raise Unavailable("foreign_clock", "the other machine has not told its time yet")
        age_s = (time.monotonic_ns() - captured_ns) / 1e9
        if not 0 <= age_s <= max_age_s:
            raise Unavailable("stale", f"the newest message on {topic.name} is {age_s:.3f} s old")
        return topic.message, captured_ns

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _require_ok(message: ResultMessage) -> None:
    if message.header.status != pb.STATUS_OK:
        raise Unavailable(status_name(message.header.status), f"{message.camera} has no result")
