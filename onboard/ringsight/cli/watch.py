"""Print what a publisher sends, one line a result."""

import argparse
import json
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ringsight.errors import Unavailable
from ringsight.wire.framing import DEFAULT_ENDPOINT, DETECTIONS_PREFIX, HEALTH_TOPIC, prefix_of

if TYPE_CHECKING:
    from ringsight.wire import ringsight_pb2 as pb
    from ringsight.wire.results import Seen

_SILENCE_MS = 2000
_MOST_LISTED = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("endpoint", nargs="?", default=DEFAULT_ENDPOINT, metavar="ENDPOINT", help="(%(default)s)")
    add("--camera", metavar="NAME", help="only this one")
    add("--health", action="store_true", help="the service's health, in place of results")
    add("--json", action="store_true", help="JSON lines, as replay writes them")
    add("--count", type=int, metavar="N", help="stop after N messages")
    add("--max-age", type=float, default=0.5, metavar="S", help="older is STALE (%(default)s)")
    add("--server-key", type=Path, metavar="F", help="for CURVE: the service's .key")
    add("--secret-key", type=Path, metavar="F", help="for CURVE: this machine's .key_secret")


def run(options: argparse.Namespace) -> None:
    from ringsight.wire import ringsight_pb2 as pb
    from ringsight.wire.clocks import Clocks
    from ringsight.wire.sockets import Link, parse

    topic = HEALTH_TOPIC if options.health else DETECTIONS_PREFIX + (options.camera or "")
    prefix = prefix_of(topic) if options.camera else topic.encode()
    shown = 0
    with (
        suppress(KeyboardInterrupt),
        closing(Link(options.endpoint, options.server_key, options.secret_key)) as link,
    ):
        socket, clocks = link.subscribe(prefix, newest_only=False), Clocks(link)
        while options.count is None or shown < options.count:
            if not socket.poll(_SILENCE_MS):
                print(f"NO DATA from {options.endpoint}", file=sys.stderr)
                continue
            try:
                frame = socket.recv()
                message = (
                    parse(frame, pb.Health) if options.health else parse(frame, pb.DetectionList)
                )
            except Unavailable as why:
                print(why, file=sys.stderr)
                continue
            line = _line(message, clocks.local_ns(message.header), options)
            # Names come from files and the network: control characters must not reach the terminal.
            print("".join(c if c.isprintable() else "?" for c in line), flush=True)
            shown += 1


def _line(
    message: "pb.Health | pb.DetectionList", captured_ns: int | None, options: argparse.Namespace
) -> str:
    from google.protobuf.json_format import MessageToDict

    from ringsight.wire import ringsight_pb2 as pb
    from ringsight.wire.results import Seen

    age_s = None if captured_ns is None else (time.monotonic_ns() - captured_ns) / 1e9
    replay = message.header.origin != pb.ORIGIN_LIVE
    marks = ["REPLAY"] * replay + ["STALE"] * (age_s is not None and age_s > options.max_age)
    if isinstance(message, pb.Health):
        fields = MessageToDict(message, preserving_proto_field_name=True)
        parts = [*marks, *_describe_health(message)]
    else:
        seen = Seen.from_message(message, captured_ns)
        fields = seen.as_json() if options.json else {}
        age = "age unknown" if age_s is None else f"{age_s * 1e3:.0f} ms"
        parts = [f"{seen.camera} #{seen.frame}", age, *marks, *_describe(seen)]
    return (
        json.dumps(fields | {"age_s": age_s, "replay": replay}) if options.json else " ".join(parts)
    )


def _describe(seen: "Seen") -> list[str]:
    parts = [f"{len(seen.detections)} seen" if seen.status == "ok" else seen.status.upper()]
    for one in seen.detections[:_MOST_LISTED]:
        where = "at {:.0f},{:.0f}".format(*one.center_px)
        if one.bearing:
            where = f"az {one.azimuth_deg:+.0f} el {one.elevation_deg:+.0f}"
        parts.append(f"| {one.label} {one.score:.2f} {where}")
    return parts


def _describe_health(health: "pb.Health") -> list[str]:
    from ringsight.wire.results import status_name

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
