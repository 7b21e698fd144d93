"""Who may reach a publisher, and whether its endpoint is free."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import zmq

from ringsight.errors import ConfigError, OutputError
from ringsight.wire.framing import DEFAULT_ENDPOINT
from ringsight.wire.keys import read_key_pair, read_public_key


@dataclass(frozen=True)
class Access:
    secret_key: Path | None = None
    allowed_clients: Sequence[Path] = ()
    open: bool = False  # anyone on the network may listen

    def check(self, endpoint: str) -> None:
        if bool(self.secret_key) != bool(self.allowed_clients):
            raise ConfigError("CURVE needs both secret_key and allowed_clients under [publish]")
        if self.secret_key and self.open:
            raise ConfigError("[publish] has keys and is also open; keep one of the two")
        if not (self.secret_key or self.open or _is_local(endpoint)):
            raise ConfigError(
                f"anyone on the network could read {endpoint}; set secret_key and allowed_clients "
                "under [publish], or state open = true (for replay, --open)"
            )

    @contextmanager
    def guarding(self, publisher: zmq.SyncSocket) -> Iterator[None]:
        """Without an authenticator, CURVE would encrypt but admit every key."""
        if not self.secret_key:
            yield
            return
        from zmq.auth.thread import ThreadAuthenticator

        publisher.setsockopt(zmq.CURVE_SECRETKEY, read_key_pair(self.secret_key)[1])
        publisher.setsockopt(zmq.CURVE_SERVER, 1)
        allowed = _AllowedKeys(frozenset(map(read_public_key, self.allowed_clients)))
        authenticator = ThreadAuthenticator(publisher.context)
        authenticator.configure_curve_callback(credentials_provider=allowed)
        authenticator.start()
        try:
            yield
        finally:
            authenticator.stop()


@dataclass(frozen=True)
class _AllowedKeys:
    keys: frozenset[bytes]

    def callback(self, _domain: str, key: bytes) -> bool:
        return key in self.keys


def _is_local(endpoint: str) -> bool:
    transport, _, address = endpoint.partition("://")
    if transport not in ("tcp", "ipc", "inproc"):
        raise OutputError(f"cannot publish on {endpoint!r}; write it as {DEFAULT_ENDPOINT}")
    host = address.rpartition(":")[0].strip("[]")
    try:
        return transport != "tcp" or host in ("lo", "localhost") or ip_address(host).is_loopback
    except ValueError:
        return False


def bind(publisher: zmq.SyncSocket, endpoint: str) -> None:
    try:
        if endpoint.startswith("ipc://") and not endpoint.startswith(("ipc://@", "ipc://*")):
            _bind_path(publisher, Path(endpoint.removeprefix("ipc://")))
        else:
            publisher.bind(endpoint.replace("://localhost:", "://127.0.0.1:"))
    except (zmq.ZMQError, OSError) as error:
        taken = error.errno == zmq.EADDRINUSE
        raise OutputError(
            f"cannot publish on {endpoint} ({zmq.strerror(error.errno or 0)}); "
            + ("stop the program that is there, or " if taken else "")
            + "choose a free endpoint such as tcp://127.0.0.1:5591"
        ) from None


def _bind_path(publisher: zmq.SyncSocket, path: Path) -> None:
    """ZeroMQ would delete whatever is there, a file or another publisher's socket."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # two that start together must not both find it free
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(path)) == 0:
                    raise OutputError(
                        f"another program publishes on {path}; stop it or choose another"
                    )
        elif path.exists():
            raise OutputError(f"publishing on {path} would replace that file; choose another path")
        publisher.bind(f"ipc://{path}")
        # As on loopback. Other users would otherwise get no error, and no message.
        path.chmod(0o666)
    finally:
        os.close(folder)
