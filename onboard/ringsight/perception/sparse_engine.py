"""YOLO-seg on the CPU, without the two fifths of its arithmetic that no one reads.

Boxes and mask coefficients matter only at anchors that pass the score threshold, and prototypes
only under those boxes. These branches are a few convolutions deep, so a crop with a margin gives
the same values as the whole.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Ints, Size
from ringsight.compute.engine import Device
from ringsight.compute.ort_engine import OrtEngine, open_session
from ringsight.perception.split import Branch, SplitGraph

_RUN_COST_CELLS = 40  # starting a run costs about as much as this many cells
_LONGEST_SIDE_CELLS = 40  # bounds the memory that each branch's session holds on to


class _CropRunner:
    def __init__(self, branch: Branch, source: Floats) -> None:
        self._session = open_session(branch.graph, {})
        self._input_name = self._session.get_inputs()[0].name
        self._source, self._reach = source, branch.reach
        self.grid = height, width = source.shape[2:]
        samples = self._run(source[..., :1, :1])
        self.scale: int = samples[0].shape[-1]
        self.outputs = [
            np.zeros((1, sample.shape[1], height * self.scale, width * self.scale), np.float32)
            for sample in samples
        ]

    def _run(self, crop: Floats) -> Any:
        return self._session.run(None, {self._input_name: np.ascontiguousarray(crop)})

    def compute(self, needed: Image) -> None:
        """Makes `outputs` right at least where `needed`, a mask of the source's cells, is set."""
        reach, scale = self._reach, self.scale
        for left, top, right, bottom in self._rectangles(needed):
            x, y = max(left - reach, 0), max(top - reach, 0)
            results = self._run(self._source[..., y : bottom + reach, x : right + reach])
            rows, columns = slice(top * scale, bottom * scale), slice(left * scale, right * scale)
            for output, result in zip(self.outputs, results, strict=True):
                target = output[..., rows, columns]
                inner = result[..., (top - y) * scale :, (left - x) * scale :]
                target[...] = inner[..., : target.shape[2], : target.shape[3]]

    def _rectangles(self, needed: Image) -> Iterator[list[int]]:
        """Around each cluster, joined for as long as one larger crop is the cheaper."""
        contours, _ = cv2.findContours(needed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        waiting = sorted([x, y, x + w, y + h] for x, y, w, h in map(cv2.boundingRect, contours))
        while waiting:
            current, *others = waiting
            waiting = []
            for other in others:
                both = [*map(min, current[:2], other[:2]), *map(max, current[2:], other[2:])]
                if self._cost(both) <= self._cost(current) + self._cost(other):
                    current = both
                else:
                    waiting.append(other)
            yield from _in_pieces(current)

    def _cost(self, xyxy: list[int]) -> int:
        margin = 2 * self._reach
        return (xyxy[2] - xyxy[0] + margin) * (xyxy[3] - xyxy[1] + margin) + _RUN_COST_CELLS


class SparseEngine:
    """Its outputs are the whole graph's at anchors above `least_score` and under their boxes.

    All other anchors have the score 0.
    """

    device: Device = "cpu"
    capturable = False
    stream = None

    def __init__(self, graph: SplitGraph, size_px: Size, free_dims: tuple[str, ...]) -> None:
        self.least_score = 0.0
        self._trunk = trunk = OrtEngine(graph.trunk, size_px, "cpu", free_dims)
        self.name, self.input = trunk.name, trunk.input
        self._levels = [_CropRunner(level, trunk.outputs[level.source]) for level in graph.levels]
        self._prototypes = _CropRunner(graph.prototypes, trunk.outputs[graph.prototypes.source])
        self._class_logits = [
            o[0].reshape(o.shape[1], -1) for o in trunk.outputs[: len(self._levels)]
        ]
        (prototypes,) = self._prototypes.outputs
        rows = 4 + len(self._class_logits[0]) + prototypes.shape[1]
        anchors = sum(logits.shape[1] for logits in self._class_logits)
        self._predictions = np.zeros((rows, anchors), np.float32)
        self._filled: Ints = np.empty(0, np.intp)
        self.outputs = [self._predictions[None], prototypes]

    def run(self) -> None:
        self._trunk.run()
        self._predictions[:, self._filled] = 0
        anchors, first = [], 0
        for level, logits in zip(self._levels, self._class_logits, strict=True):
            # Written so that NaN passes, and is found by those who read the outputs.
            chosen = np.flatnonzero(~(_sigmoid(logits.max(axis=0)) < self.least_score))
            if len(chosen):
                self._predictions[:, first + chosen] = self._predict(level, logits, chosen)
            anchors.append(first + chosen)
            first += logits.shape[1]
        self._filled = np.concatenate(anchors)
        self._prototypes.compute(self._cells_under(self._predictions[:4, self._filled]))

    def _predict(self, level: _CropRunner, logits: Floats, chosen: Ints) -> Floats:
        needed = np.zeros(level.grid, np.uint8)
        needed.ravel()[chosen] = 1
        level.compute(needed)
        rows, columns = np.divmod(chosen, level.grid[1])
        distances, coefficients = (output[0][:, rows, columns] for output in level.outputs)
        if len(distances) > 4:  # each side's distance is a distribution over whole cells
            bins = distances.reshape(4, -1, len(chosen))
            weights = np.exp(bins - bins.max(axis=1, keepdims=True))
            distances = (weights * np.arange(bins.shape[1])[:, None]).sum(axis=1) / weights.sum(
                axis=1
            )
        before, after = distances[:2], distances[2:]
        centers = np.array([columns, rows]) + 0.5 + (after - before) / 2
        boxes = np.vstack([centers, before + after]) * (self.input.shape[3] / level.grid[1])
        return np.vstack([boxes, _sigmoid(logits[:, chosen]), coefficients])

    def _cells_under(self, boxes: Floats) -> Image:
        grid, scale = self._prototypes.grid, self._prototypes.scale
        cell_px = self.input.shape[3] / grid[1]
        # Interpolation at a box's edge reads a little beyond it.
        centers, halves = boxes[:2] / cell_px, np.abs(boxes[2:]) / cell_px / 2 + 0.51 / scale
        corners = np.nan_to_num(np.vstack([centers - halves, centers + halves + 1])).clip(
            0, max(grid)
        )
        needed = np.zeros(grid, np.uint8)
        for left, top, right, bottom in set(map(tuple, corners.T.astype(int).tolist())):
            needed[top:bottom, left:right] = 1
        return needed


def _in_pieces(xyxy: list[int]) -> Iterator[list[int]]:
    def spans(start: int, end: int) -> Iterator[tuple[int, int]]:
        count = -(-(end - start) // _LONGEST_SIDE_CELLS)
        return pairwise(start + (end - start) * piece // count for piece in range(count + 1))

    for (left, right), (top, bottom) in product(spans(*xyxy[::2]), spans(*xyxy[1::2])):
        yield [left, top, right, bottom]


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-80, 80))))
