"""The receiving end, for autopilot code: a result that may be acted on, or an exception."""

from __future__ import annotations

import math
import time
from typing import TypeVar

import zmq
from google.protobuf.message import DecodeError

from ringsight.errors import ConfigError, Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import (
    DEFAULT_ENDPOINT,
    DETECTIONS_PREFIX,
    INFO_TOPIC,
    SCHEMA_VERSION,
    clock_id,
    payload_of,
    prefix_of,
)
from ringsight.wire.results import Seen

_Message = TypeVar("_Message", pb.DetectionList, pb.Info)
_MAX_MESSAGE_BYTES = 256 << 20


def subscribe(
    context: zmq.SyncContext, endpoint: str, prefix: bytes, *, newest_only: bool
) -> zmq.SyncSocket:
    socket = context.socket(zmq.SUB)
    socket.setsockopt(zmq.CONFLATE, newest_only)  # has no effect once connected
    socket.setsockopt(zmq.LINGER, 0)
    socket.setsockopt(zmq.MAXMSGSIZE, _MAX_MESSAGE_BYTES)
    socket.setsockopt(zmq.SUBSCRIBE, prefix)
    try:
        socket.connect(endpoint)
    except zmq.ZMQError:
        socket.close()
        raise ConfigError(f"{endpoint!r} is no endpoint; write it as {DEFAULT_ENDPOINT}") from None
    return socket


def parse(frame: bytes, kind: type[_Message]) -> _Message:
    try:
        message = kind.FromString(payload_of(frame))
    except DecodeError:
        raise Unavailable("incompatible", "the message is not Ringsight's") from None
    if message.header.schema_version != SCHEMA_VERSION:
        versions = f"schema {message.header.schema_version}, not {SCHEMA_VERSION}"
        raise Unavailable("incompatible", f"the publisher uses {versions}")
    return message


def age_s(header: pb.Header) -> float | None:
    """None if the times are another machine's."""
    return (
        (time.monotonic_ns() - header.captured_ns) / 1e9 if header.clock_id == clock_id() else None
    )


def _milliseconds(wait_s: float) -> int:
    return math.ceil(1000 * min(max(wait_s, 0), 3600))


class Client:
    """Use one client from one thread."""

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        max_age_s: float = 0.15,
        allow_replay: bool = False,
    ) -> None:
        if not max_age_s > 0:
            raise ValueError("max_age_s must be positive")
        self._endpoint, self._max_age_s, self._allow_replay = endpoint, max_age_s, allow_replay
        self._context = zmq.Context()
        self._sockets: dict[str, zmq.SyncSocket] = {}
        self._newest: dict[str, bytes] = {}
        self._returned: dict[str, Seen] = {}
        try:
            self._subscribe(INFO_TOPIC).close()  # so that a mistyped endpoint fails here
        except ConfigError:
            self.close()
            raise

    def latest(self, camera: str, timeout_s: float = 0.0) -> Seen:
        """The newest result, if it is fresh, healthy and live; waits up to `timeout_s` for one.

        The same result is returned again while it is the newest and still fresh.
        """
        return self._wait(camera, timeout_s, repeat=True)

    def next(self, camera: str, timeout_s: float) -> Seen:
        """As `latest`, but never a result that this client has returned before."""
        return self._wait(camera, timeout_s, repeat=False)

    def info(self, timeout_s: float = 2.0) -> pb.Info:
        """Waits for the publisher's next list of classes, cameras, views and hashes."""
        with self._subscribe(INFO_TOPIC) as socket:
            if not socket.poll(_milliseconds(timeout_s)):
                raise Unavailable("absent", f"no info from {self._endpoint}")
            return parse(socket.recv(), pb.Info)

    def _subscribe(self, topic: str) -> zmq.SyncSocket:
        return subscribe(self._context, self._endpoint, prefix_of(topic), newest_only=True)

    def _wait(self, camera: str, timeout_s: float, *, repeat: bool) -> Seen:
        topic = DETECTIONS_PREFIX + camera
        deadline_s = time.monotonic() + timeout_s
        wait_s = 0.0
        while True:
            if self._receive(topic, wait_s):
                self._returned.pop(topic, None)
            try:
                if topic in self._returned and not repeat:
                    raise Unavailable("absent", f"no new result from {camera}")
                self._returned[topic] = self._judge(topic)
                return self._returned[topic]
            except Unavailable:
                wait_s = deadline_s - time.monotonic()
                if not wait_s > 0:
                    raise

    def _receive(self, topic: str, wait_s: float) -> bool:
        if topic not in self._sockets:  # conflation keeps one message a socket, whatever its topic
            self._sockets[topic] = self._subscribe(topic)
        if not self._sockets[topic].poll(_milliseconds(wait_s)):
            return False
        self._newest[topic] = self._sockets[topic].recv()
        return True

    def _judge(self, topic: str) -> Seen:
        if topic not in self._newest:
            raise Unavailable("absent", f"nothing on {topic} from {self._endpoint}")
        message = parse(self._newest[topic], pb.DetectionList)
        seen = self._returned.get(topic) or Seen.from_message(message)
        if seen.replay and not self._allow_replay:
            raise Unavailable("replay", "the result is not live; pass allow_replay=True to use it")
        age = age_s(message.header)
        if age is None:
            raise Unavailable("foreign_clock", "the publisher is another machine: ages are unknown")
        if not 0 <= age <= self._max_age_s:
            raise Unavailable("stale", f"the newest result from {seen.camera} is {age:.3f} s old")
        if seen.status != "ok":
            raise Unavailable(seen.status, f"{seen.camera} has no result for its newest frame")
        return seen

    def close(self) -> None:
        self._context.destroy()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
