"""Listens to one autopilot. It asks for messages and for the time, and never commands anything."""

import threading
import time
from collections import defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from ringsight.errors import first_line
from ringsight.telemetry.boot_clock import BootClock
from ringsight.telemetry.history import POSE_MESSAGES, History
from ringsight.telemetry.ports import Port, check_address, open_port
from ringsight.telemetry.pose import Pose

_KEPT_SAMPLES = 4000
_POSITION_HZ = 10
_TICK_S = 0.25
_HEARTBEAT_TICKS, _REQUEST_TICKS = 4, 8
_RETRY_S = 1.0
_FRESH_NS = 150_000_000
_LOWER_RATES_HZ, _RARELY = (40.0, 20.0), 15
_QUATERNION = mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION
_POSITION = mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT


class RateRequest:
    """ArduPilot refuses a rate near that of its main loop, so lower ones are tried, then rarely."""

    def __init__(self) -> None:
        self._failures = 0
        self._is_waiting = False

    def next_hz(self, rate_hz: float, wanted_hz: float) -> float | None:
        """Only for what is too slow: another program may have asked for more."""
        steps = [min(one, wanted_hz) for one in (wanted_hz, wanted_hz, *_LOWER_RATES_HZ)]
        if rate_hz >= 0.8 * steps[min(self._failures, len(steps) - 1)]:
            self._is_waiting = False
            return None
        self._failures += self._is_waiting
        self._is_waiting = True
        if self._failures < len(steps):
            return steps[self._failures] if rate_hz < 0.8 * steps[self._failures] else None
        return None if self._failures % _RARELY else steps[-1]


@dataclass
class _Boot:
    """Replaced as a whole, so that no reader mixes two boots."""

    history: History = field(default_factory=lambda: History(_KEPT_SAMPLES))
    clock: BootClock = field(default_factory=BootClock)
    requests: dict[int, RateRequest] = field(default_factory=lambda: defaultdict(RateRequest))


class TelemetryLink:
    def __init__(
        self, address: str, baud: int, system_id: int, component_id: int, attitude_hz: float
    ) -> None:
        check_address(address)
        self._address, self._baud, self._attitude_hz = address, baud, attitude_hz
        self._autopilot = system_id, component_id
        self._boot = _Boot()
        self._questions_ns: deque[int] = deque(maxlen=16)
        self._strangers: frozenset[tuple[int, int]] = frozenset()
        self._port_fault, self._heard_s = "", -_RETRY_S
        self._stopped = threading.Event()
        self.reboots = 0

    def start(self) -> None:
        threading.Thread(target=self._run, name="telemetry", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def pose_at(self, captured_ns: int) -> Pose | None:
        boot = self._boot
        boot_ns = boot.clock.boot_ns
        return None if boot_ns is None else boot.history.pose_at((captured_ns - boot_ns) / 1e6)

    @property
    def attitude_rate_hz(self) -> float:
        return self._boot.history.attitude_rate_hz if self._attitude_age_ns() < 10**9 else 0.0

    @property
    def round_trip_ns(self) -> int | None:
        return self._boot.clock.round_trip_ns

    def _attitude_age_ns(self) -> float:
        boot = self._boot
        boot_ns, times_ms = boot.clock.boot_ns, boot.history.attitude_times_ms
        if boot_ns is None or times_ms is None:
            return float("inf")
        return time.monotonic_ns() - boot_ns - times_ms[1] * 10**6

    def fault(self) -> str:
        """Why there is no pose; empty if there is one."""
        age_ns = self._attitude_age_ns()
        if self._port_fault:
            return self._port_fault
        if self._boot.clock.boot_ns is None and self.round_trip_ns:
            return f"TIMESYNC on {self._address} is too slow, or has stopped: times are not known"
        if age_ns == float("inf"):
            heard = ", ".join("{}/{}".format(*one) for one in sorted(self._strangers))
            whom = "system {} component {}".format(*self._autopilot)
            return f"no attitude from {whom} on {self._address}" + f"; heard {heard}" * bool(heard)
        if age_ns > _FRESH_NS:
            return f"the newest attitude is stale: the link on {self._address} is lost or slow"
        if not self.pose_at(time.monotonic_ns() - round(age_ns)):
            return "attitudes come too seldom; raise the autopilot's rate for them"
        return ""

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                with closing(open_port(self._address, self._baud)) as port:
                    self._port_fault = ""
                    self._converse(port)
            except Exception as error:  # perception goes on without telemetry
                self._port_fault = f"{self._address} cannot be used ({first_line(error)})"
                self._stopped.wait(_RETRY_S)

    def _converse(self, port: Port) -> None:
        talk = mavlink.MAVLink(port, self._autopilot[0], mavlink.MAV_COMP_ID_ONBOARD_COMPUTER)
        talk.robust_parsing = True
        ticks, due_s = 0, 0.0
        while not self._stopped.is_set():
            data, arrived_ns = port.read(), time.monotonic_ns()
            for message in talk.parse_buffer(data) or ():
                sender = message.get_srcSystem(), message.get_srcComponent()
                if sender == self._autopilot:
                    port.keep_sender()
                    self._heard_s = arrived_ns / 1e9
                    self._take(message, arrived_ns)
                elif message.get_type() == "HEARTBEAT" and len(self._strangers) < 8:
                    self._strangers |= {sender}
            if time.monotonic() >= due_s:
                self._speak(talk, ticks)
                ticks, due_s = ticks + 1, time.monotonic() + _TICK_S

    def _take(self, message: Any, arrived_ns: int) -> None:
        kind = message.get_type()
        if kind == "TIMESYNC" and message.tc1 and message.ts1 in self._questions_ns:
            self._boot.clock.note_exchange(message.ts1, message.tc1, arrived_ns)
        elif kind in POSE_MESSAGES:
            if self._boot.history.is_rebooted_by(message):
                self._boot, self.reboots = _Boot(), self.reboots + 1
                self._questions_ns.clear()
            self._boot.clock.note_arrival(message.time_boot_ms * 10**6, arrived_ns)
            self._boot.history.add(message)

    def _speak(self, talk: Any, ticks: int) -> None:
        self._questions_ns.append(time.monotonic_ns())
        talk.timesync_send(0, self._questions_ns[-1])
        if ticks % _HEARTBEAT_TICKS == 0:
            kind = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
            talk.heartbeat_send(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE)
        boot = self._boot
        if ticks % _REQUEST_TICKS != 2 or time.monotonic() - self._heard_s > _RETRY_S:
            return
        needs = {
            _QUATERNION: (boot.history.quaternion_rate_hz, self._attitude_hz),
            _POSITION: (boot.history.height_rate_hz, _POSITION_HZ),
        }
        for message_id, (rate_hz, wanted_hz) in needs.items():
            if asked_hz := boot.requests[message_id].next_hz(rate_hz, wanted_hz):
                request = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, 0, message_id, 1e6 / asked_hz
                talk.command_long_send(*self._autopilot, *request, 0, 0, 0, 0, 0)
