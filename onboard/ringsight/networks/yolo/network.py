"""The YOLO family: YOLOv8, 11 and 26 with masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
import onnx

from ringsight.arrays import Floats, Ints
from ringsight.networks.detector import (
    BOX,
    CLASS,
    EXTRAS,
    SCORE,
    Detector,
    compare_candidates,
    corners_from_centers,
)
from ringsight.networks.instances import Windows
from ringsight.networks.yolo.graph_split import UnknownGraph, split_graph
from ringsight.networks.yolo.head import CudaYoloOutputs, Head, YoloOutputs
from ringsight.networks.yolo.sparse_engine import SparseEngine, SparseYoloOutputs
from ringsight.runtime.engine import Engine
from ringsight.runtime.half_precision import is_half
from ringsight.runtime.model import Differences, ModelFile, OpenEngine
from ringsight.runtime.parity import relative_error


@dataclass(frozen=True, kw_only=True)
class Yolo(Detector):
    @classmethod
    def accepts(cls, file: ModelFile) -> bool:
        return file.metadata.get("task") in (None, "segment")

    @property
    def is_capturable(self) -> bool:
        return not self.file.metadata["args"].get("nms")  # its output's size depends on the data

    def cpu_shortcut(
        self, graph: onnx.ModelProto, open_engine: OpenEngine, *, in_fp32: bool
    ) -> Callable[[], Engine] | None:
        if self.file.metadata.get("end2end") or not self.is_capturable or is_half(graph):
            return None
        try:
            split = split_graph(graph, self.size_px if in_fp32 else None)
        except UnknownGraph:
            return None
        return partial(SparseEngine, split, open_engine)

    def running_on(self, engine: Engine) -> "Yolo":
        head = Head.of(self.file, engine.outputs)
        return replace(
            super().running_on(engine),
            labels=self.labels or tuple(map(str, range(head.class_count))),
            cell_px=engine.input.shape[3] // head.prototypes.shape[2],
            max_candidates=head.anchor_count if head.end_to_end else None,
        )

    def outputs_of(self, engine: Engine) -> YoloOutputs:
        head, min_score = Head.of(self.file, engine.outputs), self.settings.min_score
        if engine.device == "cuda":
            return CudaYoloOutputs(engine, head, min_score)
        if isinstance(engine, SparseEngine):
            return SparseYoloOutputs(engine, head, min_score)
        return YoloOutputs(engine, head, min_score)

    def candidates(self, outputs: YoloOutputs) -> Floats:
        return _as_candidates(outputs.select(), outputs.head)

    def suppress_duplicates(self, rows: Floats) -> Ints:
        if self.max_candidates:
            return super().suppress_duplicates(rows)
        return non_max_suppression(rows, self.settings.iou_threshold)

    def mask_logits(self, outputs: YoloOutputs, rows: Floats, windows: Windows) -> Floats:
        return outputs.mask_logits(np.ascontiguousarray(rows[:, EXTRAS]), windows)

    def compare(self, expected: Sequence[Floats], actual: Sequence[Floats]) -> Differences:
        source, result = (Head.of(self.file, outputs) for outputs in (expected, actual))
        lists = (_as_candidates(head.select(-1), head) for head in (source, result))
        differences, best, partners = compare_candidates(*lists, is_ranked=source.end_to_end)
        coefficients = relative_error(best[:, EXTRAS], partners[:, EXTRAS], axis=1)
        differences["coefficients"] = float(np.percentile(coefficients, 90))
        differences["prototypes"] = float(relative_error(source.prototypes, result.prototypes))
        return differences


def _as_candidates(rows: Floats, head: Head) -> Floats:
    """Converts the boxes in place. YOLO puts 0 at the first pixel's edge, and we at its centre."""
    if not head.end_to_end:
        rows[:, BOX] = corners_from_centers(rows[:, BOX])
    rows[:, BOX] -= 0.5
    return rows


def non_max_suppression(rows: Floats, iou_threshold: float) -> Ints:
    """Returns the candidates that no better one of their class overlaps, the best first."""
    xywh = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]).astype(np.float64)
    scores, class_ids = rows[:, SCORE], rows[:, CLASS].astype(np.int32)
    kept = cv2.dnn.NMSBoxesBatched(xywh, scores, class_ids, 0.0, iou_threshold)  # type: ignore[arg-type]
    return np.asarray(kept, np.intp)
