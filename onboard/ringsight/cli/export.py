"""Convert a checkpoint to ONNX and a TensorRT engine, checking each step against the last."""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ringsight.cli import evaluate
from ringsight.cli.data_options import (
    add_class_options,
    add_merging_options,
    camera_for,
)
from ringsight.cli.options import add_camera_options, add_config_choice, add_input_size
from ringsight.cli.settings import config_from
from ringsight.errors import ConfigError

_MEASURES = {"miou": "mIoU", "mask_map50": "mask mAP50", "box_map50": "box mAP50"}
_CAMERA = ("config", "lens", "mount", "mirrored", "field_deg", "mask", "views")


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


def _score(
    options: argparse.Namespace, model: Path, precision: str, size_px: tuple[int, int]
) -> tuple[str, float]:
    """As `ringsight evaluate` would."""
    evaluate.add_options(parser := argparse.ArgumentParser())
    with TemporaryDirectory() as scratch:
        given = {
            "model": model,
            "backend": "cpu",
            "precision": precision,
            "input_size": "{}x{}".format(*size_px),
            "worst": Path(scratch, "a.jpg"),
        }
        defaults = vars(parser.parse_args(["", ""]))
        report = evaluate.scored(argparse.Namespace(**defaults | vars(options) | given))
    key = next(key for key in _MEASURES if report.get(key) is not None)
    if not report[key] and precision == "fp32":
        raise ConfigError(f"the model scores nothing on {options.data}; give labels of its classes")
    return _MEASURES[key], report[key]


def _refuse(options: argparse.Namespace, names: Iterable[str], needed: str) -> None:
    for name in names:
        if getattr(options, name):
            raise ConfigError(
                f"--{name.replace('_', '-')} has no effect; add {needed}, or leave it out"
            )


def run(options: argparse.Namespace) -> None:
    from ringsight.config import DetectorConfig, build_setup, overridden
    from ringsight_export.export import ExportJob, export
    from ringsight_export.int8 import Calibration

    calibration = None
    if options.precision == "int8":
        if not options.images:
            raise ConfigError("INT8 is calibrated on your footage; give it with --images")
        score = partial(_score, options) if options.data else None
        calibration = Calibration(
            options.images, build_setup(camera_for(options)), config_from(options), score
        )
    else:
        _refuse(options, ["data", *_CAMERA], "--precision int8")
    if not options.data:
        _refuse(options, ["classes", "ignore", "keep", "merge"], "--data")
    job = ExportJob(
        source=options.checkpoint,
        output=options.output,
        precision=None if calibration else options.precision,
        int8=calibration,
        engine=options.engine,
        size_px=overridden(DetectorConfig(), {"input_size": options.input_size}).input_size,
        images=options.images,
        panorama=options.panorama,
    )
    print(*export(job), sep="\n")
