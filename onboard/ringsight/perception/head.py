"""The outputs of YOLOv8-, 11- and 26-seg, and the candidates in them. `decode.cu` is its twin."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.errors import ModelError
from ringsight.perception.model import Model
from ringsight.runtime.engine import Array

# A candidate is one float32 row: these columns, then its mask coefficients.
BOX, SCORE, CLASS, COEFFICIENTS = slice(0, 4), 4, 5, slice(6, None)
LEADING_COLUMNS = 6


class InvalidOutput(Exception):
    """The network gave NaN or infinity, so the frame has no result."""


@dataclass(frozen=True)
class Head:
    end_to_end: bool
    labels: tuple[str, ...]
    predictions: Array  # (4 + classes + masks, anchors), or (objects, 6 + masks) if end to end
    prototypes: Array  # (masks, height, width)

    @classmethod
    def of(cls, model: Model, outputs: Sequence[Array]) -> "Head":
        if sorted(output.ndim for output in outputs) != [3, 4] or any(len(o) != 1 for o in outputs):
            shapes = [tuple(output.shape) for output in outputs]
            raise ModelError(f"{model.shown_as} gives {shapes}, not masks; use a -seg model")
        predictions, prototypes = (o[0] for o in sorted(outputs, key=lambda output: output.ndim))
        masks = len(prototypes)
        rows_are_objects = predictions.shape[1] == LEADING_COLUMNS + masks
        class_count = len(predictions) - 4 - masks
        if rows_are_objects and (model.end_to_end or not model.labels):
            return cls(True, model.labels, predictions, prototypes)
        labels = model.labels or tuple(map(str, range(class_count)))
        if class_count < 1 or class_count != len(labels):
            raise ModelError(
                f"{model.shown_as} names {len(labels)} classes but gives {predictions.shape}; "
                "export it again"
            )
        return cls(False, labels, predictions, prototypes)

    @property
    def anchor_count(self) -> int:
        return int(self.predictions.shape[0 if self.end_to_end else 1])

    def candidates(self, min_score: float) -> Floats:
        """Each anchor's best class, if above `min_score`. Boxes are as the network has them."""
        predictions = self.predictions
        classes = slice(4, 4 + len(self.labels))
        scores = predictions[:, SCORE] if self.end_to_end else predictions[classes].max(axis=0)
        if not np.isfinite(scores).all():
            raise InvalidOutput
        chosen = np.flatnonzero(scores > min_score)
        if self.end_to_end:
            return np.asarray(predictions[chosen], np.float32)
        columns = predictions[:, chosen].T
        best = columns[:, classes].argmax(axis=1)
        parts = [columns[:, BOX], scores[chosen], best, columns[:, classes.stop :]]
        return np.column_stack(parts).astype(np.float32)

    def boxes_xyxy(self, rows: Floats) -> Floats:
        """In points: YOLO puts 0 at the first pixel's edge, we at its centre."""
        boxes = rows[:, BOX]
        if not self.end_to_end:
            centers, halves = boxes[:, :2], boxes[:, 2:] / 2
            boxes = np.hstack([centers - halves, centers + halves])
        return boxes - 0.5


def non_max_suppression(
    boxes_xyxy: Floats, scores: Floats, groups: Ints, iou_threshold: float
) -> Ints:
    """Greedy non-maximum suppression within each group; the best comes first."""
    xywh = np.hstack([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]]).astype(np.float64)
    kept = cv2.dnn.NMSBoxesBatched(xywh, scores, groups.astype(np.int32), 0.0, iou_threshold)  # type: ignore[arg-type]
    return np.asarray(kept, np.intp)
