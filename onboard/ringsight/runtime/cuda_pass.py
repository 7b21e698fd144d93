"""One frame on a GPU: upload, sampling, inference and what follows replay as one CUDA graph."""

import logging
from collections.abc import Callable
from typing import Any

from ringsight.capture.frame import Frame
from ringsight.errors import BackendError
from ringsight.runtime.cuda_sampler import CudaSampler
from ringsight.runtime.cuda_support import capture
from ringsight.runtime.engine import Engine
from ringsight.runtime.mesh_sampler import Table
from ringsight.stopwatch import Stopwatch

_log = logging.getLogger(__name__)


class CudaPass:
    def __init__(self, engine: Engine, enqueue_rest: Callable[[], None]) -> None:
        """`enqueue_rest` queues the work that follows the network, on the engine's stream."""
        self._engine, self._stream, self._enqueue_rest = engine, engine.stream, enqueue_rest

    def use_table(self, table: Table) -> None:
        self._table = table
        self._sampler: CudaSampler | None = None
        self._graph: Any = None

    def run(self, frame: Frame, watch: Stopwatch) -> None:
        if self._sampler is None or self._sampler.pixel_format is not frame.pixel_format:
            self._sampler = self._prepare(frame)
        self._sampler.stage(frame)
        watch.lap("unfold")  # only the staging: the kernel is part of the graph
        if self._graph is None:
            self._enqueue(self._sampler)
        else:
            self._graph.launch(self._stream)
        self._stream.synchronize()
        watch.lap("network")

    def _prepare(self, frame: Frame) -> CudaSampler:
        sampler = CudaSampler(self._table, frame.pixel_format, self._engine.input, self._stream)
        self._graph = None
        if self._engine.capturable:
            sampler.stage(frame)
            self._enqueue(sampler)  # a first run compiles and allocates, which a capture forbids
            self._stream.synchronize()
            try:
                self._graph = capture(self._stream, lambda: self._enqueue(sampler))
            except (BackendError, RuntimeError):  # as for a bare engine that holds NMS
                self._engine.capturable = False
                _log.warning("this engine cannot join a CUDA graph, so it runs without one")
        return sampler

    def _enqueue(self, sampler: CudaSampler) -> None:
        sampler.enqueue_upload()
        sampler.enqueue_kernel()
        self._engine.run()
        self._enqueue_rest()
