"""Formats messages as JSON objects, and as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.results import ResultMessage, Seen, status_name
from ringsight.wire.segmented import Segmented

_MAX_LISTED = 5


def result_from_message(message: ResultMessage, captured_ns: int | None = None) -> Seen | Segmented:
    if isinstance(message, pb.DetectionList):
        return Seen.from_message(message, captured_ns)
    return Segmented.from_message(message, captured_ns)


def frame_status(results: Sequence[ResultMessage]) -> str:
    """Returns "ok" if all of a frame's results are, and otherwise the first other status."""
    statuses = (message.header.status for message in results)
    return status_name(next((one for one in statuses if one != pb.STATUS_OK), pb.STATUS_OK))


def frame_json(results: Sequence[ResultMessage]) -> dict[str, Any]:
    """Merges one frame's results, from all networks, into one JSON object."""
    fields: dict[str, Any] = {}
    for message in results:
        fields |= result_from_message(message).as_json()
    return fields | {"status": frame_status(results)}


def printable(line: str) -> str:
    """Replaces control characters, since names come from files and from the network."""
    return "".join(c if c.isprintable() else "?" for c in line)


def describe_result(result: Seen | Segmented) -> list[str]:
    if result.status != "ok":
        return [result.status.upper()]
    if isinstance(result, Segmented):
        largest = sorted(result.class_shares.items(), key=lambda entry: -entry[1])[:_MAX_LISTED]
        return ["labels", *(f"| {label} {share:.0%}" for label, share in largest if share)]
    parts = [f"{len(result.detections)} seen"]
    for one in result.detections[:_MAX_LISTED]:
        where = "at {:.0f},{:.0f}".format(*one.center_px)
        if one.bearing:
            where = f"az {one.azimuth_deg:+.0f} el {one.elevation_deg:+.0f}"
        if one.ground:
            where += f" {one.ground.range_m:.0f} m"
        name = f"{one.label} #{one.track_id}" if one.track_id else one.label
        parts.append(f"| {name} {one.score:.2f} {where}")
    return parts


def describe_health(health: pb.Health) -> list[str]:
    parts = [f"up {health.uptime_s:.0f} s, {health.memory_bytes / 1e6:.0f} MB"]
    if health.temperatures_c:
        parts.append(f"{max(health.temperatures_c.values()):.0f} °C")
    for camera in health.cameras:
        if (status := status_name(camera.status)) != "ok":
            parts.append(f"| {camera.name} {status.upper()}: {camera.detail}")
            continue
        parts.append(f"| {camera.name} ok {camera.rate_hz:.1f}/s")
        for network in camera.networks:
            ages = [f"{one.p99_ms:.0f} ms" for one in network.latencies if one.stage == "total"]
            parts += [f"{network.name} {network.rate_hz:.1f}/s", *ages]
    if health.HasField("telemetry") and not health.telemetry.ok:
        parts.append(f"| NO TELEMETRY: {health.telemetry.detail}")
    if health.HasField("recording") and not health.recording.active:
        parts.append(f"| NOT RECORDING: {health.recording.detail}")
    return parts
