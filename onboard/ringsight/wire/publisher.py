"""The sending end. It never waits for a subscriber."""

import socket
import time
import uuid
from collections import Counter
from pathlib import Path

import zmq

from ringsight.errors import OutputError
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import SCHEMA_VERSION, clock_id, prefix_of

_QUEUE_MESSAGES = 64  # a mark of 1 or 2 would starve later topics
_LINGER_MS = 500
_REJOIN_S = 0.3  # a waiting subscriber tries to connect every 0.1 to 0.2 s


class Publisher:
    def __init__(self, endpoint: str, *, replay: bool) -> None:
        if endpoint.startswith("ipc://"):
            _check_ipc_path(Path(endpoint.removeprefix("ipc://")))
        self._origin = pb.ORIGIN_REPLAY if replay else pb.ORIGIN_LIVE
        self._run_id = uuid.uuid4().hex
        self._sequences: Counter[str] = Counter()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PUB)
        self._socket.setsockopt(zmq.SNDHWM, _QUEUE_MESSAGES)
        self._socket.setsockopt(zmq.LINGER, _LINGER_MS)
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise OutputError(
                f"cannot publish on {endpoint} ({zmq.strerror(error.errno or 0)}); "
                "choose a free endpoint such as tcp://127.0.0.1:5591"
            ) from None
        self._bound_s = time.monotonic()
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def let_subscribers_join(self) -> None:
        """Messages are lost until those who were already waiting have connected."""
        time.sleep(max(0.0, self._bound_s + _REJOIN_S - time.monotonic()))

    def send(self, topic: str, message: pb.DetectionList | pb.Info) -> None:
        header = message.header
        header.schema_version = SCHEMA_VERSION
        header.run_id, header.clock_id, header.origin = self._run_id, clock_id(), self._origin
        header.sequence = self._sequences[topic]
        self._sequences[topic] += 1
        header.published_ns = time.monotonic_ns()
        self._socket.send(prefix_of(topic) + message.SerializeToString())

    def close(self) -> None:
        self._context.destroy()


def _check_ipc_path(path: Path) -> None:
    """ZeroMQ would delete whatever is there, a file or another publisher's socket."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise OutputError(f"another program publishes on {path}; stop it or choose another")
    elif path.exists():
        raise OutputError(f"publishing on {path} would replace that file; choose another path")
