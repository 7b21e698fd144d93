"""The live MAVLink link. It requests messages and the time, and never commands the aircraft."""

import re
import socket
import threading
import time
from collections import defaultdict, deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import serial
from pymavlink.dialects.v20 import common as mavlink

from ringsight.errors import ConfigError, first_line
from ringsight.telemetry.pose import POSE_MESSAGES, AircraftPose, PoseHistory

_WAIT_S = 0.05
_UDP = re.compile(r"(udp|udpin|udpout):(?://)?([\w.-]+):(\d{1,5})")
_ARRIVAL_WINDOW_NS = 5 * 10**9
_MAX_LINK_DELAY_NS = 2 * 10**9
_STAMP_NS = 2 * 10**6  # the autopilot's stamps are whole milliseconds
_DRIFT = 200e-6
_MAX_UNCERTAINTY_NS = 50_000_000
_KEPT_SAMPLES = 4000
_POSITION_HZ = 10
_TICK_S = 0.25
_HEARTBEAT_TICKS, _REQUEST_TICKS = 4, 8
_RETRY_S = 1.0
_FRESH_NS = 150_000_000
_LOWER_RATES_HZ, _RETRY_EVERY = (40.0, 20.0), 15
_QUATERNION = mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION
_POSITION = mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT


class _UdpPort:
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

    def reply_to_sender(self) -> None:
        self._peer = self._sender

    def write(self, data: bytes) -> None:
        if self._peer:
            self._socket.sendto(data, self._peer)

    def close(self) -> None:
        self._socket.close()


class _SerialPort:
    def __init__(self, path: str, baud: int) -> None:
        self._port = serial.Serial(path, baud, timeout=_WAIT_S, write_timeout=0.5, exclusive=True)

    def read(self) -> bytes:
        return bytes(self._port.read(max(1, self._port.in_waiting)))

    def reply_to_sender(self) -> None:
        """Does nothing, as a serial port has only one peer."""

    def write(self, data: bytes) -> None:
        self._port.write(data)

    def close(self) -> None:
        self._port.close()


class _BootEstimate(NamedTuple):
    made_ns: int
    boot_ns: int
    round_trip_ns: int = 0

    def uncertainty_ns(self, now_ns: int) -> float:
        return self.round_trip_ns / 2 + (now_ns - self.made_ns) * _DRIFT


class BootClock:
    """Estimates when the autopilot booted, on this machine's monotonic clock.

    The clock offset comes from the recent TIMESYNC exchange with the shortest round trip. If
    TIMESYNC is never answered, it comes from the message that arrived soonest after its stamp.
    """

    def __init__(self) -> None:
        self._arrivals: deque[_BootEstimate] = deque()  # rising in both fields
        self._exchange: _BootEstimate | None = None
        self._epochs_agree = False
        self.boot_ns: int | None = None  # None also while the link is too slow to tell
        self.round_trip_ns: int | None = None  # None while arrival times are used

    def add_arrival(self, since_boot_ns: int, arrived_ns: int) -> None:
        arrivals, estimate = self._arrivals, _BootEstimate(arrived_ns, arrived_ns - since_boot_ns)
        while arrivals and arrivals[-1].boot_ns >= estimate.boot_ns:
            arrivals.pop()
        arrivals.append(estimate)
        while arrivals[0].made_ns < arrived_ns - _ARRIVAL_WINDOW_NS:
            arrivals.popleft()
        best, latest_possible_ns = self._exchange, arrivals[0].boot_ns
        if best is None:
            self.boot_ns = latest_possible_ns
            return
        # Until they have agreed once, TIMESYNC may count from another epoch than the stamps.
        link_ns = latest_possible_ns - best.boot_ns
        self._epochs_agree |= -best.round_trip_ns - _STAMP_NS <= link_ns <= _MAX_LINK_DELAY_NS
        if best.uncertainty_ns(arrived_ns) > _MAX_UNCERTAINTY_NS:
            self.boot_ns, self.round_trip_ns = None, best.round_trip_ns
        elif self._epochs_agree:
            self.boot_ns = min(best.boot_ns, latest_possible_ns)
            self.round_trip_ns = best.round_trip_ns
        else:
            self.boot_ns, self.round_trip_ns = latest_possible_ns, None

    def add_exchange(self, sent_ns: int, since_boot_ns: int, answered_ns: int) -> None:
        boot_ns = (sent_ns + answered_ns) // 2 - since_boot_ns
        new = _BootEstimate(answered_ns, boot_ns, answered_ns - sent_ns)
        old = self._exchange or new
        new_ns, old_ns = new.uncertainty_ns(answered_ns), old.uncertainty_ns(answered_ns)
        contradicts = abs(new.boot_ns - old.boot_ns) > new_ns + old_ns + _STAMP_NS
        self._exchange = new if new_ns <= old_ns or contradicts else old


