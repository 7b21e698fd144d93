"""A YOLO instance segmenter, as in AirEyeSeg, from a YOLO data set with polygons."""

import argparse
import logging
from dataclasses import astuple
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ringsight.cli.data_options import needs_train_extra
from ringsight.errors import ConfigError
from ringsight.files import check_outputs

_log = logging.getLogger(__name__)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a data.yaml, or its folder")
    add("-o", "--output", type=Path, required=True, metavar="CHECKPOINT", help="the best epoch")
    add("--resume", action="store_true", help="go on from the last epoch that was saved")

    start = parser.add_argument_group("network")
    add = start.add_mutually_exclusive_group().add_argument
    add("--from", dest="start", type=Path, metavar="CHECKPOINT", help="(yolov8s-seg.pt)")
    add("--from-scratch", action="store_true", help="YOLOv8-seg with random weights")
    add = start.add_argument
    add("--width", type=float, metavar="W", help="from scratch: n has 0.25, s has 0.5 (0.5)")
    add(
        "--max-channels", type=int, metavar="N", help="from scratch: a cap, before the width (1024)"
    )

    add = parser.add_argument_group("recipe").add_argument
    add("--epochs", type=int, metavar="N", help="(100)")
    add("--batch-size", type=int, metavar="N", help="over all GPUs (16)")
    add("--image-size", type=int, metavar="PX", help="the longer side in training (1280)")
    add("--learning-rate", type=float, metavar="R", help="for AdamW (Ultralytics chooses both)")
    add(
        "--small-set",
        action=argparse.BooleanOptionalAction,
        help="fine-tune with care (under 2000 images)",
    )
    add("--seed", type=int, metavar="N", help="(0)")
    add("--device", metavar="D", help="auto, cpu, cuda, or GPUs such as 0,1 (auto)")
    add("--fp32", action="store_true", help="no mixed precision")
    add(
        "--set",
        dest="settings",
        type=_setting,
        action="append",
        metavar="KEY=VALUE",
        help="any other setting of Ultralytics' trainer",
    )


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write KEY=VALUE, such as mosaic=0")
    try:
        return key, float(value) if "." in value or "e" in value else int(value)
    except ValueError:
        try:
            return key, yaml.safe_load(value)
        except yaml.YAMLError:
            return key, value


def run(options: argparse.Namespace) -> None:
    from ringsight_training.detector.recipe import PAPER_CHECKPOINT, Recipe
    from ringsight_training.options import recipe_from

    recipe = recipe_from(Recipe, vars(options))
    if (options.width or options.max_channels) and not options.from_scratch:
        raise ConfigError("a checkpoint has its own width; add --from-scratch, or leave it out")
    with needs_train_extra("training"):
        from ringsight_training.detector.data import read_yolo_set

        data = read_yolo_set(options.data)
        from ringsight_export.checkpoint import find_checkpoint, load_checkpoint, load_ultralytics

        load_ultralytics()
        from ringsight_training.detector.scoring import unknown_classes
        from ringsight_training.detector.training import Run
        from ringsight_training.run_files import RunFiles

    files = RunFiles.beside(options.output)
    source = (
        None if options.from_scratch else find_checkpoint(options.start or Path(PAPER_CHECKPOINT))
    )
    check_outputs(astuple(files), [source] if source else [])
    if files.last.exists() and not options.resume:
        _log.warning("starting anew, over %s; --resume would go on from it", files.last)
    tell = partial(print, flush=True)
    with TemporaryDirectory(prefix="ringsight-") as scratch:
        start = source and load_checkpoint(source, Path(scratch))
        training = Run(data, recipe, files, Path(scratch), start, options.resume)
        options.flush_log()
        before = None
        if start:
            before = training.score(start.model)
            unknown = ", ".join(unknown_classes(start.model, data))
            tell(f"{source} starts with {before}" + f"; it does not know {unknown}" * bool(unknown))
        after = training.train(tell)
    tell(f"{files.best} has {after}")
    if before and (worse := after.worse_than(before)):
        tell(
            f"It is WORSE than {source} for {', '.join(worse)}. Keep that one, or try more "
            "images, a lower --learning-rate or --set freeze=10."
        )
