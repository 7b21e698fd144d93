"""From FP32 to INT8: calibrated on the views of flight, and refused if it loses too much."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import onnx

from ringsight.arrays import Image, Size
from ringsight.capture.footage import open_footage
from ringsight.capture.frame import Frame
from ringsight.config import Config, DetectorConfig
from ringsight.errors import ModelError, SourceError
from ringsight.perception.model import Model
from ringsight.perception.parity import AnyModel, Precision
from ringsight.perception.segmenter_model import SegmenterModel
from ringsight.runtime.cpu_sampler import CpuSampler
from ringsight.service import segmenting
from ringsight.service.detecting import input_size
from ringsight.views.blank import BlankCheck
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner
from ringsight.views.table import build_table
from ringsight_export.quantize import quantized

_MOST_FRAMES, _FEWEST_FRAMES = 64, 8
_MOST_LOSS = {"mask mAP50": 1.5, "box mAP50": 1.5, "mIoU": 1.0}


@dataclass(frozen=True)
class Calibration:
    footage: Path
    setup: CameraSetup
    config: Config = Config()  # noqa: RUF009 (immutable)
    # A model file's measure and score on labelled images, if there are any.
    score: Callable[[Path, Precision, Size], tuple[str, float]] | None = None


def to_int8(
    model: AnyModel,
    size_px: Size | None,
    how: Calibration,
    save: Callable[[onnx.ModelProto], AnyModel],
) -> tuple[AnyModel, Layout, list[str]]:
    """The new model, its views, and a report. Without labels, half of the frames check it."""
    from ringsight_export.int8_check import DetectorCheck, SegmenterCheck

    section = how.config.detector if isinstance(model, Model) else how.config.segmenter
    pictures, layout = _pictures(model, size_px or section.input_size, how)
    wraps = layout.wraps
    seen, unseen = (pictures, pictures[::4]) if how.score else (pictures[::2], pictures[1::2])
    int8 = save(quantized(onnx.load(model.path), seen))
    check: DetectorCheck | SegmenterCheck
    if isinstance(model, Model):
        assert isinstance(int8, Model)
        measure, check = "mask mAP50", DetectorCheck(model, int8, unseen)
    else:
        assert isinstance(int8, SegmenterModel)
        measure, check = (
            "mIoU",
            SegmenterCheck(replace(model, wraps=wraps), replace(int8, wraps=wraps), unseen),
        )
    if how.score:
        measure, before = how.score(model.path, "fp32", layout.size_px)
        _, after = how.score(int8.path, "fp16", layout.size_px)
    else:
        before, after = check.scores()
    truth = "the labels" if how.score else "the FP32 model's view in a mirror"
    change = f"{measure} goes from {before:.1f} to {after:.1f}, against {truth}"
    if not before - after <= _MOST_LOSS[measure]:
        raise ModelError(
            f"INT8 loses more than {_MOST_LOSS[measure]:g} and was not kept: {change}; calibrate "
            "on more varied footage like that of flight, or use fp16"
        )
    where = f"{len(seen)} frames at {pictures[0].shape[1]}x{pictures[0].shape[0]}"
    return int8, layout, [f"FP32 -> INT8 on {where}: {change}", check.agreement()]


def spread_frames(path: Path, most: int) -> Iterator[Frame]:
    footage = open_footage(path)
    if len(footage.paths) > 1:
        for image in footage.paths[:: -(-len(footage.paths) // most)]:
            yield from open_footage(image)
        return
    count = footage.frame_count or sum(1 for _ in footage)
    yield from islice(footage, 0, None, -(-count // most))


def _pictures(
    model: AnyModel, size_px: Size | None, how: Calibration
) -> tuple[list[Image], Layout]:
    """As the network will get them."""
    pictures, planner, layout = list[Image](), None, None
    for frame in spread_frames(how.footage, _MOST_FRAMES):
        if (current := how.setup.planner_for(frame)) is not planner:
            stills = bool(frame.file_name) and how.setup.lens is None  # their sizes may vary
            planner, layout = current, _layout(model, size_px, current, how, layout, stills)
            sampler, blank_check = CpuSampler(build_table(layout)), BlankCheck(planner.camera)
        if not (frame.damaged or blank_check.is_blank(frame)):
            pictures.append(sampler.unfold(frame))
    if len({picture.tobytes() for picture in pictures}) < _FEWEST_FRAMES or layout is None:
        raise SourceError(
            f"{how.footage} has under {_FEWEST_FRAMES} different frames that are not blank; INT8 "
            "needs footage like that of flight"
        )
    return pictures, layout


def _layout(
    model: AnyModel,
    size_px: Size | None,
    planner: Planner,
    how: Calibration,
    last: Layout | None,
    stills: bool,
) -> Layout:
    size_px = last.size_px if last else size_px
    if isinstance(model, Model):
        return planner.layout(
            input_size(model, planner, DetectorConfig(input_size=size_px), nominal=stills)
        )
    views = how.config.segmenter.views or how.setup.views
    wanted = segmenting.choose_input(model, planner.camera, views, size_px, nominal=stills)
    return segmenting.lay_out_views(model, planner.camera, wanted, views)
