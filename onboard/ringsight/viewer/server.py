"""Serves the page, its state and the previews."""

import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit

from ringsight.errors import OutputError
from ringsight.viewer.feed import Feed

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


class Viewer(ThreadingHTTPServer):
    def __init__(self, feed: Feed, port: int, max_age_s: float, *, is_open: bool) -> None:
        self.feed, self.max_age_s, self.is_open = feed, max_age_s, is_open
        try:
            super().__init__(("0.0.0.0" if is_open else "127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise OutputError(f"cannot serve on port {port} ({error}); choose another") from None


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    protocol_version = "HTTP/1.1"
    timeout = 10
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # a closed tab
            super().handle()

    def do_GET(self) -> None:
        path, feed = self.path.partition("?")[0], self.server.feed
        if not (self.server.is_open or _is_this_machine(self.headers.get("Host", ""))):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif path in _FILES:
            name, kind = _FILES[path]
            self._answer(files("ringsight.viewer").joinpath(name).read_bytes(), kind)
        elif path == "/state":
            state = feed.state() | {"max_age_s": self.server.max_age_s}
            self._answer(json.dumps(state).encode(), "application/json")
        elif path.startswith("/preview/") and (jpeg := feed.preview(unquote(path[9:]))):
            self._answer(jpeg, "image/jpeg")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _answer(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Ten requests a second are no news."""


def _is_this_machine(host: str) -> bool:
    """A web page could otherwise point its own name at loopback, and read the camera."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
