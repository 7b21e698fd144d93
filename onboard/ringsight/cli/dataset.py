"""Make a detector's training set: warp one through a wide lens, or label footage with SAM."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ringsight.cli.data_options import (
    add_class_options,
    add_merging_options,
    camera_for,
    needs_train_extra,
    reading_from,
)
from ringsight.cli.options import (
    add_camera_options,
    add_config_choice,
    add_input_size,
    between,
    names,
)
from ringsight.cli.settings import config_from
from ringsight.errors import ConfigError

if TYPE_CHECKING:
    from ringsight_training.dataset.things import DataSet, Item
    from ringsight_training.dataset.writer import About, Picture

    Maker = Callable[[Item, Counter[str]], Iterable[Picture]]

_NOT_SETTINGS = ("sources", "output", "device", "run", "flush_log", "prepare", "parallel")


def add_options(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    summary = "Warp images and their labels through the paper's fisheye, or your lens and views."
    fisheye = _add_kind(kinds, "fisheye", summary)
    fisheye.set_defaults(prepare=_prepare_warp, parallel=True)
    group = fisheye.add_argument_group("warp")
    add = group.add_argument
    add(
        "--focal",
        type=_focals,
        nargs="+",
        action="extend",
        metavar="F",
        help="of the source, in its pixels (150 300)",
    )
    add(
        "--size",
        dest="side_px",
        type=between(64, 8192),
        default=1280,
        metavar="PX",
        help="of the paper's lens, or of views (1280)",
    )
    add_input_size(group)
    add(
        "--variants",
        type=between(0, 100),
        default=2,
        metavar="N",
        help="more of each training image, at each focal length (2)",
    )
    add("--own-frames", action="store_true", help="the images are frames of --lens: only unfold")
    add(
        "--thin",
        action="append",
        default=[],
        metavar="CLASS",
        help="keep its lines unbroken in masks",
    )
    add("--seed", type=between(0, 10**9), default=0, metavar="N", help="(0)")

    label = _add_kind(kinds, "label", "Give boxes, or footage without labels, masks from SAM.")
    label.set_defaults(prepare=_prepare_teacher, parallel=False)
    add = label.add_argument_group("models").add_argument
    add(
        "--teacher",
        metavar="NAME",
        help="on huggingface.co, or a folder (facebook/sam2.1-hiera-tiny)",
    )
    add(
        "--least-quality",
        type=between(0.0, 1.0),
        default=0.7,
        metavar="Q",
        help="by the teacher's own score (0.7)",
    )
    add("--detector", metavar="NAME", help="the same, or a YOLO-seg file (facebook/detr-resnet-50)")
    add("--score-threshold", type=between(0.001, 0.999), metavar="S", help="(0.8; 0.4 for YOLO)")
    add("--segmenter", type=Path, metavar="MODEL", help="names the shapes that SAM finds by itself")
    add("--vote", type=names, default=["tree", "building"], metavar="A,B", help="(tree,building)")
    add(
        "--tile", type=between(128, 8192), default=640, metavar="PX", help="for small objects (640)"
    )
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--fp32", action="store_true", help="no mixed precision")


def _focals(text: str) -> list[float]:
    return [between(10.0, 1e5)(one) for one in names(text)]


def _add_kind(
    kinds: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    parser = kinds.add_parser(name, help=summary, description=summary)
    add = parser.add_argument
    add(
        "sources",
        type=Path,
        nargs="+",
        metavar="SOURCE",
        help="COCO, YOLO, VisDrone, masks, images or video",
    )
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="a stopped run goes on")
    group = parser.add_argument_group("data")
    add_class_options(group)
    add_merging_options(group)
    add = group.add_argument
    add(
        "--every",
        type=between(0.001, 3600.0),
        default=1.0,
        metavar="S",
        help="between the frames taken from a video (1)",
    )
    add("--val-share", type=between(0.0, 1.0), metavar="S", help="(the source's split, or 0.2)")
    for split in ("val", "test"):
        add(
            f"--{split}",
            action="append",
            default=[],
            metavar="NAME",
            help="a video or images, as DJI_07*",
        )
    add("--stills", action="store_true", help="numbered images are not frames of a video")
    add_config_choice(parser)
    add_camera_options(parser)
    return parser


def run(options: argparse.Namespace) -> None:
    with needs_train_extra("making a data set"), TemporaryDirectory(prefix="ringsight-") as scratch:
        from ringsight_training.dataset.reading import check, read_sources
        from ringsight_training.dataset.splits import Splitting, divided
        from ringsight_training.dataset.writer import Writer, check_folder
        from ringsight_training.progress import in_parallel, with_progress

        check_folder(options.output, options.sources)
        reading = replace(
            reading_from(options, Path(scratch)), every_s=options.every, stills=options.stills
        )
        data = read_sources(options.sources, reading)
        splitting = Splitting(options.val_share, options.val, options.test)
        data = replace(data, items=divided(data.items, splitting))
        digest = check(data).digest
        about, make = options.prepare(options, data)
        settings = {key: value for key, value in vars(options).items() if key not in _NOT_SETTINGS}
        writer = Writer(options.output, about, repr((digest, about, sorted(settings.items()))))
        options.flush_log()
        if writer.is_finished:
            print(f"{options.output} is finished already")
            return

        def put(item: Item) -> None:
            notes = Counter[str]()
            writer.put(item, make(item, notes), notes)

        waiting = [item for item in data.items if writer.lacks(item)]
        if done := len(data.items) - len(waiting):
            print(f"going on after {done} of {len(data.items)} images", flush=True)
        if options.parallel:
            list(in_parallel(put, waiting, "warping"))
        else:
            list(map(put, with_progress(waiting, "labelling")))
        counts = writer.finish(data.items)
    told = ", ".join(
        f"{counts[what]} {what}" for what in dict.fromkeys(["images", "objects", *+counts])
    )
    kind = "model-labelled, " * bool(about.labelled_by)
    print(f"{options.output}: {kind}{told}. Look at its contact-sheet.jpg")


def _prepare_warp(options: argparse.Namespace, data: DataSet) -> tuple[About, Maker]:
    from ringsight.config import build_setup, overridden
    from ringsight.runtime.model import check_input_size
    from ringsight_training.dataset.fisheye import Fisheye, Warping
    from ringsight_training.dataset.projection import paper_lens, with_lit_field
    from ringsight_training.dataset.writer import About

    camera, are_frames = camera_for(options, data.camera), bool(options.own_frames or data.camera)
    if are_frames and camera.views == "raw" and not options.views:  # as it was recorded
        camera = camera.model_copy(update={"views": "auto"})
    if are_frames and (options.focal or not camera.lens or camera.views == "raw"):
        raise ConfigError(
            "these images are a lens's frames, which can only be unfolded; leave out --focal and "
            "--views raw, and give --lens unless the data set has it"
        )
    if not (camera.lens or options.views or options.config):
        camera = camera.model_copy(update={"views": "raw"})
    setup = build_setup(camera, lens=None if camera.lens else paper_lens(options.side_px))
    assert setup.lens
    if not are_frames:
        setup.lens = with_lit_field(setup.lens, setup.field_deg, setup.lens_name)
    input_px = overridden(
        config_from(options).detector, {"input_size": options.input_size}
    ).input_size
    if camera.views == "raw" and options.input_size:
        raise ConfigError("only views have an input size; give --views, or leave it out")
    input_px = None if camera.views == "raw" else input_px or (options.side_px, options.side_px)
    if input_px:
        check_input_size(input_px)
    if unknown := set(options.thin) - set(data.map_names):
        raise ConfigError(
            f"no class mask has {min(unknown)!r}; objects are kept unbroken without --thin"
        )
    focals = [focal for some in options.focal or [[150.0, 300.0]] for focal in some]
    how = Warping(
        focals_px=() if are_frames else list(dict.fromkeys(focals)),
        input_px=input_px,
        variants=options.variants,
        thin=options.thin,
        seed=options.seed,
    )
    about = About(
        names=data.names,
        map_names=data.map_names,
        camera=None if input_px else (camera, setup.lens),
        labelled_by=data.labelled_by,
        merged=data.merged,
    )
    return about, Fisheye(setup, how, data.items).pictures


def _prepare_teacher(options: argparse.Namespace, data: DataSet) -> tuple[About, Maker]:
    from ringsight.config import build_setup
    from ringsight_training.dataset.names import Merging
    from ringsight_training.dataset.writer import About
    from ringsight_training.hardware import open_hardware
    from ringsight_training.teacher.labelling import Labeller, Teaching
    from ringsight_training.teacher.prompts import DEFAULT_DETECTOR
    from ringsight_training.teacher.sam import DEFAULT_TEACHER

    if options.detector and all(item.things for item in data.items):
        raise ConfigError(
            "every image has its boxes; leave out --detector, or give only the images"
        )
    how = Teaching(
        teacher=options.teacher or DEFAULT_TEACHER,
        detector=options.detector or DEFAULT_DETECTOR,
        segmenter=options.segmenter,
        vote=Merging(options.vote),
        merging=Merging(options.keep, options.merge),
        min_score=options.score_threshold,
        least_quality=options.least_quality,
        tile_px=options.tile,
    )
    setup = build_setup(camera := camera_for(options, data.camera))
    with open_hardware(options.device, mixed_precision=not options.fp32) as hardware:
        labeller = Labeller(data, setup, how, hardware)
    about = About(
        names=labeller.names,
        camera=(camera, setup.lens) if setup.lens else None,
        labelled_by=labeller.labelled_by,
        merged=labeller.merged,
    )
    return about, labeller.pictures
