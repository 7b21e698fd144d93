"""What the commands that read labelled images share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ringsight.cli.options import (
    add_camera_options,
    add_config_choice,
    add_input_size,
    chosen_camera,
    names,
)
from ringsight.cli.settings import config_from
from ringsight.errors import BackendError, first_line

if TYPE_CHECKING:
    from ringsight.config import CameraConfig
    from ringsight_training.dataset.reading import Reading
    from ringsight_training.segmenter.source import Source


def add_data_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of labelled images")
    group = parser.add_argument_group("data")
    add_class_options(group)
    add_input_size(group)
    add_config_choice(parser)
    add_camera_options(parser)
    return group


def add_class_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--classes", type=Path, metavar="F", help="the classes, with their indices or colours")
    add("--ignore", action="append", default=[], metavar="VALUE", help="a name, index or #RRGGBB")


def add_merging_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--keep",
        type=names,
        default=[],
        metavar="A,B",
        help="only these; car, person, tree, building and wire take in their kin",
    )
    add(
        "--merge",
        type=_merge,
        action="append",
        default=[],
        metavar="NEW=A,B",
        help="one class from several",
    )


def _merge(text: str) -> tuple[str, list[str]]:
    target, _, members = text.partition("=")
    if not (target.strip() and names(members)):
        raise argparse.ArgumentTypeError("write NEW=A,B, such as bike=bicycle,motor")
    return target.strip(), names(members)


def reading_from(options: argparse.Namespace, scratch: Path) -> Reading:
    from ringsight_training.dataset.names import Merging
    from ringsight_training.dataset.reading import Reading

    merging = Merging(options.keep, options.merge)
    return Reading(
        scratch=scratch, merging=merging, class_file=options.classes, ignore=options.ignore
    )


def camera_for(options: argparse.Namespace, recorded: CameraConfig | None = None) -> CameraConfig:
    """The options over the config's camera, or else over the one that a data set has recorded."""
    from ringsight.config import CameraConfig, overridden

    camera = CameraConfig() if options.lens or not recorded else recorded
    if cameras := config_from(options).cameras:
        stated = cameras[chosen_camera(options.camera, list(cameras), options.config)]
        camera = stated.model_copy(update={"lens": stated.lens or camera.lens})
    return overridden(camera, vars(options))


def source_from(options: argparse.Namespace) -> Source:
    from ringsight.config import build_setup, overridden
    from ringsight.runtime.model import check_input_size
    from ringsight_training.dataset.reading import recorded_camera
    from ringsight_training.dataset.writer import own_class_file
    from ringsight_training.segmenter.source import Source

    given = {"input_size": options.input_size, "views": options.views}
    segmenter = overridden(config_from(options).segmenter, given)
    if size_px := segmenter.input_size:
        check_input_size(size_px)
    return Source(
        folder=options.data,
        class_file=options.classes or own_class_file(options.data),
        ignore=options.ignore,
        setup=build_setup(
            overridden(
                camera_for(options, recorded_camera(options.data)), {"views": segmenter.views}
            )
        ),
        size_px=size_px,
    )


@contextmanager
def needs_train_extra(work: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise BackendError(
            f"{work} needs more packages ({first_line(error)}); install the train extra"
        ) from None
