"""A publisher's times on this machine's clock, never later than they truly were."""

from __future__ import annotations

import secrets
import time
from collections import deque
from typing import NamedTuple

import zmq

from ringsight.errors import Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import CLOCK_PREFIX, clock_id, prefix_of
from ringsight.wire.sockets import Link, parse

_ASK_EVERY_NS = 10**9
_READINGS_KEPT = 4
_MOST_DRIFT = 1e-3  # NTP may slew each of the two clocks by 500 ppm


class _Reading(NamedTuple):
    """The other clock showed `theirs_ns` at some time after ours showed `asked_ns`."""

    clock_id: str
    asked_ns: int
    theirs_ns: int

    def earliest_ns(self, their_time_ns: int) -> int:
        since_ns = their_time_ns - self.theirs_ns
        return self.asked_ns + since_ns - round(abs(since_ns) * _MOST_DRIFT)


class Clocks:
    """It needs no thread: when an answer is read does not matter, only when it was asked for."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.socket: zmq.SyncSocket | None = None  # opened once another clock shows
        self._question = b""
        self._asked_ns = 0
        self._readings: deque[_Reading] = deque(maxlen=_READINGS_KEPT)

    def local_ns(self, header: pb.Header) -> int | None:
        """The capture time, or None until the publisher has told its time."""
        if header.clock_id == clock_id():
            return header.captured_ns
        if self.socket is None:
            self.socket = self._link.subscribe(newest_only=False)
        self.update()
        readings = (one for one in self._readings if one.clock_id == header.clock_id)
        return max((one.earliest_ns(header.captured_ns) for one in readings), default=None)

    def update(self) -> None:
        if self.socket is None:
            return
        # The first answers are slowed by connecting, so a few more are asked for at once.
        hurry = self._read_answer(self.socket) and len(self._readings) < _READINGS_KEPT
        now_ns = time.monotonic_ns()
        if hurry or not self._question or now_ns - self._asked_ns > _ASK_EVERY_NS:
            if self._question:
                self.socket.setsockopt(zmq.UNSUBSCRIBE, self._question)
            self._question, self._asked_ns = prefix_of(CLOCK_PREFIX + secrets.token_hex(8)), now_ns
            self.socket.setsockopt(zmq.SUBSCRIBE, self._question)

    def _read_answer(self, socket: zmq.SyncSocket) -> bool:
        answered = False
        while socket.poll(0):
            frame = socket.recv()
            if not frame.startswith(self._question):
                continue
            try:
                header = parse(frame, pb.Clock).header
            except Unavailable:
                continue
            if self._readings and self._readings[-1].clock_id != header.clock_id:
                self._readings.clear()
            self._readings.append(_Reading(header.clock_id, self._asked_ns, header.published_ns))
            answered = True
        return answered
