"""Print what a publisher sends, one line a result."""

import argparse
import json
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from ringsight.errors import Unavailable
from ringsight.wire.framing import DEFAULT_ENDPOINT, DETECTIONS_PREFIX, prefix_of

if TYPE_CHECKING:
    from ringsight.wire.results import Seen

_SILENCE_MS = 2000
_MOST_LISTED = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("endpoint", nargs="?", default=DEFAULT_ENDPOINT, metavar="ENDPOINT", help="(%(default)s)")
    add("--camera", metavar="NAME", help="only this one")
    add("--json", action="store_true", help="JSON lines, as replay writes them")
    add("--count", type=int, metavar="N", help="stop after N results")
    add("--max-age", type=float, default=0.5, metavar="S", help="older is STALE (%(default)s)")


def run(options: argparse.Namespace) -> None:
    import zmq

    from ringsight.wire import ringsight_pb2 as pb
    from ringsight.wire.client import age_s, parse, subscribe
    from ringsight.wire.results import Seen

    topic = DETECTIONS_PREFIX + (options.camera or "")
    prefix = prefix_of(topic) if options.camera else topic.encode()
    shown = 0
    with (
        suppress(KeyboardInterrupt),
        zmq.Context() as context,
        subscribe(context, options.endpoint, prefix, newest_only=False) as socket,
    ):
        while options.count is None or shown < options.count:
            if not socket.poll(_SILENCE_MS):
                print(f"NO DATA from {options.endpoint}", file=sys.stderr)
                continue
            try:
                message = parse(socket.recv(), pb.DetectionList)
            except Unavailable as why:
                print(why, file=sys.stderr)
                continue
            seen, age = Seen.from_message(message), age_s(message.header)
            if options.json:
                print(
                    json.dumps(seen.as_json() | {"age_s": age, "replay": seen.replay}), flush=True
                )
            else:
                print(_describe(seen, age, options.max_age), flush=True)
            shown += 1


def _describe(seen: "Seen", age_s: float | None, max_age_s: float) -> str:
    parts = [
        f"{seen.camera} #{seen.frame}",
        "age unknown" if age_s is None else f"{age_s * 1e3:.0f} ms",
    ]
    parts += ["REPLAY"] * seen.replay + ["STALE"] * (age_s is not None and age_s > max_age_s)
    parts.append(f"{len(seen.detections)} seen" if seen.status == "ok" else seen.status.upper())
    for one in seen.detections[:_MOST_LISTED]:
        where = "at {:.0f},{:.0f}".format(*one.center_px)
        if one.bearing:
            where = f"az {one.azimuth_deg:+.0f} el {one.elevation_deg:+.0f}"
        parts.append(f"| {one.label} {one.score:.2f} {where}")
    # Names come from files and the network: control characters must not reach the terminal.
    return "".join(c if c.isprintable() else "?" for c in " ".join(parts))
