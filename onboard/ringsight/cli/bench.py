"""Time each stage of the pipeline on this computer."""

import argparse
import json
import os
import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringsight.cli.options import seconds
from ringsight.cli.settings import add_network_options, configured

if TYPE_CHECKING:
    from ringsight.service.bench import Timing


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", type=Path, metavar="CONFIG", help="by default the demo's")
    add("--seconds", type=seconds, default=3, metavar="S", help="for each timing (%(default)s)")
    add("--json", action="store_true")
    add_network_options(parser)
    parser.set_defaults(leaves_threads=True)


def run(options: argparse.Namespace) -> None:
    from ringsight import bundled
    from ringsight.config import load_config
    from ringsight.service import board
    from ringsight.service.analyses import load_analyses
    from ringsight.service.bench import bench

    config = configured(options)
    if not options.config:
        demo = load_config(bundled.CONFIG)
        config = config.model_copy(update={"cameras": demo.cameras})
        if not config.has_model:
            options.config = bundled.CONFIG
            config = configured(options)
    config.require_cameras()
    analyses = load_analyses(config)
    timings = [
        _as_json(timing)
        for name, camera in config.cameras.items()
        for timing in bench(
            name,
            camera,
            analyses,
            options.seconds,
            has_attitude=bool(config.telemetry.source),
        )
    ]
    report: dict[str, Any] = {
        "machine": f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "memory_mb": round(board.resident_bytes() / 1e6),
        "temperatures_c": board.temperatures_c(),
        "timings": timings,
    }
    options.release_notes()
    print(json.dumps(report) if options.json else _as_text(report))


def _as_json(timing: "Timing") -> dict[str, Any]:
    network = timing.network
    return {
        "camera": timing.camera,
        "network": network.name,
        "backend": network.backend,
        "frames": timing.frames,
        "image_px": timing.image_px,
        "input_px": (network.input_width, network.input_height),
        "runs": network.results,
        "rate_hz": round(network.rate_hz, 2),
        "stages_ms": {
            one.stage: {p: round(getattr(one, f"{p}_ms"), 3) for p in ("p50", "p95", "p99")}
            for one in network.latencies
        },
    }


def _as_text(report: dict[str, Any]) -> str:
    hottest = max(report["temperatures_c"].values(), default=None)
    heat = "" if hottest is None else f", up to {hottest:.0f} °C"
    lines = [f"{report['machine']}, {report['memory_mb']} MB in use{heat}"]
    for one in report["timings"]:
        lines += [
            "\n{camera}, {network}: {rate_hz:.1f} a second on {backend}".format(**one),
            "frames of {}x{} ({}) into {}x{}".format(
                *one["image_px"], one["frames"], *one["input_px"]
            ),
            f"{'ms':10}{'p50':>9}{'p95':>9}{'p99':>9}",
        ]
        for stage, times_ms in one["stages_ms"].items():
            lines.append(f"{stage:10}" + "".join(f"{ms:9.2f}" for ms in times_ms.values()))
    return "\n".join(lines)
