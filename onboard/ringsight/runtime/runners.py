"""Takes a frame through sampling and inference: one runner for the CPU and one for CUDA."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

from ringsight.capture.frame import Frame
from ringsight.errors import BackendError
from ringsight.runtime.cpu_sampler import cpu_sampler_for, fill_tensor
from ringsight.runtime.cuda_sampler import CudaSampler
from ringsight.runtime.cuda_support import Mirrored, capture
from ringsight.runtime.engine import Array, Engine
from ringsight.stopwatch import Stopwatch
from ringsight.views.views import Views

_log = logging.getLogger(__name__)


class Outputs:
    """Runs an engine, and holds the outputs that a decoder reads as `tensors` in host memory.

    A family whose outputs are too large to copy whole overrides `compute`.
    """

    def __init__(self, engine: Engine, wanted: Sequence[Array] = ()) -> None:
        self.engine, self.tensors = engine, list(wanted)
        self._mirrors = [Mirrored.of(one) for one in wanted] if engine.device == "cuda" else []
        if self._mirrors:
            self.tensors = [mirror.host for mirror in self._mirrors]

    def compute(self) -> None:
        """On a GPU this only queues work on the engine's stream, so a CUDA graph can replay it."""
        self.engine.run()
        for mirror in self._mirrors:
            mirror.download(self.engine.stream)


class Runner(Protocol):
    def run(self, frame: Frame, watch: Stopwatch) -> Outputs:
        """Unfolds the frame into the engine's input, and returns once the outputs can be read."""


def open_runner(outputs: Outputs, views: Views) -> Runner:
    """Several runners may share an engine, if one thread calls them."""
    if outputs.engine.device == "cuda":
        return CudaRunner(outputs, views)
    return CpuRunner(outputs, views)


class CpuRunner:
    def __init__(self, outputs: Outputs, views: Views) -> None:
        self._outputs, self._sampler = outputs, cpu_sampler_for(views.sampling)

    def run(self, frame: Frame, watch: Stopwatch) -> Outputs:
        fill_tensor(self._outputs.engine.input, self._sampler.unfold(frame))
        watch.lap("unfold")
        self._outputs.compute()
        watch.lap("network")
        return self._outputs


class CudaRunner:
    """Replays the upload, the sampling, the inference and the download as one CUDA graph."""

    def __init__(self, outputs: Outputs, views: Views) -> None:
        self._outputs, self._engine, self._views = outputs, outputs.engine, views
        self._sampler: CudaSampler | None = None
        self._graph: Any = None

    def run(self, frame: Frame, watch: Stopwatch) -> Outputs:
        if self._sampler is None or self._sampler.pixel_format is not frame.pixel_format:
            self._sampler = self._prepare(frame)
        self._sampler.stage(frame)
        watch.lap("unfold")  # only the staging: the kernel is part of the graph
        if self._graph is None:
            self._enqueue(self._sampler)
        else:
            self._graph.launch(self._engine.stream)
        self._engine.stream.synchronize()
        watch.lap("network")
        return self._outputs

    def _prepare(self, frame: Frame) -> CudaSampler:
        engine, stream = self._engine, self._engine.stream
        sampler = CudaSampler(self._views.sampling, frame.pixel_format, engine.input, stream)
        self._graph = None
        if engine.capturable:
            sampler.stage(frame)
            self._enqueue(sampler)  # a first run compiles and allocates, which a capture forbids
            stream.synchronize()
            try:
                self._graph = capture(stream, lambda: self._enqueue(sampler))
            except (BackendError, RuntimeError):  # as for a bare engine that holds NMS
                engine.capturable = False
                _log.warning("this engine cannot join a CUDA graph, so it runs without one")
        return sampler

    def _enqueue(self, sampler: CudaSampler) -> None:
        sampler.enqueue_upload()
        sampler.enqueue_kernel()
        self._outputs.compute()
