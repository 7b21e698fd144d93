"""The detector on a GPU: candidates are selected there, and masks computed there."""

import math
from typing import Any

import numpy as np

from ringsight.arrays import Floats
from ringsight.capture.frame import Frame
from ringsight.perception.head import LEADING_COLUMNS, Head, InvalidOutput
from ringsight.perception.network import Windows
from ringsight.runtime.cuda_pass import CudaPass
from ringsight.runtime.cuda_support import Mirrored, kernel_source, launch
from ringsight.runtime.engine import Engine, load_cupy
from ringsight.stopwatch import Stopwatch

_USUAL_ROWS = 1024  # what the graph copies back; a crowd costs a second copy, and loses nothing


def decoder_source(predictions: np.dtype[Any], prototypes: np.dtype[Any]) -> str:
    return kernel_source(
        "ringsight.perception", "decode.cu", Prediction=predictions, Prototype=prototypes
    )


class CudaNetwork(CudaPass):
    def __init__(self, engine: Engine, head: Head, min_score: float) -> None:
        super().__init__(engine, self._enqueue_selection)
        self._head, self._min_score = head, float(min_score)
        source = decoder_source(head.predictions.dtype, head.prototypes.dtype)
        self._select = load_cupy().RawKernel(source, "select_candidates")
        self._masks = load_cupy().RawKernel(source, "mask_logits")
        masks, height, width = head.prototypes.shape
        self._rows = Mirrored((1 + head.anchor_count, 1 + LEADING_COLUMNS + masks), np.float32)
        self._jobs = Mirrored((head.anchor_count, 6 + masks), np.float32)
        self._atlas = Mirrored((8 * height * width,), np.float32)

    def propose(self, frame: Frame, watch: Stopwatch) -> Floats:
        self.run(frame, watch)
        count, invalid = self._rows.host[0, :2].view(np.int32).tolist()
        if invalid:
            raise InvalidOutput
        if 1 + count > _USUAL_ROWS:
            self._rows.download(self._stream, 1 + count)
            self._stream.synchronize()
        rows = self._rows.host[1 : 1 + count]
        in_order: Floats = rows[np.argsort(rows[:, 0]), 1:]  # threads finish in any order
        return in_order

    def _enqueue_selection(self) -> None:
        head = self._head
        self._rows.clear(self._stream, 1)
        arguments = (
            *(head.predictions, head.anchor_count, int(head.end_to_end), len(head.labels)),
            *(len(head.prototypes), self._min_score, self._rows.device),
        )
        launch(self._select, head.anchor_count, arguments, self._stream)
        self._rows.download(self._stream, _USUAL_ROWS)

    def mask_logits(self, coefficients: Floats, windows: Windows) -> Floats:
        count, cells = len(coefficients), math.prod(windows.atlas_shape)
        if cells > len(self._atlas.host):
            self._atlas = Mirrored((2 * cells,), np.float32)
        self._jobs.host[:count, :6] = windows.rows
        self._jobs.host[:count, 6:] = coefficients
        self._jobs.upload(self._stream, count)
        self._atlas.clear(self._stream, cells)
        masks, height, width = self._head.prototypes.shape
        arguments = (
            *(self._head.prototypes, masks, width, height, self._jobs.device),
            *(self._atlas.device, windows.atlas_shape[1]),
        )
        largest = int(windows.rows[:, 2:4].prod(axis=1).max())
        launch(self._masks, largest, arguments, self._stream, rows=count)
        self._atlas.download(self._stream, cells)
        self._stream.synchronize()
        atlas: Floats = self._atlas.host[:cells].reshape(windows.atlas_shape).copy()
        return atlas
