"""A semantic network looking through one layout of views."""

import math
from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.capture.frame import Frame
from ringsight.perception.head import InvalidOutput
from ringsight.perception.label_head import LabelHead
from ringsight.perception.segmenter_model import SegmenterModel
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.cuda_pass import CudaPass
from ringsight.runtime.cuda_support import Mirrored
from ringsight.runtime.engine import Engine
from ringsight.runtime.mesh_sampler import Table, cpu_sampler_for
from ringsight.stopwatch import Stopwatch
from ringsight.views.label_grid import LabelGrid
from ringsight.views.layout import Layout
from ringsight.views.stabilizer import Stabilizer
from ringsight.views.table import build_table
from ringsight.wire.label_map import DirectionGrid


@dataclass(frozen=True, slots=True)
class Segments:
    """Owns its arrays, so it may outlive the next frame."""

    cells: Image  # (rows, columns) class ids, or NOT_SEEN
    grid: DirectionGrid | None  # None without a lens: the cells then tile the image
    shares: Floats  # by class id, of what is seen


class _OnCpu:
    def __init__(self, engine: Engine, head: LabelHead) -> None:
        self._engine, self.labels, self.logit_sum = engine, head.labels, head.logit_sum

    def use_table(self, table: Table) -> None:
        self._sampler = cpu_sampler_for(table)

    def run(self, frame: Frame, watch: Stopwatch) -> None:
        fill_tensor(self._engine.input, self._sampler.unfold(frame))
        watch.lap("unfold")
        self._engine.run()
        watch.lap("network")


class _OnCuda(CudaPass):
    """Only one byte a pixel comes back."""

    def __init__(self, engine: Engine, head: LabelHead) -> None:
        super().__init__(engine, self._enqueue_downloads)
        self._mirrors = [Mirrored.of(head.labels), Mirrored.of(head.logit_sum)]
        self.labels, self.logit_sum = (mirror.host for mirror in self._mirrors)

    def _enqueue_downloads(self) -> None:
        for mirror in self._mirrors:
            mirror.download(self._engine.stream)


class Segmenter:
    """Several may share an engine, if one thread calls them."""

    def __init__(self, model: SegmenterModel, engine: Engine) -> None:
        self.model, self.engine, self.labels = model, engine, model.labels
        self.size_px: Size = (engine.input.shape[3], engine.input.shape[2])
        kind = _OnCuda if engine.device == "cuda" else _OnCpu
        self._network = kind(engine, LabelHead.of(model, engine.outputs))

    def look_through(self, layout: Layout, *, levelled: bool = False) -> None:
        self.table = build_table(layout)
        self._stabilizer = Stabilizer(layout, self.table) if levelled else None
        self.layout = self._stabilizer.layout if self._stabilizer else layout
        self._network.use_table(self._stabilizer or self.table)
        self._grid = LabelGrid(layout, self.table)

    def aim(self, level_from_body: Floats) -> None:
        if self._stabilizer:
            self._stabilizer.aim(level_from_body)
            self.layout = self._stabilizer.layout

    def segment(self, frame: Frame, watch: Stopwatch) -> Segments:
        """Raises `InvalidOutput`."""
        self._network.run(frame, watch)
        labels = self._network.labels[0]
        if not math.isfinite(self._network.logit_sum.item()) or labels.max() >= len(self.labels):
            raise InvalidOutput
        cells = self._grid.cells_from(
            labels | self._stabilizer.unseen() if self._stabilizer else labels
        )
        areas = self._grid.areas_by_class(cells)[: len(self.labels)]
        return Segments(
            cells, self._grid.directions, areas / max(areas.sum(), np.finfo(float).tiny)
        )
