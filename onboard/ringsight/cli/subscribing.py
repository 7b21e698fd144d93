"""Options of the commands that subscribe."""

import argparse
from pathlib import Path

from ringsight.cli.options import seconds
from ringsight.wire.framing import DEFAULT_ENDPOINT


def add_subscriber_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("endpoint", nargs="?", default=DEFAULT_ENDPOINT, metavar="ENDPOINT", help="(%(default)s)")
    add("--max-age", type=seconds, default=0.5, metavar="S", help="older is STALE (%(default)s)")
    add("--server-key", type=Path, metavar="F", help="for CURVE: the service's .key")
    add("--secret-key", type=Path, metavar="F", help="for CURVE: this machine's .key_secret")