class RateRequest:
    """Picks the message rate to request, stepping down when ArduPilot refuses a high one."""

    def __init__(self) -> None:
        self._failures = 0
        self._is_waiting = False

    def next_hz(self, rate_hz: float, wanted_hz: float) -> float | None:
        """Returns the rate to request now, if any. It never lowers another program's rate."""
        steps = [min(one, wanted_hz) for one in (wanted_hz, wanted_hz, *_LOWER_RATES_HZ)]
        if rate_hz >= 0.8 * steps[min(self._failures, len(steps) - 1)]:
            self._is_waiting = False
            return None
        self._failures += self._is_waiting
        self._is_waiting = True
        if self._failures < len(steps):
            return steps[self._failures] if rate_hz < 0.8 * steps[self._failures] else None
        return None if self._failures % _RETRY_EVERY else steps[-1]


@dataclass
class _LinkState:
    """What is known since the autopilot's boot. It is replaced whole, so no reader mixes two."""

    history: PoseHistory = field(default_factory=lambda: PoseHistory(_KEPT_SAMPLES))
    clock: BootClock = field(default_factory=BootClock)
    requests: dict[int, RateRequest] = field(default_factory=lambda: defaultdict(RateRequest))


class TelemetryLink:
    def __init__(
        self, address: str, baud: int, system_id: int, component_id: int, attitude_hz: float
    ) -> None:
        udp = _UDP.fullmatch(address)
        if not (address.startswith("/") or (udp and int(udp[3]) < 65536)):
            raise ConfigError(
                f"the telemetry source {address!r} is of no known kind; give a serial device, "
                "udpin:127.0.0.1:14540 to listen, or udpout:HOST:PORT"
            )
        self._address, self._baud, self._attitude_hz = address, baud, attitude_hz
        self._autopilot = system_id, component_id
        self._state = _LinkState()
        self._timesyncs_ns: deque[int] = deque(maxlen=16)
        self._other_senders: frozenset[tuple[int, int]] = frozenset()
        self._port_fault, self._heard_s = "", -_RETRY_S
        self._stopped = threading.Event()
        self.reboots = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="telemetry", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def pose_at(self, captured_ns: int) -> AircraftPose | None:
        state = self._state
        boot_ns = state.clock.boot_ns
        return None if boot_ns is None else state.history.pose_at((captured_ns - boot_ns) / 1e6)

    @property
    def attitude_rate_hz(self) -> float:
        return self._state.history.attitude_rate_hz if self._attitude_age_ns() < 10**9 else 0.0

    @property
    def round_trip_ns(self) -> int | None:
        return self._state.clock.round_trip_ns

    def _attitude_age_ns(self) -> float:
        state = self._state
        boot_ns, times_ms = state.clock.boot_ns, state.history.attitude_times_ms
        if boot_ns is None or times_ms is None:
            return float("inf")
        return time.monotonic_ns() - boot_ns - times_ms[1] * 10**6

    def fault(self) -> str:
        """Says why there is no pose, or returns "" if there is one."""
        age_ns = self._attitude_age_ns()
        if self._port_fault:
            return self._port_fault
        if self._state.clock.boot_ns is None and self.round_trip_ns:
            return f"TIMESYNC on {self._address} is too slow, or has stopped: times are not known"
        if age_ns == float("inf"):
            heard = ", ".join("{}/{}".format(*one) for one in sorted(self._other_senders))
            autopilot = "system {} component {}".format(*self._autopilot)
            fault = f"no attitude from {autopilot} on {self._address}"
            return f"{fault}; heard {heard}" if heard else fault
        if age_ns > _FRESH_NS:
            return f"the newest attitude is stale: the link on {self._address} is lost or slow"
        if not self.pose_at(time.monotonic_ns() - round(age_ns)):
            return "attitudes come too seldom; raise the autopilot's rate for them"
        return ""

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                with closing(self._open_port()) as port:
                    self._port_fault = ""
                    self._serve(port)
            except Exception as error:  # perception goes on without telemetry
                self._port_fault = f"{self._address} cannot be used ({first_line(error)})"
                self._stopped.wait(_RETRY_S)

    def _open_port(self) -> _UdpPort | _SerialPort:
        if udp := _UDP.fullmatch(self._address):
            return _UdpPort((udp[2], int(udp[3])), listens=udp[1] != "udpout")
        return _SerialPort(self._address, self._baud)

    def _serve(self, port: _UdpPort | _SerialPort) -> None:
        mav = mavlink.MAVLink(port, self._autopilot[0], mavlink.MAV_COMP_ID_ONBOARD_COMPUTER)
        mav.robust_parsing = True
        ticks, due_s = 0, 0.0
        while not self._stopped.is_set():
            data, arrived_ns = port.read(), time.monotonic_ns()
            for message in mav.parse_buffer(data) or ():
                sender = message.get_srcSystem(), message.get_srcComponent()
                if sender == self._autopilot:
                    port.reply_to_sender()
                    self._heard_s = arrived_ns / 1e9
                    self._receive(message, arrived_ns)
                elif message.get_type() == "HEARTBEAT" and len(self._other_senders) < 8:
                    self._other_senders |= {sender}
            if time.monotonic() >= due_s:
                self._send_periodic(mav, ticks)
                ticks, due_s = ticks + 1, time.monotonic() + _TICK_S

    def _receive(self, message: Any, arrived_ns: int) -> None:
        kind = message.get_type()
        if kind == "TIMESYNC" and message.tc1 and message.ts1 in self._timesyncs_ns:
            self._state.clock.add_exchange(message.ts1, message.tc1, arrived_ns)
        elif kind in POSE_MESSAGES:
            if self._state.history.is_rebooted_by(message):
                self._state, self.reboots = _LinkState(), self.reboots + 1
                self._timesyncs_ns.clear()
            self._state.clock.add_arrival(message.time_boot_ms * 10**6, arrived_ns)
            self._state.history.add(message)

    def _send_periodic(self, mav: Any, ticks: int) -> None:
        self._timesyncs_ns.append(time.monotonic_ns())
        mav.timesync_send(0, self._timesyncs_ns[-1])
        if ticks % _HEARTBEAT_TICKS == 0:
            kind = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
            mav.heartbeat_send(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE)
        state = self._state
        if ticks % _REQUEST_TICKS != 2 or time.monotonic() - self._heard_s > _RETRY_S:
            return
        needs = {
            _QUATERNION: (state.history.quaternion_rate_hz, self._attitude_hz),
            _POSITION: (state.history.height_rate_hz, _POSITION_HZ),
        }
        for message_id, (rate_hz, wanted_hz) in needs.items():
            if asked_hz := state.requests[message_id].next_hz(rate_hz, wanted_hz):
                request = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, 0, message_id, 1e6 / asked_hz
                mav.command_long_send(*self._autopilot, *request, 0, 0, 0, 0, 0)
