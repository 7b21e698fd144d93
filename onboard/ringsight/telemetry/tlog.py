"""Reads a ground station's .tlog, in which each MAVLink packet follows 8 bytes of microseconds."""

import logging
import mmap
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from ringsight.errors import SourceError
from ringsight.files import require_file
from ringsight.telemetry.pose import POSE_MESSAGES, AircraftPose, PoseHistory

_log = logging.getLogger(__name__)

_STAMP_BYTES = 8
_LATE_MS = 10_000
_MAX_BYTES = 2 << 30
_IDS = [getattr(mavlink, f"MAVLINK_MSG_ID_{name}") for name in POSE_MESSAGES]
_ID = b"[" + re.escape(bytes(_IDS)) + b"]"
# Only these packets' headers, in MAVLink 2 or 1: the rest of a log is never decoded.
_HEADER = re.compile(rb"(?=\xfd.[\0\1]...." + _ID + rb"\0\0|\xfe...." + _ID + b")", re.DOTALL)


def _pose_messages(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields each pose message whose checksum holds, with its log time in microseconds."""
    decoder = mavlink.MAVLink(None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start in [match.start() for match in _HEADER.finditer(content, _STAMP_BYTES)]:
            marker, length, flags = content[start : start + 3]
            length += 12 + 13 * flags if marker == mavlink.PROTOCOL_MARKER_V2 else 8
            try:
                message = decoder.decode(bytearray(content[start : start + length]))
            except mavlink.MAVError:
                continue
            yield int.from_bytes(content[start - _STAMP_BYTES : start], "big"), message


class _LoggedBoot:
    def __init__(self) -> None:
        self.history = PoseHistory()
        self.booted_ms = float("inf")  # on the log's clock, from the least delayed message


class TelemetryLog:
    def __init__(
        self, path: Path, system_id: int | None, component_id: int, offset_s: float
    ) -> None:
        """The first frame was taken `offset_s` after the log's first attitude."""
        require_file(path, "telemetry log", SourceError)
        if path.stat().st_size > _MAX_BYTES:
            raise SourceError(f"{path} is over {_MAX_BYTES >> 30} GB; cut out the flight")
        vehicles: dict[int, list[_LoggedBoot]] = defaultdict(lambda: [_LoggedBoot()])
        for logged_us, message in _pose_messages(path):
            if message.get_srcComponent() != component_id:
                continue
            boots = vehicles[message.get_srcSystem()]
            booted_ms = logged_us / 1e3 - message.time_boot_ms
            # After a long silence, the uptime can be higher than before despite a reboot.
            booted_later = booted_ms > boots[-1].booted_ms + _LATE_MS
            if booted_later or boots[-1].history.is_rebooted_by(message):
                boots.append(_LoggedBoot())
            boots[-1].history.add(message)
            boots[-1].booted_ms = min(boots[-1].booted_ms, booted_ms)
        with_attitude = {
            system: kept
            for system, boots in vehicles.items()
            if (kept := [boot for boot in boots if boot.history.attitude_times_ms])
        }
        self._path, self._boots = (
            path,
            with_attitude[_choose_system(path, sorted(with_attitude), system_id)],
        )
        times_ms = self._boots[0].history.attitude_times_ms
        assert times_ms is not None
        self._first_frame_ms = times_ms[0] + 1e3 * offset_s
        self._has_warned = False

    def pose_at(self, captured_ns: int) -> AircraftPose | None:
        time_ms, origin_ms = self._first_frame_ms + captured_ns / 1e6, self._boots[0].booted_ms
        poses = (
            boot.history.pose_at(time_ms - (boot.booted_ms - origin_ms)) for boot in self._boots
        )
        pose = next(filter(None, poses), None)
        if pose is None and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s has no attitude for the frame at %.2f s; such frames have no world fields",
                self._path,
                captured_ns / 1e9,
            )
        return pose


def _choose_system(path: Path, systems: list[int], wanted: int | None) -> int:
    if not systems:
        raise SourceError(f"{path} holds no autopilot's attitude; give a MAVLink .tlog")
    if wanted is None and len(systems) == 1:
        return systems[0]
    if (wanted or 1) not in systems:
        found = ", ".join(map(str, systems))
        raise SourceError(f"{path} has the systems {found}; choose one with --system-id")
    return wanted or 1
