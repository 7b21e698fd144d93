"""Convert a checkpoint to ONNX and a TensorRT engine, checking each step against the last."""

import argparse
from functools import partial
from pathlib import Path

from ringsight.cli import evaluate
from ringsight.cli.data_options import (
    add_class_options,
    add_merging_options,
    camera_for,
    config_from,
)
from ringsight.cli.options import add_camera_options, add_config_choice, add_input_size
from ringsight.errors import ConfigError


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pt, an official name, or an .onnx")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help=".onnx or .engine")
    add("--precision", choices=["fp32", "fp16", "int8"], help="(fp32 for ONNX, fp16 for an engine)")
    add("--engine", action="store_true", help="also build MODEL.engine, on this GPU")
    add_input_size(parser)
    add("--panorama", action="store_true", help="a segmenter's engine is for one full turn")
    add("--images", type=Path, metavar="INPUT", help="a video, image or folder to compare on")

    group = parser.add_argument_group(
        "int8, which is calibrated on --images through the camera's views"
    )
    group.add_argument(
        "--data", type=Path, metavar="DATA", help="labelled images, to measure the loss on"
    )
    add_class_options(group)
    add_merging_options(group)
    add_config_choice(parser)
    add_camera_options(parser)


def _score(options: argparse.Namespace, model: Path, precision: str) -> float:
    """As `ringsight evaluate` would."""
    evaluate.add_options(parser := argparse.ArgumentParser())
    given = vars(options) | {"model": model, "backend": "cpu", "precision": precision}
    report = evaluate.scored(argparse.Namespace(**vars(parser.parse_args(["", ""])) | given))
    score: float = report.get("miou") or report.get("mask_map50") or report.get("box_map50") or 0
    if not score and precision == "fp32":
        raise ConfigError(f"the model scores nothing on {options.data}; give labels of its classes")
    return score


def run(options: argparse.Namespace) -> None:
    from ringsight.service.assembly import build_rig
    from ringsight.service.config import overridden
    from ringsight_export.export import ExportJob, export
    from ringsight_export.int8 import Calibration

    calibration = None
    if options.precision == "int8":
        if not options.images:
            raise ConfigError("INT8 is calibrated on your footage; give it with --images")
        score = partial(_score, options) if options.data else None
        calibration = Calibration(options.images, build_rig(camera_for(options)), score)
    elif options.data or options.lens or options.config:
        raise ConfigError(
            "only INT8 depends on a camera or labels; add --precision int8, or leave them out"
        )
    job = ExportJob(
        source=options.checkpoint,
        output=options.output,
        precision=None if calibration else options.precision,
        int8=calibration,
        engine=options.engine,
        size_px=overridden(
            config_from(options).detector, {"input_size": options.input_size}
        ).input_size,
        images=options.images,
        panorama=options.panorama,
    )
    print(*export(job), sep="\n")
