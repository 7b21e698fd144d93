"""The chain checkpoint -> ONNX -> FP16 -> engine. Nothing is written unless every link holds."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from ringsight.arrays import Image, Size
from ringsight.capture.footage import open_footage
from ringsight.capture.frame import Frame
from ringsight.compute.cpu_sampler import unfold_once
from ringsight.compute.engine import Engine
from ringsight.compute.half_precision import is_half, to_half
from ringsight.compute.trt_build import target_name
from ringsight.errors import ModelError, OutputError
from ringsight.files import check_outputs, written_whole
from ringsight.perception.backends import Precision, build_checked, whole_graph
from ringsight.perception.model import Model, check_input_size, join_engine, read_model
from ringsight.perception.parity import outputs_for, require_agreement, synthetic_picture
from ringsight.views.camera import Camera
from ringsight.views.planner import Planner
from ringsight_export.checkpoint import find_checkpoint, load_checkpoint, sample_images, to_onnx

_MOST_IMAGES = 8


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    source: Path
    output: Path
    precision: Precision | None = None
    engine: bool = False
    size_px: Size | None = None
    images: Path | None = None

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
    if job.size_px:
        check_input_size(job.size_px, stride=32)
    if job.engine_output:
        target_name()  # fails now, rather than after the export, if there is no TensorRT


class _Chain:
    def __init__(self, job: ExportJob, scratch: Path) -> None:
        self._job, self._scratch = job, scratch
        self.report: list[str] = []
        self._frames = _frames_of(job.images) if job.images else []
        if job.source.suffix.lower() == ".onnx":
            self.model = read_model(job.source)
            if job.size_px:
                self.model.check_size(job.size_px)
            return
        checkpoint = load_checkpoint(find_checkpoint(job.source), scratch)
        from ringsight_export.torch_engine import TorchEngine

        self._frames = self._frames or _frames_of(sample_images())
        self.model = self._saved(to_onnx(checkpoint, job.size_px), "fp32")
        for size_px in self._sizes():
            self._compare(
                "checkpoint -> ONNX",
                TorchEngine(checkpoint, size_px, "cpu"),
                self.model,
                size_px,
                "fp32",
            )

    def _saved(self, graph: onnx.ModelProto, precision: Precision) -> Model:
        path = self._scratch / f"{precision}.onnx"
        onnx.save(graph, path)
        return replace(read_model(path), shown_as=str(self._job.source))

    def _sizes(self) -> Iterator[Size]:
        """A graph of free size is also tried on a strip, to show that no size is baked in."""
        model = self.model
        fixed = self._job.size_px or model.fixed_size
        yield fixed or model.nominal_size
        if not fixed:
            yield 25 * model.stride, 7 * model.stride

    def _pictures(self, size_px: Size) -> list[Image]:
        return [
            unfold_once(frame, Planner(Camera(frame.size_px)).layout(size_px))
            for frame in self._frames
        ]

    def _compare(
        self, step: str, source: Engine, result: Model, size_px: Size, precision: Precision
    ) -> None:
        pictures = [*self._pictures(size_px), synthetic_picture(size_px)]
        engine = whole_graph(result, size_px)
        differences = require_agreement(
            result, outputs_for(source, pictures), engine, pictures, precision
        )
        self.report.append(f"{step} at {size_px[0]}x{size_px[1]} differs by: {differences}")

    def halved(self) -> Model:
        graph = onnx.load(self.model.path)
        if is_half(graph):
            return self.model
        half = self._saved(to_half(graph), "fp16")
        for size_px in self._sizes():
            source = whole_graph(self.model, size_px)
            self._compare("FP32 -> FP16", source, half, size_px, "fp16")
        return half

    def engine_file(self) -> bytes:
        size_px = next(self._sizes())
        plan, _, differences = build_checked(
            self.model, size_px, self._job.precision or "fp16", self._pictures(size_px)
        )
        self.report.append(f"ONNX -> engine at {size_px[0]}x{size_px[1]} differs by: {differences}")
        return join_engine(self.model.metadata(size_px), plan)


def _frames_of(path: Path) -> list[Frame]:
    footage = open_footage(path)
    step = max(1, min((footage.frame_count or 0) // _MOST_IMAGES, 30))
    return list(islice(footage, 0, step * _MOST_IMAGES, step))
