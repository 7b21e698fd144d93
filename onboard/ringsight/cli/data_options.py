"""What the commands that read labelled images share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ringsight.cli.options import add_camera_options, add_input_size
from ringsight.errors import BackendError, first_line

if TYPE_CHECKING:
    from ringsight_training.segmenter.source import Source


def add_data_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of images and masks")
    group = parser.add_argument_group("data")
    add = group.add_argument
    add("--classes", type=Path, metavar="F", help="the classes, with their indices or colours")
    add("--ignore", action="append", default=[], metavar="VALUE", help="a name, index or #RRGGBB")
    add_input_size(group)
    add_camera_options(parser)
    return group


def source_from(options: argparse.Namespace) -> Source:
    from ringsight.perception.model_file import check_input_size
    from ringsight.service.assembly import build_rig
    from ringsight.service.config import CameraConfig, DetectorConfig, overridden
    from ringsight.views.label_planner import STRIDE
    from ringsight_training.segmenter.source import Source

    if size_px := overridden(DetectorConfig(), {"input_size": options.input_size}).input_size:
        check_input_size(size_px, STRIDE)
    return Source(
        folder=options.data,
        class_file=options.classes,
        ignore=options.ignore,
        rig=build_rig(overridden(CameraConfig(), vars(options))),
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
