"""The layout of YOLO's output tensors, and how the CPU and CUDA read them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ringsight.arrays import Floats, Size
from ringsight.networks.detector import BOX, EXTRAS, SCORE
from ringsight.networks.instances import Windows
from ringsight.networks.network import InvalidOutput, unknown_outputs
from ringsight.runtime.cuda_support import Mirrored, kernel_source, launch
from ringsight.runtime.engine import Array, Engine, load_cupy
from ringsight.runtime.model import ModelFile
from ringsight.runtime.runners import Outputs

_USUAL_ROWS = 1024  # what a CUDA graph copies back; a crowd costs a second copy, and loses nothing
_STRIDES = (4, 8, 16, 32, 64)


class Form(IntEnum):
    """How the predictions are laid out. `decode.cu` knows these numbers."""

    COLUMNS = 0  # YOLOv8 and later: a column for each anchor, with its box and its class scores
    LIST = 1  # end to end, or with NMS inside: a row for each object, with box, score and class
    YOLOV5 = 2  # a row for each anchor, with its box, its objectness and its class scores


@dataclass(frozen=True)
class Head:
    """A model's outputs, and what they mean. Each prediction ends in `extra_count` more values."""

    form: Form
    class_count: int  # 0 for a list
    extra_count: int  # mask coefficients, or an oriented box's angle
    predictions: Array  # without the batch
    prototypes: Array | None  # (masks, height, width)

    @classmethod
    def of(cls, file: ModelFile, size_px: Size, outputs: Sequence[Array]) -> "Head":
        """Finds the one form that fits both the outputs' shapes and what the file says."""
        heads, ranks = [], sorted(output.ndim for output in outputs)
        if ranks in ([3], [3, 4]) and all(len(output) == 1 for output in outputs):
            # By rank, as TensorRT may change their order.
            predictions, *rest = (one[0] for one in sorted(outputs, key=lambda one: one.ndim))
            heads = list(cls._fitting(file, size_px, predictions, rest[0] if rest else None))
        if len(heads) != 1:
            raise unknown_outputs(file, outputs, is_ambiguous=len(heads) > 1)
        return heads[0]

    @classmethod
    def _fitting(
        cls, file: ModelFile, size_px: Size, predictions: Array, prototypes: Array | None
    ) -> Iterator["Head"]:
        task, named = file.metadata.get("task"), len(file.labels)
        if task is not None and (task == "segment") != (prototypes is not None):
            return
        extras = int(task == "obb") if prototypes is None else len(prototypes)
        rows, columns = predictions.shape
        is_list = file.metadata.get("end2end") or file.metadata["args"].get("nms")
        # Unless the file says so, a list of plain boxes might be RT-DETR's, in other units.
        if columns == 6 + extras and (is_list or (not named and prototypes is not None)):
            yield cls(Form.LIST, 0, extras, predictions, prototypes)
            if is_list:
                return
        candidates = [(Form.COLUMNS, rows - 4 - extras, columns)]
        if task is None:  # YOLOv5 writes none
            candidates.append((Form.YOLOV5, columns - 5 - extras, rows))
        for form, class_count, anchors in candidates:
            is_plausible = (task and named) or _is_anchor_count(anchors, size_px)
            if class_count >= 1 and named in (0, class_count) and is_plausible:
                yield cls(form, class_count, extras, predictions, prototypes)

    @property
    def by_anchor(self) -> Array:
        """The predictions, with a row for each anchor or object."""
        return self.predictions.T if self.form is Form.COLUMNS else self.predictions

    @property
    def anchor_count(self) -> int:
        return int(self.predictions.shape[1 if self.form is Form.COLUMNS else 0])

    @property
    def class_columns(self) -> slice:
        first = 5 if self.form is Form.YOLOV5 else 4
        return slice(first, first + self.class_count)

    def select(self, min_score: float) -> Floats:
        """Returns a row for each anchor whose best class scores over `min_score`.

        The boxes are as the network has them. `decode.cu` does the same on a GPU.
        """
        rows, classes = self.by_anchor, self.class_columns
        scores = rows[:, SCORE] if self.form is Form.LIST else rows[:, classes].max(axis=1)
        if self.form is Form.YOLOV5:
            scores = scores * rows[:, 4]
        if not np.isfinite(scores).all():
            raise InvalidOutput
        chosen = np.flatnonzero(scores > min_score)
        rows = rows[chosen]
        if self.form is not Form.LIST:
            best = rows[:, classes].argmax(axis=1)
            rows = np.column_stack([rows[:, BOX], scores[chosen], best, rows[:, classes.stop :]])
        return np.asarray(rows, np.float32)


