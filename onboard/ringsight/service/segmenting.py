"""From a segmenter's file to its messages, in steps that a caller can cache between."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ringsight.arrays import Size
from ringsight.capture.frame import Frame
from ringsight.perception.backends import Backend, open_engine
from ringsight.perception.checkpoints import exported, is_segmenter_checkpoint
from ringsight.perception.parity import Precision
from ringsight.perception.segmenter import Segments
from ringsight.perception.segmenter_model import (
    Foreign,
    SegmenterModel,
    no_segmenter,
    read_segmenter,
)
from ringsight.runtime.cpu_sampler import unfold_once
from ringsight.runtime.engine import Engine
from ringsight.views.camera import Camera
from ringsight.views.label_planner import LabelPlanner, SegmenterInput, in_strides
from ringsight.views.layout import Layout
from ringsight.views.planner import ViewChoice
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.label_map import pack_cells

_log = logging.getLogger(__name__)


def load_segmenter(
    path: Path, classes: Sequence[str] = (), mean: Sequence[float] = (), std: Sequence[float] = ()
) -> SegmenterModel:
    """A .pt, .onnx or .engine. The other arguments describe another's network that gives logits."""
    foreign = Foreign(classes, mean, std)
    if path.suffix.lower() != ".pt":
        return read_segmenter(path, foreign)
    if not is_segmenter_checkpoint(path):
        raise no_segmenter(path)
    return replace(read_segmenter(exported(path), foreign), shown_as=str(path))


def choose_input(
    model: SegmenterModel,
    camera: Camera,
    views: ViewChoice = "auto",
    size_px: Size | None = None,
    *,
    nominal: bool = False,
) -> SegmenterInput:
    """`nominal` is for images of several sizes, as the first may be the smallest."""
    if model.domain == "views" and camera.lens is None:
        _log.warning("%s was trained on unfolded views, and there is no lens", model.shown_as)
    planner = LabelPlanner(camera, views, model.domain)
    size_for = in_strides if nominal else planner.natural_size
    size_px = size_px or model.fixed_size or size_for(model.nominal_size)
    wraps = model.wraps and (model.is_engine or planner.is_panorama)
    return SegmenterInput(model.check_size(size_px), wraps)


def lay_out_views(
    model: SegmenterModel, camera: Camera, wanted: SegmenterInput, views: ViewChoice = "auto"
) -> Layout:
    """Also for a camera that has changed since `wanted` was chosen, so the engine can stay."""
    return LabelPlanner(camera, views, model.domain).layout(wanted)


def open_segmenter_engine(
    model: SegmenterModel,
    layout: Layout,
    backend: Backend = "auto",
    precision: Precision = "fp16",
    first: Frame | None = None,
) -> Engine:
    """It serves every layout of the same `SegmenterInput`. A new one is checked on `first`."""
    return open_engine(
        replace(model, wraps=layout.wraps),
        layout.size_px,
        backend,
        precision,
        pictures=lambda _: [] if first is None else [unfold_once(first, layout)],
    )


def fill_label_map(message: pb.LabelMap, segments: Segments, labels: Sequence[str]) -> None:
    """All but the header, and what names the camera and the frame."""
    message.rows, message.columns = segments.cells.shape
    if segments.grid is not None:
        message.grid.CopyFrom(pb.DirectionGrid(**asdict(segments.grid)))
    message.cells = pack_cells(segments.cells)
    message.labels[:] = labels
    message.class_shares[:] = segments.shares.tolist()
