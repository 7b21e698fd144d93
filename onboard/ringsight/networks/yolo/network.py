"""The YOLO family, from YOLOv5 on: with boxes, oriented boxes or masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx

from ringsight.arrays import Floats, Ints
from ringsight.networks.detector import (
    BOX,
    EXTRAS,
    SCORE,
    Detector,
    compare_candidates,
    xywh_to_xyxy,
)
from ringsight.networks.instances import Windows
from ringsight.networks.network import unknown_outputs
from ringsight.networks.yolo.graph_split import UnknownGraph, split_graph
from ringsight.networks.yolo.head import CudaYoloOutputs, Form, Head, YoloOutputs
from ringsight.networks.yolo.nms import non_max_suppression, oriented_non_max_suppression
from ringsight.networks.yolo.sparse_engine import SparseEngine, SparseYoloOutputs
from ringsight.runtime.engine import Array, Engine
from ringsight.runtime.half_precision import is_half
from ringsight.runtime.model import Differences, ModelFile, OpenEngine
from ringsight.runtime.parity import outputs_for, relative_error, synthetic_picture

_MAX_BACKGROUND_SCORE = 0.1


@dataclass(frozen=True, kw_only=True)
class Yolo(Detector):
    @classmethod
    def accepts(cls, file: ModelFile) -> bool:
        """Takes files without a task too, such as YOLOv5's and bare engines, if they fit."""
        return file.metadata.get("task") in (None, "detect", "obb", "segment")

    @property
    def is_oriented(self) -> bool:
        """Whether its boxes are turned. A candidate's extras are then width, height and angle."""
        return self.file.metadata.get("task") == "obb"

    @property
    def is_capturable(self) -> bool:
        return not self.file.metadata["args"].get("nms")  # its output's size depends on the data

    def cpu_shortcut(
        self, graph: onnx.ModelProto, open_engine: OpenEngine, *, in_fp32: bool
    ) -> Callable[[], Engine] | None:
        is_list = self.file.metadata.get("end2end") or not self.is_capturable
        if is_list or self.is_oriented or is_half(graph):
            return None
        try:
            split = split_graph(graph, self.size_px if in_fp32 else None)
        except UnknownGraph:
            return None
        return partial(SparseEngine, split, open_engine)

    def check_engine(self, engine: Engine) -> None:
        """Without a task, key points or angles could pass for class scores, so these are tried."""
        yolo = self.running_on(engine)
        if "task" in self.file.metadata or yolo.max_candidates:
            return
        (outputs,) = outputs_for(engine, [synthetic_picture(yolo.size_px)])
        head = yolo._head(outputs)
        scores = head.by_anchor[:, 4 : head.class_columns.stop]
        are_shares = scores.min() >= 0 and scores.max() <= 1
        if not are_shares or np.median(head.select(-1)[:, SCORE]) > _MAX_BACKGROUND_SCORE:
            raise unknown_outputs(self.file, outputs)

    def running_on(self, engine: Engine) -> "Yolo":
        yolo = super().running_on(engine)
        head = yolo._head(engine.outputs)
        if head.prototypes is not None:
            yolo = replace(yolo, cell_px=yolo.size_px[0] // head.prototypes.shape[2])
        if head.form is Form.LIST:
            return replace(yolo, max_candidates=head.anchor_count)
        return replace(yolo, labels=self.labels or tuple(map(str, range(head.class_count))))

    def outputs_of(self, engine: Engine) -> YoloOutputs:
        head, min_score = self._head(engine.outputs), self.settings.min_score
        if engine.device == "cuda":
            return CudaYoloOutputs(engine, head, min_score)
        if isinstance(engine, SparseEngine):
            return SparseYoloOutputs(engine, head, min_score)
        return YoloOutputs(engine, head, min_score)

    def candidates(self, outputs: YoloOutputs) -> Floats:
        return self._as_candidates(outputs.select(), outputs.head)

    def suppress_duplicates(self, rows: Floats) -> Ints:
        if self.max_candidates:
            return super().suppress_duplicates(rows)
        suppress = oriented_non_max_suppression if self.is_oriented else non_max_suppression
        return suppress(rows, self.settings.iou_threshold)

    def mask_logits(self, outputs: YoloOutputs, rows: Floats, windows: Windows) -> Floats | None:
        if outputs.head.prototypes is None:
            return None
        return outputs.mask_logits(np.ascontiguousarray(rows[:, EXTRAS]), windows)

    def corners(self, rows: Floats) -> Floats:
        if not self.is_oriented:
            return super().corners(rows)
        return _oriented_corners((rows[:, :2] + rows[:, 2:4]) / 2, rows[:, EXTRAS])

    def compare(self, expected: Sequence[Floats], actual: Sequence[Floats]) -> Differences:
        source, result = self._head(expected), self._head(actual)
        lists = (self._as_candidates(head.select(-1), head) for head in (source, result))
        is_ranked = source.form is Form.LIST
        differences, best, partners = compare_candidates(*lists, is_ranked=is_ranked)
        if self.is_oriented:
            shifts = np.abs(self.corners(best) - self.corners(partners)).max(axis=(1, 2))
            sizes = np.abs(best[:, EXTRAS][:, :2]).max(axis=1) + 1
            differences["boxes"] = float(np.percentile(shifts / sizes, 90))
        if source.prototypes is not None and result.prototypes is not None:
            coefficients = relative_error(best[:, EXTRAS], partners[:, EXTRAS], axis=1)
            differences["coefficients"] = float(np.percentile(coefficients, 90))
            differences["prototypes"] = float(relative_error(source.prototypes, result.prototypes))
        return differences

    def _head(self, outputs: Sequence[Array]) -> Head:
        return Head.of(self.file, self.size_px, outputs)

    def _as_candidates(self, rows: Floats, head: Head) -> Floats:
        """Converts the boxes of `Head.select`. An oriented one gets the upright box around it."""
        if self.is_oriented:
            rows = np.hstack([rows[:, : EXTRAS.start], rows[:, 2:4], rows[:, EXTRAS]])
            corners = _oriented_corners(rows[:, :2], rows[:, EXTRAS])
            rows[:, :2], rows[:, 2:4] = corners.min(axis=1), corners.max(axis=1)
        elif head.form is not Form.LIST:
            rows[:, BOX] = xywh_to_xyxy(rows[:, BOX])
        rows[:, BOX] -= 0.5  # YOLO puts 0 at the first pixel's edge, and we at its centre
        return rows


def _oriented_corners(centers: Floats, shapes: Floats) -> Floats:
    """Returns (N, 4, 2) corners, from centres and rows of width, height and clockwise angle."""
    width, height, angle = shapes.T
    along = np.column_stack([np.cos(angle), np.sin(angle)]) * width[:, None] / 2
    across = np.column_stack([-np.sin(angle), np.cos(angle)]) * height[:, None] / 2
    offsets = np.stack([-along - across, along - across, along + across, across - along], axis=1)
    return np.asarray(centers[:, None] + offsets)