def _is_anchor_count(count: int, size_px: Size) -> bool:
    """Whether a feature pyramid on this input, with one or three anchors a cell, has so many."""
    cells = [math.ceil(size_px[0] / step) * math.ceil(size_px[1] / step) for step in _STRIDES]
    totals = {sum(cells[finest:end]) for finest in range(3) for end in range(finest + 1, 6)}
    return count in totals or count / 3 in totals


class YoloOutputs(Outputs):
    """Reads outputs that are in host memory."""

    def __init__(self, engine: Engine, head: Head, min_score: float) -> None:
        super().__init__(engine)
        self.head, self._min_score = head, float(min_score)

    def select(self) -> Floats:
        """Returns the rows of `Head.select` for the last run."""
        return self.head.select(self._min_score)

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        """Multiplies each candidate's coefficients with the prototypes under its box."""
        assert self.head.prototypes is not None
        atlas = np.zeros(windows.atlas_shape, np.float32)
        prototypes = self.head.prototypes.transpose(1, 0, 2)
        for weights, window in zip(coefficients, windows.rows.tolist(), strict=True):
            x, y, width, height, left, top = window
            # Row by row, the product reads the prototypes in place and starts no BLAS threads.
            under_box = prototypes[y : y + height, :, x : x + width]
            np.matmul(weights, under_box, out=atlas[top : top + height, left : left + width])
        return atlas


def decoder_source(predictions: np.dtype[Any], prototypes: np.dtype[Any]) -> str:
    return kernel_source(
        "ringsight.networks.yolo", "decode.cu", Prediction=predictions, Prototype=prototypes
    )


class CudaYoloOutputs(YoloOutputs):
    """Selects candidates and computes masks on the GPU, so that only those are copied back."""

    def __init__(self, engine: Engine, head: Head, min_score: float) -> None:
        super().__init__(engine, head, min_score)
        self._stream = engine.stream
        prototypes = head.predictions if head.prototypes is None else head.prototypes
        source = decoder_source(head.predictions.dtype, prototypes.dtype)
        self._select = load_cupy().RawKernel(source, "select_candidates")
        row_length = 1 + EXTRAS.start + head.extra_count
        self._rows = Mirrored((1 + head.anchor_count, row_length), np.float32)
        if head.prototypes is not None:
            self._masks = load_cupy().RawKernel(source, "mask_logits")
            self._jobs = Mirrored((head.anchor_count, 6 + head.extra_count), np.float32)
            self._atlas = Mirrored((8 * math.prod(prototypes.shape[1:]),), np.float32)

    def compute(self) -> None:
        head = self.head
        self.engine.run()
        self._rows.clear(self._stream, 1)
        arguments = (
            *(head.predictions, head.anchor_count, int(head.form), head.class_count),
            *(head.extra_count, self._min_score, self._rows.device),
        )
        launch(self._select, head.anchor_count, arguments, self._stream)
        self._rows.download(self._stream, _USUAL_ROWS)

    def select(self) -> Floats:
        count, invalid = self._rows.host[0, :2].view(np.int32).tolist()
        if invalid:
            raise InvalidOutput
        if 1 + count > _USUAL_ROWS:
            self._rows.download(self._stream, 1 + count)
            self._stream.synchronize()
        rows = self._rows.host[1 : 1 + count]
        in_order: Floats = rows[np.argsort(rows[:, 0]), 1:]  # threads finish in any order
        return in_order

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        assert self.head.prototypes is not None
        count, cells = len(coefficients), math.prod(windows.atlas_shape)
        if cells > len(self._atlas.host):
            self._atlas = Mirrored((2 * cells,), np.float32)
        self._jobs.host[:count, :6] = windows.rows
        self._jobs.host[:count, 6:] = coefficients
        self._jobs.upload(self._stream, count)
        self._atlas.clear(self._stream, cells)
        masks, height, width = self.head.prototypes.shape
        arguments = (
            *(self.head.prototypes, masks, width, height, self._jobs.device),
            *(self._atlas.device, windows.atlas_shape[1]),
        )
        largest = int(windows.rows[:, 2:4].prod(axis=1).max())
        launch(self._masks, largest, arguments, self._stream, rows=count)
        self._atlas.download(self._stream, cells)
        self._stream.synchronize()
        atlas: Floats = self._atlas.host[:cells].reshape(windows.atlas_shape).copy()
        return atlas
