"""The sending end. It never waits for a subscriber, and any thread may use it."""

import select
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

import zmq

from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.access import Access, bind
from ringsight.wire.framing import CLOCK_PREFIX, PREVIEW_PREFIX, SCHEMA_VERSION, clock_id, prefix_of
from ringsight.wire.sockets import Message, new_socket

_QUEUE_MESSAGES = 64  # a mark of 1 or 2 would starve later topics
_LINGER_MS = 300
_REJOIN_S = 0.3  # a waiting subscriber tries to connect every 0.1 to 0.2 s
_MOST_INCOMING_BYTES = 4096
_MOST_INCOMING_AT_ONCE = 32  # a flood of subscriptions must not hold results back
_MOST_PREVIEW_SUBSCRIPTIONS = 256
_PREVIEW = PREVIEW_PREFIX.rstrip("/").encode()
_CLOCK_QUESTION = b"\1" + CLOCK_PREFIX.encode()

Tap = Callable[[str, Message, bytes], None]


class Publisher:
    def __init__(self, endpoint: str, *, replay: bool, access: Access | None = None) -> None:
        access = access or Access()
        access.check(endpoint)
        self.tap: Tap | None = None  # gets each topic, message and payload once it is sent
        self._origin = pb.ORIGIN_REPLAY if replay else pb.ORIGIN_LIVE
        self._run_id = uuid.uuid4().hex
        self._sequences: Counter[str] = Counter()
        self._previews_asked: frozenset[bytes] = frozenset()
        self._lock = threading.Lock()
        with ExitStack() as stack:
            context = zmq.Context()
            stack.callback(context.destroy)
            self._socket = new_socket(context, zmq.XPUB, endpoint)
            self._socket.setsockopt(zmq.SNDHWM, _QUEUE_MESSAGES)
            self._socket.setsockopt(zmq.LINGER, _LINGER_MS)
            self._socket.setsockopt(zmq.MAXMSGSIZE, _MOST_INCOMING_BYTES)
            stack.enter_context(access.guarding(self._socket))
            bind(self._socket, endpoint)
            self._resources = stack.pop_all()
        self._bound_s = time.monotonic()
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._wakeup = self._socket.fileno()
        self._closed = False
        self._listener = threading.Thread(target=self._listen, name="publisher", daemon=True)
        self._listener.start()

    def let_subscribers_join(self) -> None:
        """Messages are lost until those who were already waiting have connected."""
        time.sleep(max(0.0, self._bound_s + _REJOIN_S - time.monotonic()))

    def is_wanted(self, preview_topic: str) -> bool:
        """By someone who asked for previews by name, and not merely for everything."""
        return any(map(prefix_of(preview_topic).startswith, self._previews_asked))

    def stamp(self, header: pb.Header) -> None:
        header.schema_version = SCHEMA_VERSION
        header.run_id, header.clock_id, header.origin = self._run_id, clock_id(), self._origin
        header.published_ns = time.monotonic_ns()

    def send(self, topic: str, message: Message) -> None:
        with self._lock:
            if self._closed:
                return
            self.stamp(message.header)
            message.header.sequence = self._sequences[topic]
            self._sequences[topic] += 1
            payload = message.SerializeToString()
            self._socket.send(prefix_of(topic) + payload)
            if self.tap:
                self.tap(topic, message, payload)
            self._read_subscriptions()  # sending can use up the listener's wake-up

    def _listen(self) -> None:
        wakeup = select.poll()
        wakeup.register(self._wakeup, select.POLLIN)
        while not self._closed:
            wakeup.poll(50)
            with self._lock:
                self._read_subscriptions()
            time.sleep(0.001)  # lets senders have the lock, however many subscribe

    def _read_subscriptions(self) -> None:
        """They are the one thing that flows upstream, so they also serve as questions."""
        for _ in range(_MOST_INCOMING_AT_ONCE):
            if not self._socket.poll(0):
                return
            question = self._socket.recv()
            if question.startswith(_CLOCK_QUESTION) and question.endswith(b"\0"):
                answer = pb.Clock(header=pb.Header(status=pb.STATUS_OK))
                self.stamp(answer.header)
                self._socket.send(question[1:] + answer.SerializeToString())
            elif question[1:].startswith(_PREVIEW):
                asked = self._previews_asked - {question[1:]}
                wanted = question[0] == 1 and len(asked) < _MOST_PREVIEW_SUBSCRIPTIONS
                self._previews_asked = asked | {question[1:]} if wanted else asked

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._listener.join()
        self._socket.close()  # before the authenticator goes
        self._resources.close()
