"""Print what a publisher sends, one line a result."""

import argparse
import json
import sys
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from ringsight.cli.subscribing import add_subscriber_options
from ringsight.errors import Unavailable
from ringsight.wire.framing import (
    DETECTIONS_PREFIX,
    HEALTH_TOPIC,
    SEGMENTS_PREFIX,
    prefix_of,
)

if TYPE_CHECKING:
    from ringsight.wire.clocks import Clocks

_SILENCE_MS = 2000


def add_options(parser: argparse.ArgumentParser) -> None:
    add_subscriber_options(parser)
    add = parser.add_argument
    add("--camera", metavar="NAME", help="only this one")
    add("--health", action="store_true", help="the service's health, in place of results")
    add("--json", action="store_true", help="JSON lines, as replay writes them")
    add("--count", type=int, metavar="N", help="stop after N messages")


def run(options: argparse.Namespace) -> None:
    from ringsight.wire.clocks import Clocks
    from ringsight.wire.describing import printable
    from ringsight.wire.sockets import Link

    prefixes = [
        prefix_of(kind + options.camera) if options.camera else kind.encode()
        for kind in (DETECTIONS_PREFIX, SEGMENTS_PREFIX)
    ]
    shown = 0
    with (
        suppress(KeyboardInterrupt),
        closing(Link(options.endpoint, options.server_key, options.secret_key)) as link,
    ):
        wanted = [prefix_of(HEALTH_TOPIC)] if options.health else prefixes
        socket, clocks = link.subscribe(*wanted, newest_only=False), Clocks(link)
        while options.count is None or shown < options.count:
            if not socket.poll(_SILENCE_MS):
                print(f"NO DATA from {options.endpoint}", file=sys.stderr)
                continue
            try:
                print(printable(_line(socket.recv(), clocks, options)), flush=True)
                shown += 1
            except Unavailable as why:
                print(why, file=sys.stderr)


def _line(frame: bytes, clocks: "Clocks", options: argparse.Namespace) -> str:
    from google.protobuf.json_format import MessageToDict

    from ringsight.wire import ringsight_pb2 as pb
    from ringsight.wire.describing import describe_health, describe_result
    from ringsight.wire.lines import result_of
    from ringsight.wire.sockets import parse

    message: pb.Health | pb.LabelMap | pb.DetectionList
    if options.health:
        message = parse(frame, pb.Health)
    elif frame.startswith(SEGMENTS_PREFIX.encode()):
        message = parse(frame, pb.LabelMap)
    else:
        message = parse(frame, pb.DetectionList)
    captured_ns = clocks.local_ns(message.header)
    age_s = None if captured_ns is None else (time.monotonic_ns() - captured_ns) / 1e9
    replay = message.header.origin != pb.ORIGIN_LIVE
    marks = ["REPLAY"] * replay + ["STALE"] * (age_s is not None and age_s > options.max_age)
    more = {"age_s": age_s, "replay": replay}
    if isinstance(message, pb.Health):
        if options.json:
            return json.dumps(MessageToDict(message, preserving_proto_field_name=True) | more)
        return " ".join([*marks, *describe_health(message)])
    result = result_of(message, captured_ns)
    if options.json:
        return json.dumps(result.as_json() | more)
    age = "age unknown" if age_s is None else f"{age_s * 1e3:.0f} ms"
    return " ".join([f"{result.camera} #{result.frame}", age, *marks, *describe_result(result)])
