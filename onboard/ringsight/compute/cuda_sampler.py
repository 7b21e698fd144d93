"""Follows a sampling table on the GPU, straight into an engine's input."""

import math
from typing import Any

import numpy as np

from ringsight.capture.frame import Frame, PixelFormat
from ringsight.compute.cuda_support import Mirrored, kernel_source, launch
from ringsight.compute.engine import Array, allocate, load_cupy
from ringsight.views.table import FILL_LEVEL, UNSEEN, SamplingTable


def sampler_source(dtype: np.dtype[Any]) -> str:
    return kernel_source(
        "ringsight.compute", "sample.cu", Real=dtype, UNSEEN=UNSEEN, FILL_LEVEL=FILL_LEVEL
    )


class CudaSampler:
    """For frames of one size and pixel format."""

    def __init__(
        self, table: SamplingTable, pixel_format: PixelFormat, tensor: Array, stream: Any
    ) -> None:
        self.pixel_format = pixel_format
        self._stream = stream
        self._kernel = load_cupy().RawKernel(sampler_source(tensor.dtype), "sample")
        shapes = pixel_format.plane_shapes(table.source_px)
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        self._frame = Mirrored((int(ends[-1]),), np.uint8)
        parts = np.split(self._frame.host, ends[:-1])
        self._planes = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        self._colors = Mirrored((3, 4), np.float32)
        self._arguments = (
            *(self._frame.device, *table.source_px, shapes[0][2], shapes[-1][2]),
            *(self._colors.device, self._resident(table.positions), self._resident(table.levels)),
            *(table.levels.size, tensor),
        )

    def _resident(self, values: Array) -> Array:
        array = allocate("cuda", values.shape, values.dtype)
        array.set(values, stream=self._stream)
        self._stream.synchronize()
        return array

    def stage(self, frame: Frame) -> None:
        """The host's part, which a CUDA graph cannot repeat."""
        for staged, plane in zip(self._planes, frame.planes, strict=True):
            np.copyto(staged, plane)
        self._colors.host[...] = frame.colors.bgr_from_yuv

    def enqueue_upload(self) -> None:
        self._frame.upload(self._stream)
        self._colors.upload(self._stream)

    def enqueue_kernel(self) -> None:
        launch(self._kernel, self._arguments[-2], self._arguments, self._stream)
