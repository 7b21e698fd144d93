"""Run the service: live cameras in, results and health out."""

import argparse
import faulthandler
import signal
from contextlib import ExitStack, closing, suppress
from pathlib import Path

_LAST_RESORT_S = 1.7


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG")
    parser.set_defaults(leaves_threads=True)


def run(options: argparse.Namespace) -> None:
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            _serve(options, stack)
        finally:
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(stop, signal.SIG_IGN)
            faulthandler.dump_traceback_later(_LAST_RESORT_S, exit=True)


def _serve(options: argparse.Namespace, stack: ExitStack) -> None:
    from ringsight.config import load_config
    from ringsight.service.analyses import load_analyses
    from ringsight.service.notify import notify
    from ringsight.service.service import Service
    from ringsight.service.supervisor import Supervisor
    from ringsight.service.telemetry import build_link
    from ringsight.telemetry.pose import NO_POSES
    from ringsight.wire.publisher import Publisher

    config = load_config(options.config)
    config.require_cameras()
    # Bound first, so that a second instance touches no camera and no recording.
    publisher = Publisher(config.publish.endpoint, replay=False, access=config.publish.access)
    stack.enter_context(closing(publisher))
    link = build_link(config.telemetry)
    service = Service(config, load_analyses(config, link or NO_POSES), publisher, link)
    stack.callback(service.stop)
    stack.callback(notify, "STOPPING=1")
    service.start()
    Supervisor(service, options.release_notes).run()
