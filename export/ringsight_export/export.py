"""The chain checkpoint -> ONNX -> FP16 or INT8 -> engine. Nothing is written unless all holds."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from ringsight.arrays import Image, Size
from ringsight.capture.footage import open_footage
from ringsight.capture.frame import Frame
from ringsight.errors import ConfigError, ModelError, OutputError
from ringsight.files import check_outputs, written_whole
from ringsight.perception.backends import build_checked
from ringsight.perception.checkpoints import is_segmenter_checkpoint
from ringsight.perception.model import Model, read_model
from ringsight.perception.model_file import SEGMENTER_TASK, check_input_size, describe, join_engine
from ringsight.perception.parity import (
    AnyModel,
    Precision,
    outputs_for,
    require_agreement,
    synthetic_picture,
    whole_graph,
)
from ringsight.perception.segmenter_model import read_segmenter
from ringsight.runtime.cpu_sampler import unfold_once
from ringsight.runtime.engine import Engine
from ringsight.runtime.graph_edits import is_quantized
from ringsight.runtime.half_precision import is_half, to_half
from ringsight.runtime.trt_build import target_name
from ringsight.views.camera import Camera
from ringsight.views.label_planner import in_strides
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner
from ringsight_export.checkpoint import (
    find_checkpoint,
    load_checkpoint,
    needs_export_extra,
    sample_images,
    to_onnx,
)
from ringsight_export.int8 import Calibration, to_int8

_MOST_IMAGES = 8
_Reference = Callable[[AnyModel, Size], Engine]  # the checkpoint, set up as that form of its export


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    source: Path
    output: Path
    precision: Precision | None = None
    int8: Calibration | None = None
    engine: bool = False
    size_px: Size | None = None
    images: Path | None = None
    panorama: bool = False  # a segmenter's engine is for one full turn

    @property
    def onnx_output(self) -> Path | None:
        return self.output if self.output.suffix.lower() == ".onnx" else None

    @property
    def engine_output(self) -> Path | None:
        return self.output.with_suffix(".engine") if self.engine or not self.onnx_output else None


def export(job: ExportJob) -> list[str]:
    """Returns a report, a line a step."""
    _check(job)
    with TemporaryDirectory() as scratch:
        chain = _Chain(job, Path(scratch))
        if job.int8:
            chain.quantize(job.int8)
        contents = {}
        if job.onnx_output:
            final = chain.halved() if job.precision == "fp16" else chain.model
            contents[job.onnx_output] = final.path.read_bytes()
        if job.engine_output:
            contents[job.engine_output] = chain.engine_file()
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(written_whole(path)).write_bytes(content)
    return [*chain.report, *(f"wrote {path}" for path in contents)]


def _check(job: ExportJob) -> None:
    if job.output.suffix.lower() not in (".onnx", ".engine"):
        raise OutputError(f"cannot write a model as {job.output}; end it in .onnx or .engine")
    if job.source.suffix.lower() not in (".pt", ".onnx"):
        raise ModelError(f"cannot export from {job.source}; give a .pt checkpoint or an .onnx file")
    check_outputs(filter(None, (job.onnx_output, job.engine_output)), [job.source])
    if job.panorama and not job.engine_output:
        raise ConfigError(
            "only an engine is tied to panoramas; leave out --panorama, or add --engine"
        )
    if job.size_px:
        check_input_size(job.size_px, stride=32)
    if job.engine_output:
        target_name()  # fails now, rather than after the export, if there is no TensorRT


class _Chain:
    def __init__(self, job: ExportJob, scratch: Path) -> None:
        self._job, self._scratch = job, scratch
        self.report: list[str] = []
        self._calibrated: Layout | None = None
        self._frames = _frames_of(job.images) if job.images else []
        if job.source.suffix.lower() == ".onnx":
            self.model = _read(job.source)
            if job.size_px:
                self.model.check_size(job.size_px)
            return
        path = find_checkpoint(job.source)
        load = self._load_segmenter if is_segmenter_checkpoint(path) else self._load_detector
        graph, reference = load(path)
        self._frames = self._frames or _frames_of(sample_images())
        self.model = self._saved(graph, "fp32")
        for form, size_px in self._trials(self.model):
            self._compare("checkpoint -> ONNX", reference(form, size_px), form, size_px, "fp32")

    def _load_detector(self, path: Path) -> tuple[onnx.ModelProto, _Reference]:
        checkpoint = load_checkpoint(path, self._scratch)
        from ringsight_export.torch_engine import TorchEngine

        graph = to_onnx(checkpoint, self._job.size_px)
        return graph, lambda _, size_px: TorchEngine(checkpoint, size_px, "cpu")

    def _load_segmenter(self, path: Path) -> tuple[onnx.ModelProto, _Reference]:
        with needs_export_extra():
            from ringsight_export.segmenter import segmenter_to_onnx
            from ringsight_training.segmenter import checkpoint as checkpoints
            from ringsight_training.segmenter.engine import CheckpointEngine

        checkpoint = checkpoints.load_checkpoint(path)
        graph = segmenter_to_onnx(checkpoint, self._job.size_px)
        return graph, lambda form, size: CheckpointEngine(checkpoint.network, size, _wraps(form))

    def _saved(self, graph: onnx.ModelProto, precision: str) -> AnyModel:
        path = self._scratch / f"{precision}.onnx"
        onnx.save(graph, path)
        return replace(_read(path), shown_as=str(self._job.source))

    def _sizes(self) -> Iterator[Size]:
        """A graph of free size is also tried on a strip, to show that no size is baked in."""
        model = self.model
        fixed = self._job.size_px or model.fixed_size
        yield fixed or in_strides(model.nominal_size)
        if not fixed:
            yield 25 * model.stride, 7 * model.stride

    def _trials(self, model: AnyModel) -> Iterator[tuple[AnyModel, Size]]:
        """A segmenter flies in two forms: with its edges apart, and with them joined."""
        sizes = list(self._sizes())
        if isinstance(model, Model):
            return ((model, size_px) for size_px in sizes)
        return iter([(replace(model, wraps=False), sizes[0]), (model, sizes[-1])])

    def _pictures(self, size_px: Size) -> list[Image]:
        return [
            unfold_once(frame, Planner(Camera(frame.size_px)).layout(size_px))
            for frame in self._frames
        ]

    def _compare(
        self, step: str, source: Engine, result: AnyModel, size_px: Size, precision: Precision
    ) -> None:
        pictures = [*self._pictures(size_px), synthetic_picture(size_px)]
        engine = whole_graph(result, size_px)
        differences = require_agreement(
            result, outputs_for(source, pictures), engine, pictures, precision
        )
        self._note(step, result, size_px, differences)

    def _note(self, step: str, model: AnyModel, size_px: Size, differences: object) -> None:
        where = f"{size_px[0]}x{size_px[1]}" + ", as a panorama," * _wraps(model)
        self.report.append(f"{step} at {where} differs by: {differences}")

    def quantize(self, how: Calibration) -> None:
        """The later steps start from the result."""
        if is_half(graph := onnx.load(self.model.path)) or is_quantized(graph):
            raise ModelError(
                f"INT8 is made from FP32, which {self._job.source} is not; give its source"
            )
        with needs_export_extra():
            self.model, self._calibrated, lines = to_int8(
                self.model, self._job.size_px, how, partial(self._saved, precision="int8")
            )
        self.report += lines

    def halved(self) -> AnyModel:
        graph = onnx.load(self.model.path)
        if is_half(graph):
            return self.model
        half = self._saved(to_half(graph), "fp16")
        for (full, size_px), (form, _) in zip(
            self._trials(self.model), self._trials(half), strict=True
        ):
            self._compare("FP32 -> FP16", whole_graph(full, size_px), form, size_px, "fp16")
        return half

    def engine_file(self) -> bytes:
        model, size_px = self.model, next(self._sizes())
        if calibrated := self._calibrated:  # what was checked is what flies
            size_px = calibrated.size_px
        if not isinstance(model, Model):
            wraps = calibrated.wraps if calibrated else model.domain == "panoramas"
            model = replace(model, wraps=self._job.panorama or wraps)
        plan, _, differences = build_checked(
            model, size_px, self._job.precision or "fp16", self._pictures(size_px)
        )
        self._note("ONNX -> engine", model, size_px, differences)
        return join_engine(model.metadata(size_px), plan)


def _read(path: Path) -> AnyModel:
    is_segmenter = describe(path).metadata.get("task") == SEGMENTER_TASK
    return read_segmenter(path) if is_segmenter else read_model(path)


def _wraps(model: AnyModel) -> bool:
    return not isinstance(model, Model) and model.wraps


def _frames_of(path: Path) -> list[Frame]:
    footage = open_footage(path)
    step = max(1, min((footage.frame_count or 0) // _MOST_IMAGES, 30))
    return list(islice(footage, 0, step * _MOST_IMAGES, step))
