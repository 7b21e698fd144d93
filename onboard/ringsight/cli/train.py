"""Train a network on your own labelled images."""

import argparse
import logging
import os
from dataclasses import replace
from pathlib import Path

from ringsight.cli import train_detector
from ringsight.cli.data_options import add_data_options, needs_train_extra, source_from


def add_options(parser: argparse.ArgumentParser) -> None:
    networks = parser.add_subparsers(required=True, metavar="NETWORK")
    summary = str(train_detector.__doc__)
    detector = networks.add_parser("detector", help=summary, description=summary)
    detector.set_defaults(train=train_detector.run)
    train_detector.add_options(detector)

    summary = "The Aerial-PASS segmenter, from folders of images and masks."
    segmenter = networks.add_parser("segmenter", help=summary, description=summary)
    # Under torchrun, Gloo's threads outlive their group.
    segmenter.set_defaults(train=_train_segmenter, leaves_threads="LOCAL_RANK" in os.environ)
    add = segmenter.add_argument
    add("-o", "--output", type=Path, required=True, metavar="CHECKPOINT", help="the best epoch")
    add("--resume", action="store_true", help="go on from the last epoch that was saved")

    add = add_data_options(segmenter).add_argument
    add("--hold-out", type=Path, action="append", default=[], metavar="FOLDER", help="never seen")
    add("--panoramas", action="store_true", help="each image is one full turn")
    add("--thin", action="append", default=[], metavar="CLASS", help="keep its lines unbroken")

    add = segmenter.add_argument_group("recipe").add_argument
    add("--epochs", type=int, metavar="N", help="(24)")
    add("--batch-size", type=int, metavar="N", help="in each process (8)")
    add("--crop", type=int, metavar="PX", help="the side of a training crop (256)")
    add("--learning-rate", type=float, metavar="R", help="(4e-4)")
    add("--class-weights", type=_weights, metavar="W", help="balanced, equal or 1,1,5 (balanced)")
    add("--width", type=float, metavar="W", help="a factor on all channels (1)")
    add("--no-pyramid", dest="pyramid", action="store_false", help="leave out EDAPP")
    add("--from-scratch", dest="pretrained", action="store_false", help="without ImageNet weights")
    add("--seed", type=int, metavar="N", help="(0)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--fp32", action="store_true", help="no mixed precision")


def _weights(text: str) -> str | tuple[float, ...]:
    try:
        return text if text in ("balanced", "equal") else tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError("use balanced, equal, or numbers such as 1,1,5") from None


def run(options: argparse.Namespace) -> None:
    options.train(options)


def _train_segmenter(options: argparse.Namespace) -> None:
    with needs_train_extra("training"):
        from ringsight_training.hardware import open_hardware
        from ringsight_training.options import recipe_from
        from ringsight_training.run_files import RunFiles
        from ringsight_training.segmenter.lesson import Lesson
        from ringsight_training.segmenter.recipe import Recipe
        from ringsight_training.segmenter.training import Run

    recipe, files = recipe_from(Recipe, vars(options)), RunFiles.beside(options.output)
    source = replace(
        source_from(options),
        hold_out=options.hold_out,
        panoramas=options.panoramas,
        thin=options.thin,
    )
    with open_hardware(options.device, mixed_precision=not options.fp32) as hardware:
        if not hardware.leads:
            logging.getLogger("ringsight").setLevel(logging.ERROR)
        training = Run(Lesson(source, recipe), recipe, files, hardware, options.resume)
        options.flush_log()
        for epoch in training.epochs():
            if hardware.leads:
                minutes = (recipe.epochs - epoch.epoch) * epoch.seconds / 60
                print(
                    f"epoch {epoch.epoch}/{recipe.epochs}: loss {epoch.loss:.3f}, val mIoU "
                    f"{epoch.val_miou:.1f}, {epoch.seconds:.0f} s, {minutes:.0f} min to go",
                    flush=True,
                )
        if hardware.leads:
            best = training.best
            print(f"{files.best} holds epoch {best.epoch}, with val mIoU {best.val_miou:.1f}")
