"""Render a flight, or images to train on, with exact ground truth."""

from __future__ import annotations

import argparse
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ringsight import bundled
from ringsight.cli.options import between

if TYPE_CHECKING:
    from ringsight.views.camera_setup import CameraSetup


def add_options(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    summary = "A video of one flight, with its lens, MAVLink log and truth."
    clip = kinds.add_parser("clip", help=summary, description=summary)
    clip.set_defaults(write=_write_clip)
    _add_common_options(clip, seed=0)
    add = clip.add_argument_group("flight").add_argument
    add("--seconds", type=between(0.1, 3600.0), default=8.0, metavar="S", help="(8)")
    add("--fps", type=between(1.0, 240.0), default=15.0, metavar="N", help="(15)")
    add("--height", type=between(3.0, 200.0), default=7.0, metavar="M", help="(7)")
    add("--roll", type=between(-180.0, 180.0), default=0.0, metavar="DEG", help="a steady bank (0)")
    add("--yaw-rate", type=between(-720.0, 720.0), metavar="DEG_S", help="(along the path)")
    add("--level", action="store_true", help="the same path without any roll or pitch")
    add("--crf", type=between(0, 51), default=23, metavar="N", help="x264's; less is finer (23)")

    summary = "Labelled images for `ringsight train`, each frame of another world."
    images = kinds.add_parser("training-set", help=summary, description=summary)
    images.set_defaults(write=_write_training_set)
    _add_common_options(images, seed=1000)
    add = images.add_argument
    add("--frames", type=between(2, 10**6), default=1000, metavar="N", help="(1000)")
    add("--input-size", metavar="WxH", help="the detector's input in flight (the demo's)")


def _add_common_options(parser: argparse.ArgumentParser, seed: int) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="a new one")
    add("--seed", type=between(0, 10**9), default=seed, metavar="N", help=f"of the world ({seed})")
    add("--lens", type=Path, default=bundled.LENS, metavar="F", help="(the bundled PAL lens)")
    add("--lens-camera", metavar="NAME", help="which camera of a Kalibr chain")
    add("--lens-model", choices=["fisheye", "pinhole"], help="for an OpenCV file that does not say")
    add("--mount", choices=["forward", "down", "up"], default="down", help="(down)")


def run(options: argparse.Namespace) -> None:
    from ringsight.config import CameraConfig, build_setup, overridden
    from ringsight_simulation.folders import new_folder

    setup = build_setup(overridden(CameraConfig(), vars(options)))
    lens_name = f"lens{options.lens.suffix}"
    with new_folder(options.output) as draft:
        shutil.copyfile(options.lens, draft / lens_name)
        next_steps = options.write(options, setup, draft)
    camera = ["--lens", options.output / lens_name, "--mount", options.mount]
    for name in ("lens_camera", "lens_model"):
        camera += [f"--{name.replace('_', '-')}", getattr(options, name)] * bool(
            getattr(options, name)
        )
    print(f"Wrote {options.output}. Next:")
    for words, needs_camera in next_steps:
        print("  ringsight", shlex.join(map(str, words + camera * needs_camera)))


_NextSteps = list[tuple[list[object], bool]]  # a command, and whether it takes the camera's options


def _write_clip(options: argparse.Namespace, setup: CameraSetup, folder: Path) -> _NextSteps:
    from ringsight_simulation.clips import Clip
    from ringsight_simulation.flights import Patrol, levelled
    from ringsight_simulation.world import make_world

    assert setup.lens is not None
    world = make_world(options.seed)
    patrol = Patrol(height_m=options.height, roll_deg=options.roll, yaw_rate_deg_s=options.yaw_rate)
    patrol = replace(patrol, center_m=(0, world.terrain.field_radius_m - patrol.radius_m))
    clip = Clip(
        world=world,
        flight=levelled(patrol) if options.level else patrol,
        lens=setup.lens,
        mount=setup.mount,
        seconds=options.seconds,
        frames_per_s=options.fps,
    )
    _work_through(clip.writing(folder, options.crf), len(clip.times_s))
    video = options.output / bundled.CLIP.name
    return [(["replay", video, "--config", bundled.CONFIG, "--video", "seen.mp4"], True)]


def _write_training_set(
    options: argparse.Namespace, setup: CameraSetup, folder: Path
) -> _NextSteps:
    from ringsight.config import load_config, overridden
    from ringsight.runtime.model import check_input_size
    from ringsight_simulation.training_sets import writing_training_set

    size_px = overridden(load_config(bundled.CONFIG).detector, vars(options)).input_size
    assert size_px is not None
    check_input_size(size_px)
    seeds = range(options.seed, options.seed + options.frames)
    _work_through(writing_training_set(folder, setup, size_px, seeds), len(seeds))
    return [
        (
            ["train", network, options.output / network, "-o", f"{network}.pt"],
            network == "segmenter",
        )
        for network in ("detector", "segmenter")
    ]


def _work_through(frames: Iterator[None], count: int) -> None:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    hidden = not console.is_terminal
    for _ in track(frames, "rendering", count, console=console, transient=True, disable=hidden):
        pass
