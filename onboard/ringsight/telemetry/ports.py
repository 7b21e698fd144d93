"""The serial port or UDP socket that leads to the autopilot."""

import re
import socket
from contextlib import suppress
from typing import Protocol

import serial

from ringsight.errors import ConfigError

_WAIT_S = 0.05
_UDP = re.compile(r"(udp|udpin|udpout):(?://)?([\w.-]+):(\d{1,5})")


class Port(Protocol):
    def read(self) -> bytes:
        """What has arrived, after a short wait if nothing has. Raises OSError once it is lost."""

    def keep_sender(self) -> None:
        """What was last read came from the autopilot, so that is where to write."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


def check_address(address: str) -> None:
    udp = _UDP.fullmatch(address)
    if not (address.startswith("/") or (udp and int(udp[3]) < 65536)):
        raise ConfigError(
            f"the telemetry source {address!r} is of no known kind; give a serial device, "
            "udpin:127.0.0.1:14540 to listen, or udpout:HOST:PORT"
        )


def open_port(address: str, baud: int) -> Port:
    if udp := _UDP.fullmatch(address):
        return _Udp((udp[2], int(udp[3])), listens=udp[1] != "udpout")
    return _Serial(address, baud)


class _Udp:
    def __init__(self, address: tuple[str, int], *, listens: bool) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.settimeout(_WAIT_S)
        self._sender = self._peer = None if listens else address
        try:
            (self._socket.bind if listens else self._socket.connect)(address)
        except OSError:
            self.close()
            raise

    def read(self) -> bytes:
        with suppress(TimeoutError):
            data, self._sender = self._socket.recvfrom(65536)
            return data
        return b""

    def keep_sender(self) -> None:
        self._peer = self._sender

    def write(self, data: bytes) -> None:
        if self._peer:
            self._socket.sendto(data, self._peer)

    def close(self) -> None:
        self._socket.close()


class _Serial:
    def __init__(self, path: str, baud: int) -> None:
        self._port = serial.Serial(path, baud, timeout=_WAIT_S, write_timeout=0.5, exclusive=True)

    def read(self) -> bytes:
        return bytes(self._port.read(max(1, self._port.in_waiting)))

    def keep_sender(self) -> None:
        """There is only one."""

    def write(self, data: bytes) -> None:
        self._port.write(data)

    def close(self) -> None:
        self._port.close()
