"""Serves the viewer's page, the newest message on each topic, and the previews."""

import json
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from google.protobuf.json_format import MessageToDict

from ringsight.errors import OutputError, Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.client import ClockSync, Received
from ringsight.wire.framing import DETECTIONS_PREFIX, HEALTH_TOPIC, PREVIEW_PREFIX, SEGMENTS_PREFIX
from ringsight.wire.results import Seen, status_name
from ringsight.wire.sockets import Connection, parse_frame

_BROWSER_GONE_S = 2.0
_MAX_TOPICS = 1000
_FILES = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _header_json(received: Received) -> dict[str, Any]:
    status = status_name(received.message.header.status)
    return {"status": status, "age_s": received.age_s, "replay": received.is_replay}


class MessageCache:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        prefixes = (DETECTIONS_PREFIX, SEGMENTS_PREFIX, HEALTH_TOPIC)
        self._socket = connection.subscribe(*(one.encode() for one in prefixes), newest_only=False)
        self._newest: dict[str, Received] = {}
        self._run_id = ""
        self._polled_s = -_BROWSER_GONE_S

    def listen(self) -> None:
        """Receives messages until it is interrupted."""
        clocks, previewing = ClockSync(self._connection), False
        with closing(self._connection):
            while True:
                # Previews cost the service time, so they are asked for only while a page is open.
                if previewing != (time.monotonic() - self._polled_s < _BROWSER_GONE_S):
                    previewing = not previewing
                    change = self._socket.subscribe if previewing else self._socket.unsubscribe
                    change(PREVIEW_PREFIX)
                if self._socket.poll(100):
                    with suppress(Unavailable):
                        self._store(self._socket.recv(), clocks)

    def _store(self, frame: bytes, clocks: ClockSync) -> None:
        topic, message = parse_frame(frame)
        if message.header.run_id != self._run_id:  # its cameras may be others
            self._run_id, self._newest = message.header.run_id, {}
        if topic in self._newest or len(self._newest) < _MAX_TOPICS:
            self._newest[topic] = clocks.receive(message)

    def preview(self, camera: str) -> bytes | None:
        newest = self._newest.get(PREVIEW_PREFIX + camera)
        return newest.message.jpeg if newest else None

    def state(self) -> dict[str, Any]:
        self._polled_s = time.monotonic()
        cameras: dict[str, dict[str, Any]] = {}
        state: dict[str, Any] = {"endpoint": self._connection.endpoint}
        for topic, newest in sorted(self._newest.copy().items()):
            message, (kind, _, camera) = newest.message, topic.partition("/")
            if camera:
                fields = _header_json(newest) | {"frame": message.frame} | _content_json(message)
                cameras.setdefault(camera, {"name": camera})[kind] = fields
            elif isinstance(message, pb.Health):
                fields = MessageToDict(message, preserving_proto_field_name=True)
                state[kind] = fields | _header_json(newest)
        return state | {"cameras": list(cameras.values())}


def _content_json(message: Any) -> dict[str, Any]:
    if isinstance(message, pb.LabelMap):
        shares = zip(message.labels, np.nan_to_num(message.class_shares).tolist(), strict=False)
        return {"shares": list(shares)}
    if not isinstance(message, pb.DetectionList):
        return {}
    names = ("label", "class_id", "score", "azimuth_deg", "elevation_deg")
    found = Seen.from_message(message).detections
    return {"objects": [{name: getattr(one, name) for name in names} for one in found]}


class ViewerServer(ThreadingHTTPServer):
    def __init__(self, cache: MessageCache, port: int, max_age_s: float, *, is_open: bool) -> None:
        self.cache, self.max_age_s, self.is_open = cache, max_age_s, is_open
        try:
            super().__init__(("0.0.0.0" if is_open else "127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise OutputError(f"cannot serve on port {port} ({error}); choose another") from None


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    protocol_version = "HTTP/1.1"
    timeout = 10
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # a closed tab
            super().handle()

    def do_GET(self) -> None:
        path, cache = self.path.partition("?")[0], self.server.cache
        if not (self.server.is_open or _is_loopback_host(self.headers.get("Host", ""))):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif path in _FILES:
            name, kind = _FILES[path]
            self._respond(files("ringsight.viewer").joinpath(name).read_bytes(), kind)
        elif path == "/state":
            state = cache.state() | {"max_age_s": self.server.max_age_s}
            self._respond(json.dumps(state).encode(), "application/json")
        elif path.startswith("/preview/") and (jpeg := cache.preview(unquote(path[9:]))):
            self._respond(jpeg, "image/jpeg")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _respond(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Logs nothing, as the page makes ten requests a second."""


def _is_loopback_host(host: str) -> bool:
    """Checks the Host header, so that no web page can read the camera by DNS rebinding."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
