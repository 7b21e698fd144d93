"""Messages in words, for a terminal."""

from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.results import Seen, status_name
from ringsight.wire.segmented import Segmented

_MOST_LISTED = 5


def printable(line: str) -> str:
    """Names come from files and the network: control characters must not reach the terminal."""
    return "".join(c if c.isprintable() else "?" for c in line)


def describe_result(result: Seen | Segmented) -> list[str]:
    if result.status != "ok":
        return [result.status.upper()]
    if isinstance(result, Segmented):
        largest = sorted(result.class_shares.items(), key=lambda entry: -entry[1])[:_MOST_LISTED]
        return ["labels", *(f"| {label} {share:.0%}" for label, share in largest if share)]
    parts = [f"{len(result.detections)} seen"]
    for one in result.detections[:_MOST_LISTED]:
        where = "at {:.0f},{:.0f}".format(*one.center_px)
        if one.bearing:
            where = f"az {one.azimuth_deg:+.0f} el {one.elevation_deg:+.0f}"
        parts.append(f"| {one.label} {one.score:.2f} {where}")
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
    if health.HasField("recording") and not health.recording.active:
        parts.append(f"| NOT RECORDING: {health.recording.detail}")
    return parts
