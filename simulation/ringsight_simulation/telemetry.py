"""The MAVLink 2 messages that an autopilot would send during a flight."""

import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import common as mavlink
from pymavlink.quaternion import QuaternionBase

from ringsight.files import atomic_write
from ringsight_simulation.flights import Flight, velocities

_EQUATOR_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # WGS 84
_START_UNIX_US = 1_800_000_000 * 10**6


@dataclass(frozen=True, kw_only=True)
class Autopilot:
    system_id: int = 1
    attitude_hz: float = 100.0
    position_hz: float = 20.0
    booted_s: float = 60.0  # how long before the flight's time 0
    home: tuple[float, float, float] = (47.397742, 8.545594, 488.0)  # degrees; metres above the sea

    def messages(self, flight: Flight, seconds: float) -> Iterator[tuple[float, bytes]]:
        """Yields each packet with the flight's time, in order, from 0 to at least `seconds`."""
        streams = (
            (1.0, self._heartbeat),
            (self.attitude_hz, self._attitude),
            (self.position_hz, self._position),
        )
        # Times are whole milliseconds, like the stamps: 0.5 ms of a fast yaw is 0.1 degrees.
        schedule = sorted(
            (round(1000 * count / rate_hz), stream)
            for stream, (rate_hz, _) in enumerate(streams)
            for count in range((math.ceil if stream else math.floor)(seconds * rate_hz) + 1)
        )
        link = mavlink.MAVLink(None, self.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1)
        for time_ms, stream in schedule:
            boot_ms = round(1000 * self.booted_s) + time_ms
            for message in streams[stream][1](flight, time_ms / 1000, boot_ms):
                yield time_ms / 1000, bytes(message.pack(link))
                link.seq = (link.seq + 1) % 256

    def latitude_longitude(self, north_m: float, east_m: float) -> tuple[float, float]:
        """Converts a position near the world's origin to degrees."""
        latitude, longitude, _ = self.home
        w_squared = 1 - _ECCENTRICITY_SQUARED * math.sin(math.radians(latitude)) ** 2
        meridian_m = _EQUATOR_M * (1 - _ECCENTRICITY_SQUARED) / w_squared**1.5
        parallel_m = _EQUATOR_M / math.sqrt(w_squared) * math.cos(math.radians(latitude))
        north_deg, east_deg = math.degrees(north_m / meridian_m), math.degrees(east_m / parallel_m)
        return latitude + north_deg, longitude + east_deg

    def _heartbeat(self, flight: Flight, time_s: float, boot_ms: int) -> Iterator[Any]:
        kind = mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_GENERIC
        armed = mavlink.MAV_MODE_FLAG_SAFETY_ARMED
        yield mavlink.MAVLink_heartbeat_message(*kind, armed, 0, mavlink.MAV_STATE_ACTIVE, 3)

    def _attitude(self, flight: Flight, time_s: float, boot_ms: int) -> Iterator[Any]:
        pose, (_, rates) = flight(time_s), velocities(flight, time_s)
        angles_deg = np.array([pose.roll_deg, pose.pitch_deg, pose.yaw_deg])
        angles = np.radians((angles_deg + 180) % 360 - 180)
        quaternion = QuaternionBase(angles).q
        yield mavlink.MAVLink_attitude_quaternion_message(boot_ms, *quaternion, *rates)
        yield mavlink.MAVLink_attitude_message(boot_ms, *angles, *rates)

    def _position(self, flight: Flight, time_s: float, boot_ms: int) -> Iterator[Any]:
        pose, (velocity, _) = flight(time_s), velocities(flight, time_s)
        north_m, east_m, down_m = pose.position_ned
        yield mavlink.MAVLink_global_position_int_message(
            boot_ms,
            *(round(degrees * 1e7) for degrees in self.latitude_longitude(north_m, east_m)),
            round((self.home[2] - down_m) * 1000),
            round(-down_m * 1000),
            *np.rint(velocity * 100).clip(-32767, 32767).astype(int).tolist(),
            round(pose.yaw_deg * 100) % 36000,
        )
        yield mavlink.MAVLink_local_position_ned_message(boot_ms, *pose.position_ned, *velocity)


def write_tlog(path: Path, messages: Iterable[tuple[float, bytes]]) -> None:
    """Logs packets as a ground station does: each after its time in microseconds since 1970."""
    with atomic_write(path) as draft, draft.open("wb") as log:
        for time_s, packet in messages:
            log.write(struct.pack(">Q", _START_UNIX_US + round(time_s * 1e6)) + packet)
