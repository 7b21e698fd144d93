"""Run a video, an image or a folder of images through the flight pipeline."""

import argparse
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ringsight.cli.options import add_camera_options, add_input_size
from ringsight.errors import ConfigError

if TYPE_CHECKING:
    from ringsight.service.replay import ReplayJob

_log = logging.getLogger(__name__)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT")
    parser.add_argument("--config", type=Path, metavar="F", help="TOML; options override it")
    parser.add_argument(
        "--camera", metavar="NAME", help="the camera's name, or which of a config's"
    )
    add_camera_options(parser)

    group = parser.add_argument_group("detector")
    add = group.add_argument
    add(
        "--detector",
        dest="model",
        type=Path,
        metavar="MODEL",
        help="YOLO-seg .onnx, .engine or .pt",
    )
    add_input_size(group)
    add("--classes", type=_names, metavar="A,B", help="report only these")
    add("--score-threshold", type=float, metavar="S", help="from 0 to 1 (0.25)")
    add("--backend", choices=["auto", "tensorrt", "cuda", "cpu"])
    add("--precision", choices=["fp16", "fp32"], help="of a TensorRT engine built here (fp16)")

    add = parser.add_argument_group("output").add_argument
    add("--jsonl", type=Path, metavar="F", help="one JSON object a frame; - for standard output")
    add("--video", type=Path, metavar="F", help="an annotated .mp4, .mkv or .mov")
    add("--publish", metavar="ENDPOINT", help="send messages, as on tcp://127.0.0.1:5590")
    add("--realtime", action="store_true", help="take no frame before its time")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _is_standard_output(path: Path | None) -> bool:
    """/dev/stdout can lead to a log that is being appended to, which must not be replaced."""
    if path is None or not path.exists():
        return path == Path("-")
    return os.path.samestat(path.stat(), os.fstat(1))


def _job(options: argparse.Namespace) -> "ReplayJob":
    from ringsight.service.config import CameraConfig, Config, load_config, overridden
    from ringsight.service.replay import STANDARD_OUTPUT, ReplayJob

    config = load_config(options.config) if options.config else Config()
    cameras = config.cameras or {options.camera or "camera": CameraConfig()}
    name = options.camera or next(iter(cameras))
    if name not in cameras or (len(cameras) > 1 and not options.camera):
        raise ConfigError(f"{options.config} has {', '.join(cameras)}; choose one with --camera")
    return ReplayJob(
        footage=options.input,
        camera_name=name,
        camera=overridden(cameras[name], vars(options)),
        detector=overridden(config.detector, vars(options)),
        config_file=options.config,
        jsonl=STANDARD_OUTPUT if _is_standard_output(options.jsonl) else options.jsonl,
        video=options.video,
        endpoint=options.publish,
        realtime=options.realtime,
    )


def run(options: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from ringsight.service.replay import replay

    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty() or (_is_standard_output(options.jsonl) and os.isatty(1)),
    )
    task = progress.add_task("replay", total=None)

    def show(done: int, total: int | None) -> None:
        options.release_notes()
        progress.update(task, completed=done, total=total)

    with progress:
        summary = replay(_job(options), show)
    frames = summary.statuses.total()
    statuses, labels = (
        ", ".join(f"{count} {name}" for name, count in counts.most_common())
        for counts in (summary.statuses, summary.labels)
    )
    rate = f"{frames / summary.seconds:.1f} a second"
    _log.info("%d frames (%s), %s; detections: %s", frames, statuses, rate, labels or "none")
