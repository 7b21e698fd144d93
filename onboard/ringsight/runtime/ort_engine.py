"""ONNX Runtime, on the CPU or on CUDA, reading and writing our buffers in place."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ringsight.arrays import Size
from ringsight.errors import BackendError, ModelError, first_line
from ringsight.runtime.engine import Array, Device, address_of, allocate, new_stream

_CUDA = "CUDAExecutionProvider"
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def _load_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing it stores and sends events
    # Late, so that a cached engine never meets it: it is reported to abort on import when a
    # Jetson's power mode has switched cores off.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    module: ModuleType = onnxruntime
    return module


def open_session(graph: Path | bytes, fixed_dims: Mapping[str, int], stream: Any = None) -> Any:
    """Opens a session on the CPU or, given a stream, on CUDA."""
    ort = _load_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    # Its workers would otherwise spin on the cores that unfolding and decoding need next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = bool(fixed_dims)  # it keeps a plan for each shape that it meets
    for name, length in fixed_dims.items():
        if name:
            options.add_free_dimension_override_by_name(name, length)
    if stream is None:
        return ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
    if _CUDA in ort.get_available_providers():
        cuda = (_CUDA, {"user_compute_stream": str(stream.ptr)})
        session = ort.InferenceSession(graph, options, [cuda])
        if _CUDA in session.get_providers():  # it falls back to the CPU silently
            session.disable_fallback()
            return session
    raise BackendError(
        "ONNX Runtime has no working CUDA provider; replace onnxruntime with onnxruntime-gpu for "
        "this CUDA version"
    )


class OrtEngine:
    capturable = False

    def __init__(
        self,
        graph: Path | bytes,
        size_px: Size,
        device: Device,
        free_dims: tuple[str, ...],
        label: str = "the model",
    ) -> None:
        """`free_dims` names the input's four dimensions, with "" for those that are fixed."""
        ort = _load_onnxruntime()
        self.name = f"ONNX Runtime {ort.__version__} on {'CUDA' if device == 'cuda' else 'the CPU'}"
        self.device = device
        self.stream = new_stream(device)
        shape = (1, 3, size_px[1], size_px[0])
        # Later runs use one block planned from the first, whose own memory would lie idle.
        first_run = ort.RunOptions()
        first_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        try:
            self._session = open_session(
                graph, dict(zip(free_dims, shape, strict=True)), self.stream
            )
            (described,) = self._session.get_inputs()
            dtype = _DTYPES[described.type]
            # Only a run tells the shapes of a graph with a free input size.
            samples = self._session.run(None, {described.name: np.zeros(shape, dtype)}, first_run)
        except BackendError:
            raise
        except Exception as error:  # its errors share no narrower base
            raise ModelError(
                f"ONNX Runtime cannot run {label} ({first_line(error)}); export it again"
            ) from None
        self.input = allocate(device, shape, dtype)
        self.outputs = [allocate(device, sample.shape, sample.dtype) for sample in samples]
        self._binding = self._session.io_binding()
        self._binding.bind_input(described.name, *self._describe(self.input))
        for described, output in zip(self._session.get_outputs(), self.outputs, strict=True):
            self._binding.bind_output(described.name, *self._describe(output))

    def _describe(self, array: Array) -> tuple[Any, ...]:
        return self.device, 0, array.dtype.type, array.shape, address_of(array)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)
