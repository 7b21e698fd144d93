"""The layout of YOLO's output tensors, and how the CPU and CUDA read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringsight.arrays import Floats
from ringsight.errors import ModelError
from ringsight.networks.detector import BOX, EXTRAS, SCORE
from ringsight.networks.instances import Windows
from ringsight.networks.network import InvalidOutput
from ringsight.runtime.cuda_support import Mirrored, kernel_source, launch
from ringsight.runtime.engine import Array, Engine, load_cupy
from ringsight.runtime.model import ModelFile
from ringsight.runtime.runners import Outputs

_USUAL_ROWS = 1024  # what a CUDA graph copies back; a crowd costs a second copy, and loses nothing


@dataclass(frozen=True)
class Head:
    end_to_end: bool  # the network leaves no duplicates, and gives one row for each object
    class_count: int  # 0 if end to end
    predictions: Array  # (4 + classes + masks, anchors), or (objects, 6 + masks) if end to end
    prototypes: Array  # (masks, height, width)

    @classmethod
    def of(cls, file: ModelFile, outputs: Sequence[Array]) -> "Head":
        """Tells the layout from the outputs' shapes, as TensorRT may change their order."""
        if sorted(output.ndim for output in outputs) != [3, 4] or any(len(o) != 1 for o in outputs):
            shapes = [tuple(output.shape) for output in outputs]
            raise ModelError(f"{file.name} gives {shapes}, not masks; use a -seg model")
        predictions, prototypes = (o[0] for o in sorted(outputs, key=lambda output: output.ndim))
        is_stated = file.metadata.get("end2end") or file.metadata["args"].get("nms")
        rows_are_objects = predictions.shape[1] == EXTRAS.start + len(prototypes)
        if rows_are_objects and (is_stated or not file.labels):
            return cls(True, 0, predictions, prototypes)
        class_count = len(predictions) - 4 - len(prototypes)
        if class_count < 1 or len(file.labels) not in (0, class_count):
            raise ModelError(
                f"{file.name} names {len(file.labels)} classes but gives {predictions.shape}; "
                "export it again"
            )
        return cls(False, class_count, predictions, prototypes)

    @property
    def anchor_count(self) -> int:
        return int(self.predictions.shape[0 if self.end_to_end else 1])

    def select(self, min_score: float) -> Floats:
        """Returns a row for each anchor whose best class scores over `min_score`.

        The boxes are as the network has them. `decode.cu` does the same on a GPU.
        """
        predictions, classes = self.predictions, slice(4, 4 + self.class_count)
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
        source = decoder_source(head.predictions.dtype, head.prototypes.dtype)
        self._select = load_cupy().RawKernel(source, "select_candidates")
        self._masks = load_cupy().RawKernel(source, "mask_logits")
        masks, height, width = head.prototypes.shape
        self._rows = Mirrored((1 + head.anchor_count, 1 + EXTRAS.start + masks), np.float32)
        self._jobs = Mirrored((head.anchor_count, 6 + masks), np.float32)
        self._atlas = Mirrored((8 * height * width,), np.float32)

    def compute(self) -> None:
        head = self.head
        self.engine.run()
        self._rows.clear(self._stream, 1)
        arguments = (
            *(head.predictions, head.anchor_count, int(head.end_to_end), head.class_count),
            *(len(head.prototypes), self._min_score, self._rows.device),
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
