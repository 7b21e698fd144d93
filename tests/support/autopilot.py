"""An autopilot on a real socket or serial line, whose messages are late by a varying time."""

import heapq
import os
import random
import select
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager, suppress

import numpy as np
from pymavlink.dialects.v20 import common as mavlink
from pymavlink.quaternion import QuaternionBase

LEAST_DELAY_S, JITTER_S = 0.02, 0.01  # each way
HOME_DEG = (47.3977, 8.5456)


class Autopilot:
    """`angles_at(monotonic seconds)` gives roll, pitch and yaw in degrees."""

    def __init__(self, descriptor, angles_at, system_id=1, height_m=20):
        self.angles_at, self.height_m = angles_at, height_m
        self.booted_s, self.silent, self.heard = time.monotonic() - 100, False, []
        self._descriptor, self._flying = descriptor, True
        self._link = mavlink.MAVLink(None, system_id, 1)
        self._link.robust_parsing = True
        self._periods_s = {0: 0.5, 30: 1.0}  # the rest only on request
        self._random, self._later, self._last_due_s = random.Random(0), [], {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def reboot(self):
        self.booted_s, self._periods_s = time.monotonic() - 3, {0: 0.5, 30: 1.0}

    def _delay(self, work, message):
        """In order, as on a wire."""
        due_s = time.monotonic() + LEAST_DELAY_S + self._random.uniform(0, JITTER_S)
        due_s = self._last_due_s[work] = max(due_s, self._last_due_s.get(work, 0) + 1e-6)
        heapq.heappush(self._later, (due_s, work, message))

    def _message(self, message_id):
        boot_ms = int(1000 * (time.monotonic() - self.booted_s))
        angles = np.radians(self.angles_at(self.booted_s + boot_ms / 1000))
        if message_id == 0:
            return mavlink.MAVLink_heartbeat_message(2, 12, 0, 0, 4, 3)
        if message_id == 30:
            return mavlink.MAVLink_attitude_message(boot_ms, *angles, 0, 0, 0)
        if message_id == 31:
            return mavlink.MAVLink_attitude_quaternion_message(
                boot_ms, *QuaternionBase(angles).q, 0, 0, 0
            )
        place = (round(1e7 * degrees) for degrees in HOME_DEG)
        return mavlink.MAVLink_global_position_int_message(
            boot_ms, *place, 0, round(1000 * self.height_m), 0, 0, 0, 0
        )

    def _send(self, message):
        if not self.silent:
            with suppress(ConnectionError):
                os.write(self._descriptor, message.pack(self._link))

    def _answer(self, message):
        self.heard.append(message)
        if message.get_type() == "TIMESYNC" and not message.tc1:
            now_ns = round(1e9 * (time.monotonic() - self.booted_s))
            self._delay("_send", mavlink.MAVLink_timesync_message(now_ns, message.ts1))
        elif message.get_type() == "COMMAND_LONG" and message.command == 511:
            self._periods_s[int(message.param1)] = message.param2 / 1e6

    def _run(self):
        due_s = {}
        while self._flying:
            if select.select([self._descriptor], [], [], 0.001)[0]:
                with suppress(OSError):
                    for message in self._link.parse_buffer(os.read(self._descriptor, 4096)) or ():
                        self._delay("_answer", message)
            for message_id, period_s in self._periods_s.copy().items():
                if time.monotonic() >= due_s.get(message_id, 0):
                    due_s[message_id] = time.monotonic() + period_s
                    self._delay("_send", self._message(message_id))
            while self._later and self._later[0][0] <= time.monotonic():
                _, work, message = heapq.heappop(self._later)
                getattr(self, work)(message)

    def close(self):
        self._flying = False
        self._thread.join()


@contextmanager
def on_udp(port, angles_at, **settings):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as link:
        link.connect(("127.0.0.1", port))
        with closing(Autopilot(link.fileno(), angles_at, **settings)) as autopilot:
            yield autopilot


def in_step_with(flight, camera, period_s, angles_in_clip):
    """The attitudes of a looped clip, whose start only the service knows."""
    result = flight.wait(camera, "ok", timeout_s=60).message
    began_s = result.header.captured_ns / 1e9 - result.frame * period_s
    return lambda now_s: angles_in_clip(now_s - began_s)


def spinning(time_s):
    return 30, 10 * np.sin(time_s), (180 * time_s + 180) % 360 - 180


def log_of(seconds, *, dialect=mavlink, system=1, component=1, boot_s=50, at_s=0, angles=spinning):
    """A .tlog's records, which reach the ground station late by a varying time."""
    link, records = dialect.MAVLink(None, system, component), []
    late = np.random.default_rng(0).exponential(0.03, 50 * seconds) * (
        np.arange(50 * seconds) % 5 > 0
    )
    for step, late_s in enumerate(late):
        time_s = at_s + step / 50
        boot_ms, turn = 1000 * boot_s + 20 * step, np.radians(angles(time_s))
        for message in (
            dialect.MAVLink_attitude_message(boot_ms, *turn, 0, 0, 0),
            dialect.MAVLink_statustext_message(6, b"\xfe\x1cabc\x1e noise"),
            dialect.MAVLink_local_position_ned_message(boot_ms, 0, 0, -10 - time_s, 0, 0, 0),
        ):
            records.append(
                struct.pack(">Q", round(1e6 * (1.8e9 + time_s + late_s))) + message.pack(link)
            )
    return records
