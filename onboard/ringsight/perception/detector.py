"""One network looking through one layout of views."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from ringsight.arrays import Floats, Ints, Size
from ringsight.capture.frame import Frame
from ringsight.errors import ConfigError
from ringsight.perception.cells import NO_VIEW, CellGrid
from ringsight.perception.cuda_network import CudaNetwork
from ringsight.perception.detections import (
    NO_DETECTIONS,
    NOTHING_FAINT,
    Detections,
    LowScoreCandidates,
    place_faint,
    place_objects,
)
from ringsight.perception.head import (
    CLASS,
    COEFFICIENTS,
    SCORE,
    Head,
    InvalidOutput,
    non_max_suppression,
)
from ringsight.perception.instances import Instances, confine_masks, trace_outlines
from ringsight.perception.merge import find_objects
from ringsight.perception.model import Model
from ringsight.perception.network import CpuNetwork, Network, SparseNetwork, Windows
from ringsight.perception.sparse_engine import SparseEngine
from ringsight.runtime.engine import Engine
from ringsight.stopwatch import Stopwatch
from ringsight.views.layout import Layout
from ringsight.views.stabilizer import Stabilizer
from ringsight.views.table import build_table


@dataclass(frozen=True, slots=True)
class Filters:
    classes: Sequence[str] = ()  # empty: all
    score_threshold: float = 0.25
    iou_threshold: float = 0.7
    max_detections: int = 1000
    faint_threshold: float = 1.0  # candidates from here to the score threshold only feed tracks

    @property
    def min_score(self) -> float:
        return min(self.score_threshold, self.faint_threshold)


class Found(NamedTuple):
    detections: Detections = NO_DETECTIONS
    truncated: bool = False  # a limit cut the list short
    faint: LowScoreCandidates = NOTHING_FAINT


def class_ids(model: Model, labels: tuple[str, ...], names: Sequence[str]) -> list[int]:
    for name in names:
        if not (name in labels if labels else name.isdecimal()):
            known = get_close_matches(name.lower(), labels) or labels[:12]
            raise ConfigError(f"{model.shown_as} has no class {name!r}; it has {', '.join(known)}")
    return [labels.index(name) if labels else int(name) for name in names]


class Detector:
    def __init__(self, model: Model, engine: Engine, filters: Filters) -> None:
        self.model, self.engine, self._filters = model, engine, filters
        self._head = Head.of(model, engine.outputs)
        self.labels = self._head.labels
        self.size_px: Size = (engine.input.shape[3], engine.input.shape[2])
        self._wanted_ids = class_ids(model, self.labels, filters.classes)
        on_cpu = SparseNetwork if isinstance(engine, SparseEngine) else CpuNetwork
        kind = CudaNetwork if engine.device == "cuda" else on_cpu
        self._network: Network = kind(engine, self._head, filters.min_score)

    def look_through(self, layout: Layout, *, levelled: bool = False) -> None:
        self.table = build_table(layout)
        self._stabilizer = Stabilizer(layout, self.table) if levelled else None
        self.layout = self._stabilizer.layout if self._stabilizer else layout
        self._network.use_table(self._stabilizer or self.table)
        self._grid = CellGrid(layout, self._head.prototypes.shape[1:], moving=levelled)

    def aim(self, level_from_body: Floats) -> None:
        if self._stabilizer:
            self._stabilizer.aim(level_from_body)
            self.layout = self._stabilizer.layout
            self._grid.unseen = self._stabilizer.unseen(round(self._grid.cell_px)) > 0

    def detect(self, frame: Frame, watch: Stopwatch) -> Found:
        """Raises `InvalidOutput`."""
        candidates = self._network.propose(frame, watch)
        if not np.isfinite(candidates).all():
            raise InvalidOutput
        rows, boxes, views = self._choose(candidates)
        limit = self._filters.max_detections
        threshold = self._filters.score_threshold
        count = np.count_nonzero(rows[:, SCORE] > threshold)
        list_is_full = np.count_nonzero(candidates[:, SCORE] > threshold) == self._head.anchor_count
        truncated = bool(count > limit or (self._head.end_to_end and list_is_full))
        sure, rest = slice(min(count, limit)), slice(count, count + limit)
        faint = place_faint(rows[rest, CLASS].astype(int), boxes[rest], views[rest], self.layout)
        if not count:
            return Found(NO_DETECTIONS, truncated, faint)
        instances = self._with_masks(rows[sure], boxes[sure], views[sure])
        is_cut = self._grid.are_cut(instances.windows.rows)
        confine_masks(instances, self._grid, is_cut)
        outlines = trace_outlines(instances, self._grid)
        leaders = find_objects(instances, self._grid)
        objects = place_objects(instances, outlines, leaders, is_cut, self.layout)
        return Found(objects, truncated, faint)

    def _choose(self, rows: Floats) -> tuple[Floats, Floats, Ints]:
        """One candidate an object and view, the best first: rows, boxes and views."""
        if self._wanted_ids:
            rows = rows[np.isin(rows[:, CLASS], self._wanted_ids)]
        boxes = self._head.boxes_xyxy(rows)
        kept: Ints
        if self._head.end_to_end or not len(rows):
            kept = np.argsort(-rows[:, SCORE], kind="stable")
        else:
            iou_threshold = self._filters.iou_threshold
            kept = non_max_suppression(
                boxes, rows[:, SCORE], rows[:, CLASS].astype(int), iou_threshold
            )
        views = self._grid.views_holding(boxes[kept])
        kept, views = kept[views != NO_VIEW], views[views != NO_VIEW]
        return rows[kept], self._grid.clip_to_views(boxes[kept], views), views

    def _with_masks(self, rows: Floats, boxes: Floats, views: Ints) -> Instances:
        windows = Windows.packing(self._grid.cells_under(boxes))
        atlas = self._network.mask_logits(np.ascontiguousarray(rows[:, COEFFICIENTS]), windows)
        if not np.isfinite(atlas).all():
            raise InvalidOutput
        return Instances(rows[:, SCORE], rows[:, CLASS].astype(int), boxes, views, windows, atlas)
