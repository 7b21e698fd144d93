"""ZeroMQ sockets with the options that keep data fresh, and the messages on them."""

from __future__ import annotations

import math
from typing import TypeVar

import zmq
from google.protobuf.message import DecodeError

from ringsight.errors import ConfigError, Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import (
    DEFAULT_ENDPOINT,
    DETECTIONS_PREFIX,
    FRAMES_PREFIX,
    HEALTH_TOPIC,
    INFO_TOPIC,
    PREVIEW_PREFIX,
    SCHEMA_VERSION,
    SEGMENTS_PREFIX,
    payload_of,
)
from ringsight.wire.keys import KeyPath, read_key_pair, read_public_key

Message = pb.DetectionList | pb.LabelMap | pb.Info | pb.Health | pb.Clock | pb.CameraFrame
M = TypeVar("M", bound=Message)

_KINDS: dict[str, type[Message]] = {
    DETECTIONS_PREFIX: pb.DetectionList,
    SEGMENTS_PREFIX: pb.LabelMap,
    FRAMES_PREFIX: pb.CameraFrame,
    PREVIEW_PREFIX: pb.CameraFrame,
    HEALTH_TOPIC: pb.Health,
    INFO_TOPIC: pb.Info,
}
_MAX_MESSAGE_BYTES = 256 << 20


def new_socket(context: zmq.SyncContext, kind: int, endpoint: str) -> zmq.SyncSocket:
    socket = context.socket(kind)
    socket.setsockopt(zmq.IPV6, "://[" in endpoint)
    # A host that loses power closes no connection.
    socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
    socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, 1)
    socket.setsockopt(zmq.TCP_KEEPALIVE_INTVL, 1)
    socket.setsockopt(zmq.TCP_KEEPALIVE_CNT, 3)
    return socket


class Link:
    """The way to one publisher."""

    def __init__(
        self, endpoint: str, server_key: KeyPath | None = None, secret_key: KeyPath | None = None
    ) -> None:
        self.endpoint = endpoint
        self._curve: dict[int, bytes] = {}
        if server_key and secret_key:
            public, secret = read_key_pair(secret_key)
            self._curve = {
                zmq.CURVE_SERVERKEY: read_public_key(server_key),
                zmq.CURVE_PUBLICKEY: public,
                zmq.CURVE_SECRETKEY: secret,
            }
        elif server_key or secret_key:
            raise ConfigError("CURVE needs both the server's key and the client's secret key")
        self._context = zmq.Context()

    def subscribe(self, *prefixes: bytes, newest_only: bool) -> zmq.SyncSocket:
        socket = new_socket(self._context, zmq.SUB, self.endpoint)
        socket.setsockopt(zmq.CONFLATE, newest_only)  # has no effect once connected
        socket.setsockopt(zmq.LINGER, 0)
        socket.setsockopt(zmq.MAXMSGSIZE, _MAX_MESSAGE_BYTES)
        socket.setsockopt(zmq.CONNECT_TIMEOUT, 1000)  # TCP's own retries grow a minute apart
        for option, key in self._curve.items():
            socket.setsockopt(option, key)
        for prefix in prefixes:
            socket.setsockopt(zmq.SUBSCRIBE, prefix)
        try:
            socket.connect(self.endpoint)
        except zmq.ZMQError:
            socket.close()
            raise ConfigError(
                f"{self.endpoint!r} is no endpoint; write it as {DEFAULT_ENDPOINT}"
            ) from None
        return socket

    def close(self) -> None:
        self._context.destroy()


def kind_of_topic(topic: str) -> type[Message] | None:
    return _KINDS.get("".join(topic.partition("/")[:2]))


def parse(frame: bytes, kind: type[M]) -> M:
    message = kind()
    try:
        message.ParseFromString(payload_of(frame))
    except DecodeError:
        raise Unavailable("incompatible", "the message is not Ringsight's") from None
    if message.header.schema_version != SCHEMA_VERSION:
        versions = f"schema {message.header.schema_version}, not {SCHEMA_VERSION}"
        raise Unavailable("incompatible", f"the publisher uses {versions}")
    return message


def milliseconds(wait_s: float) -> int:
    return math.ceil(1000 * min(max(wait_s, 0), 3600))
