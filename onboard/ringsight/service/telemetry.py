"""The link to the autopilot, from its configuration to its health."""

import time
from typing import TYPE_CHECKING

from ringsight.config import TelemetryConfig
from ringsight.errors import ConfigError
from ringsight.wire import ringsight_pb2 as pb

if TYPE_CHECKING:
    from ringsight.telemetry.link import TelemetryLink

_SURELY_KNOWN_NS = 300_000_000


def build_link(config: TelemetryConfig) -> "TelemetryLink | None":
    if not config.source:
        return None
    if config.source.endswith(".tlog"):
        raise ConfigError("a .tlog is for replay --telemetry; give a serial device or a UDP port")
    from ringsight.telemetry.link import TelemetryLink

    autopilot = config.system_id or 1, config.component_id
    return TelemetryLink(config.source, config.baud, *autopilot, config.attitude_hz)


def telemetry_health(link: "TelemetryLink") -> pb.TelemetryHealth:
    fault, round_trip_ns = link.fault(), link.round_trip_ns
    pose = link.pose_at(time.monotonic_ns() - _SURELY_KNOWN_NS)
    return pb.TelemetryHealth(
        ok=not fault,
        detail=fault,
        attitude_rate_hz=link.attitude_rate_hz,
        round_trip_ms=None if round_trip_ns is None else round_trip_ns / 1e6,
        reboots=link.reboots,
        has_height=not fault and pose is not None and pose.height_m is not None,
    )
