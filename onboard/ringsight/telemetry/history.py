"""One autopilot's messages since its boot, and its pose at any moment between them."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.rotations import quaternion_from_euler, slerp
from ringsight.telemetry.pose import Pose

POSE_MESSAGES = ("ATTITUDE_QUATERNION", "ATTITUDE", "GLOBAL_POSITION_INT", "LOCAL_POSITION_NED")
_REBOOT_MS = 2000  # time has gone back by more than any reordering
_HIGHEST_SEASIDE_MM = 200_000
_GREATEST_STEP_M = 30  # between two heights; more means that home has moved
_LEAST_BASE_MS = 15  # stamps are whole milliseconds, so closer samples give a poor rate


class _Series:
    """One thread adds; any may read."""

    def __init__(self, widest_gap_ms: float, farthest_ahead_ms: float, most: float) -> None:
        self._widest_gap_ms, self._farthest_ahead_ms = widest_gap_ms, farthest_ahead_ms
        self._most = most
        self.samples: list[tuple[int, Floats]] = []
        self.usable_from_ms = math.inf  # when two samples first came close enough together

    def add(self, time_ms: int, value: Floats) -> None:
        if np.isfinite(value).all() and not (self.samples and time_ms <= self.samples[-1][0]):
            if self.samples and time_ms - self.samples[-1][0] <= self._widest_gap_ms:
                self.usable_from_ms = min(self.usable_from_ms, self.samples[-1][0])
            self.samples.append((time_ms, value))
            if len(self.samples) > 2 * self._most:
                self.samples = self.samples[-int(self._most) :]

    def around(self, time_ms: float) -> tuple[Floats, Floats, float] | None:
        """Two values and the share of the way between them, which is above 1 past the newest."""
        samples = self.samples
        count = len(samples)
        if count < 2 or time_ms < samples[0][0] - 1:
            return None
        after = max(1, min(bisect_left(samples, time_ms, 0, count, key=lambda s: s[0]), count - 1))
        end_ms, end = samples[after]
        before = after - 1
        while time_ms > end_ms and before and end_ms - samples[before][0] < _LEAST_BASE_MS:
            before -= 1
        start_ms, start = samples[before]
        if end_ms - start_ms > self._widest_gap_ms or time_ms - end_ms > self._farthest_ahead_ms:
            return None
        return start, end, (time_ms - start_ms) / (end_ms - start_ms)

    def rate_hz(self, now_ms: int) -> float:
        recent = self.samples[-20:]
        if len(recent) < 2 or now_ms - recent[-1][0] > self._widest_gap_ms:
            return 0.0
        return 1e3 * (len(recent) - 1) / (recent[-1][0] - recent[0][0])


class History:
    def __init__(self, most_samples: float = math.inf) -> None:
        # Apart, as ArduPlane trims its angles and not its quaternion.
        self._quaternions, self._angles = (_Series(300, 100, most_samples) for _ in range(2))
        self._heights, self._local_heights, self._places = (
            _Series(1200, 1200, most_samples) for _ in range(3)
        )
        self.newest_ms = 0

    def is_rebooted_by(self, message: Any) -> bool:
        return bool(message.time_boot_ms < self.newest_ms - _REBOOT_MS)

    def add(self, message: Any) -> None:
        """One of POSE_MESSAGES."""
        kind, time_ms = message.get_type(), message.time_boot_ms
        self.newest_ms = max(self.newest_ms, time_ms)
        if kind == "ATTITUDE_QUATERNION":
            turn = np.array([message.q1, message.q2, message.q3, message.q4])
            if abs((length := np.linalg.norm(turn)) - 1) < 0.01:  # all zeros means none yet
                self._quaternions.add(time_ms, turn / length)
        elif kind == "ATTITUDE":
            angles = message.roll, message.pitch, message.yaw
            if all(map(math.isfinite, angles)):
                self._angles.add(time_ms, quaternion_from_euler(*angles))
        elif kind == "LOCAL_POSITION_NED":
            self._local_heights.add(time_ms, np.array([-message.z]))
        else:
            # Until it has a home, PX4 gives the altitude above the sea here.
            if not message.relative_alt == message.alt > _HIGHEST_SEASIDE_MM:
                self._heights.add(time_ms, np.array([message.relative_alt / 1e3]))
            if message.lat or message.lon:  # both are 0 without a fix
                self._places.add(time_ms, np.array([message.lat, message.lon]) / 1e7)

    @property
    def attitude_times_ms(self) -> tuple[int, int] | None:
        """Of the first and the newest."""
        firsts = [one.samples[0][0] for one in (self._quaternions, self._angles) if one.samples]
        newest = self._attitudes_at(self.newest_ms).samples or self._quaternions.samples
        return (min(firsts), newest[-1][0]) if newest else None

    def _attitudes_at(self, time_ms: float) -> _Series:
        is_early = time_ms < self._quaternions.usable_from_ms - 1
        return self._angles if is_early else self._quaternions

    @property
    def attitude_rate_hz(self) -> float:
        return self._attitudes_at(self.newest_ms).rate_hz(self.newest_ms)

    @property
    def quaternion_rate_hz(self) -> float:
        return self._quaternions.rate_hz(self.newest_ms)

    @property
    def height_rate_hz(self) -> float:
        return self._heights.rate_hz(self.newest_ms)

    def pose_at(self, time_ms: float) -> Pose | None:
        if (attitudes := self._attitudes_at(time_ms).around(time_ms)) is None:
            return None
        # The local origin need not be home, so the two heights must never take turns.
        heights = self._heights if self._heights.samples else self._local_heights
        height = place = None
        if (found := heights.around(time_ms)) and abs(found[1] - found[0]) < _GREATEST_STEP_M:
            height = float((found[0] + (found[1] - found[0]) * found[2])[0])
        if places := self._places.around(time_ms):
            start, end, share = places
            moved = (end - start + 180) % 360 - 180  # also across the date line
            place = float(start[0] + moved[0] * share), float(start[1] + moved[1] * share)
        return Pose(slerp(*attitudes), height, place)
