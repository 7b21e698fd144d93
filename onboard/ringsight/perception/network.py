"""A frame in, candidates out, and then mask logits for the few that are kept."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.capture.frame import Frame
from ringsight.geometry.shelves import shelve
from ringsight.perception.head import Head
from ringsight.perception.sparse_engine import SparseEngine
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.engine import Engine
from ringsight.runtime.mesh_sampler import Table, cpu_sampler_for
from ringsight.stopwatch import Stopwatch


@dataclass(frozen=True, slots=True)
class Windows:
    """The prototype cells under each box, and their place in one atlas with gaps between them."""

    rows: Ints  # (N, 6) int32: x, y, width, height, atlas x, atlas y
    atlas_shape: tuple[int, int]

    @classmethod
    def packing(cls, cells_xywh: Ints) -> "Windows":
        sizes = cells_xywh[:, 2:]
        order = np.argsort(-sizes[:, 1], kind="stable")
        width = max(int(sizes[:, 0].max()), int(np.sqrt((sizes + 2).prod(axis=1).sum())))
        corners, height = shelve(sizes[order].tolist(), width, gap=2)
        rows = np.empty((len(sizes), 6), np.int32)
        rows[:, :4] = cells_xywh
        rows[order, 4:] = np.array(corners) + 1
        return cls(rows, (height + 2, width + 2))


class Network(Protocol):
    def use_table(self, table: Table) -> None: ...

    def propose(self, frame: Frame, watch: Stopwatch) -> Floats:
        """Candidate rows, in the order of their anchors."""

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        """The atlas for the last proposal: 0 outside the windows."""


class CpuNetwork:
    def __init__(self, engine: Engine, head: Head, min_score: float) -> None:
        self._engine, self._head, self._min_score = engine, head, min_score

    def use_table(self, table: Table) -> None:
        self._sampler = cpu_sampler_for(table)

    def propose(self, frame: Frame, watch: Stopwatch) -> Floats:
        fill_tensor(self._engine.input, self._sampler.unfold(frame))
        watch.lap("unfold")
        candidates = self._candidates()
        watch.lap("network")
        return candidates

    def _candidates(self) -> Floats:
        self._engine.run()
        return self._head.candidates(self._min_score)

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        atlas = np.zeros(windows.atlas_shape, np.float32)
        prototypes = self._head.prototypes.transpose(1, 0, 2)
        for weights, window in zip(coefficients, windows.rows.tolist(), strict=True):
            x, y, width, height, left, top = window
            # Row by row, the product reads the prototypes in place and starts no BLAS threads.
            under_box = prototypes[y : y + height, :, x : x + width]
            np.matmul(weights, under_box, out=atlas[top : top + height, left : left + width])
        return atlas


class SparseNetwork(CpuNetwork):
    _engine: SparseEngine

    def _candidates(self) -> Floats:
        self._engine.trunk.run()
        return self._engine.propose(self._min_score)

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        self._engine.draw_prototypes(windows.rows[:, :4])
        return super().mask_logits(coefficients, windows)
