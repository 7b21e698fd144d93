"""YOLO on the CPU, without the arithmetic that no one reads: two fifths of a model with masks.

Boxes and mask coefficients matter only at anchors that pass the score threshold, and prototypes
only under the boxes that are kept. These branches are three layers deep, so each layer is computed
for a list of cells: those that the next one reads. The values are the whole graph's.
"""

import numpy as np

from ringsight.arrays import Floats, Image, Ints
from ringsight.networks.detector import CLASS, EXTRAS, SCORE
from ringsight.networks.instances import Windows
from ringsight.networks.network import InvalidOutput
from ringsight.networks.yolo.graph_split import Branch, SplitGraph, branch_graph
from ringsight.networks.yolo.head import YoloOutputs
from ringsight.runtime.engine import Device
from ringsight.runtime.model import OpenEngine
from ringsight.runtime.ort_engine import open_session

_CELLS_AT_ONCE = 2048  # bounds the memory that each branch's session holds on to


class _BranchSession:
    """Computes one branch at some cells, which are numbered on its source's padded grid."""

    def __init__(self, branch: Branch, source: Floats) -> None:
        self._session = open_session(branch_graph(branch.layers), {})
        self._table = source.reshape(-1, source.shape[3])
        self.shape = height, width = source.shape[1:3]
        self._inside = np.pad(np.ones((height - 2, width - 2), bool), 1).ravel()
        self._around = (np.arange(-1, 2)[:, None] * width + np.arange(-1, 2)).ravel()
        # A 2x2 layer reads its own cell, and those to the right and below.
        self._reads = (
            self._around if len(branch.layers[1].weights) == 9 else self._around[[4, 5, 7, 8]]
        )

    def run(self, cells: Ints) -> Floats:
        starts = range(0, len(cells), _CELLS_AT_ONCE)
        return np.vstack([self._run(cells[start : start + _CELLS_AT_ONCE]) for start in starts])

    def _run(self, cells: Ints) -> Floats:
        read = cells[:, None] + self._reads
        is_read = np.zeros(len(self._inside), bool)
        is_read[read] = True
        first = np.flatnonzero(is_read & self._inside)
        rows = np.full(len(is_read), -1, np.int32)
        rows[first] = np.arange(len(first))
        inputs = {"first": (first[:, None] + self._around).astype(np.int32), "second": rows[read]}
        results: Floats = self._session.run(None, inputs | {"cells": self._table})[0]
        return results


class SparseEngine:
    """Flight calls `select` and `compute_prototypes`. `run` fills all outputs, for comparisons."""

    device: Device = "cpu"
    capturable = False
    stream = None

    def __init__(self, graph: SplitGraph, open_trunk: OpenEngine) -> None:
        self.trunk = trunk = open_trunk(graph.trunk)
        self.name, self.input = trunk.name, trunk.input
        self._levels = [
            _BranchSession(level, trunk.outputs[level.source]) for level in graph.levels
        ]
        self._logits = [o[0].reshape(o.shape[1], -1) for o in trunk.outputs[: len(self._levels)]]
        self._masks = masks = len(graph.prototypes.layers[-1].bias) if graph.prototypes else 0
        anchors = sum(logits.shape[1] for logits in self._logits)
        self.outputs = [np.zeros((1, 4 + len(self._logits[0]) + masks, anchors), np.float32)]
        if graph.prototypes:
            source = trunk.outputs[graph.prototypes.source]
            self._prototypes = _BranchSession(graph.prototypes, source)
            height, width = (side - 1 for side in self._prototypes.shape)
            self._by_corner = np.zeros((height, 2, width, 2, masks), np.float32)
            prototypes = self._by_corner.reshape(1, 2 * height, 2 * width, masks)[:, 1:-1, 1:-1]
            self.outputs.append(prototypes.transpose(0, 3, 1, 2))

    def run(self) -> None:
        self.trunk.run()
        rows = np.vstack(
            [
                self._predict(level, logits, np.arange(logits.shape[1]))
                for level, logits in zip(self._levels, self._logits, strict=True)
            ]
        )
        scores = _sigmoid(np.hstack(self._logits))
        self.outputs[0][0] = np.vstack([rows[:, :4].T, scores, rows[:, EXTRAS].T])
        if self._masks:
            self.compute_prototypes(np.array([[0, 0, *self.outputs[1].shape[:1:-1]]]))

    def select(self, min_score: float) -> Floats:
        """Returns the rows of `Head.select`, once the trunk has run."""
        rows = [np.empty((0, EXTRAS.start + self._masks), np.float32)]
        for level, logits in zip(self._levels, self._logits, strict=True):
            best = logits.max(axis=0)
            if not np.isfinite(best).all():
                raise InvalidOutput
            if len(chosen := np.flatnonzero(_sigmoid(best) > min_score)):
                rows.append(self._predict(level, logits, chosen))
        return np.vstack(rows)

    def _predict(self, level: _BranchSession, logits: Floats, chosen: Ints) -> Floats:
        width = level.shape[1] - 2
        rows, columns = np.divmod(chosen, width)
        results = level.run((rows + 1) * (width + 2) + columns + 1)
        distances, coefficients = np.hsplit(results, [results.shape[1] - self._masks])
        if distances.shape[1] > 4:  # each side's distance is a distribution over whole cells
            bins = distances.reshape(len(chosen), 4, -1).T.copy()
            weights = np.exp(bins - bins.max(axis=0))
            distances = (
                np.einsum("b,bsn->sn", np.arange(len(bins), dtype="f4"), weights)
                / weights.sum(axis=0)
            ).T
        before, after = distances[:, :2], distances[:, 2:]
        found = np.empty((len(chosen), EXTRAS.start + self._masks), np.float32)
        found[:, :2] = np.column_stack([columns, rows]) + 0.5 + (after - before) / 2
        found[:, 2:4] = before + after
        found[:, :4] *= self.input.shape[3] / width
        own = logits[:, chosen]
        found[:, SCORE], found[:, CLASS] = _sigmoid(own.max(axis=0)), own.argmax(axis=0)
        found[:, EXTRAS] = coefficients
        return found

    def compute_prototypes(self, cells_xywh: Ints) -> None:
        """Fills the prototypes, the second output, in these windows only."""
        needed: Image = np.zeros(self._prototypes.shape, np.uint8)
        for x, y, width, height in cells_xywh.tolist():
            needed[(y + 1) // 2 : (y + height) // 2 + 1, (x + 1) // 2 : (x + width) // 2 + 1] = 1
        corners = np.flatnonzero(needed)
        rows, columns = np.divmod(corners, needed.shape[1])
        self._by_corner[rows, :, columns] = self._prototypes.run(corners).reshape(
            -1, 2, 2, self._masks
        )


class SparseYoloOutputs(YoloOutputs):
    """Has a sparse engine compute only what the decoder asks for."""

    engine: SparseEngine

    def compute(self) -> None:
        self.engine.trunk.run()

    def select(self) -> Floats:
        return self.engine.select(self._min_score)

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        self.engine.compute_prototypes(windows.rows[:, :4])
        return super().mask_logits(coefficients, windows)


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-80, 80))))
