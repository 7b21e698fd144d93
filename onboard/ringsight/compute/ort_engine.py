"""ONNX Runtime, on the CPU or on CUDA, reading and writing our buffers in place."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ringsight.arrays import Size
from ringsight.compute.engine import Array, Device, address_of, allocate, new_stream
from ringsight.errors import BackendError, ModelError, first_line

_CUDA = "CUDAExecutionProvider"
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def has_cuda() -> bool:
    return _CUDA in ort.get_available_providers()


class OrtEngine:
    capturable = False

    def __init__(
        self, path: Path, size_px: Size, device: Device = "cpu", free_dims: tuple[str, ...] = ()
    ) -> None:
        """`free_dims` names the input's four dimensions, with "" for those that are fixed."""
        self.name = f"ONNX Runtime {ort.__version__} on {'CUDA' if device == 'cuda' else 'the CPU'}"
        self.device = device
        self.stream = new_stream(device)
        shape = (1, 3, size_px[1], size_px[0])
        try:
            self._session = self._open(path, dict(zip(free_dims, shape, strict=False)))
            (described,) = self._session.get_inputs()
            dtype = _DTYPES[described.type]
            # Only a run tells the shapes of a graph with a free input size.
            samples = self._session.run(None, {described.name: np.zeros(shape, dtype)})
        except BackendError:
            raise
        except Exception as error:  # its errors share no narrower base
            raise ModelError(
                f"ONNX Runtime cannot run {path} ({first_line(error)}); export it again"
            ) from None
        self.input = allocate(device, shape, dtype)
        self.outputs = [allocate(device, sample.shape, sample.dtype) for sample in samples]
        self._binding = self._session.io_binding()
        self._binding.bind_input(described.name, *self._describe(self.input))
        for described, output in zip(self._session.get_outputs(), self.outputs, strict=True):
            self._binding.bind_output(described.name, *self._describe(output))

    def _open(self, path: Path, fixed_dims: dict[str, int]) -> Any:
        ort.disable_telemetry_events()
        options = ort.SessionOptions()
        options.log_severity_level = 4  # failures arrive as exceptions
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        # Its workers would otherwise spin on the cores that unfolding and decoding need next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for name, length in fixed_dims.items():
            if name:
                options.add_free_dimension_override_by_name(name, length)
        if self.device == "cpu":
            return ort.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        cuda = (_CUDA, {"user_compute_stream": str(self.stream.ptr)})
        session = ort.InferenceSession(str(path), options, [cuda]) if has_cuda() else None
        if session is None or _CUDA not in session.get_providers():  # it falls back silently
            raise BackendError(
                "ONNX Runtime has no working CUDA provider; replace onnxruntime with "
                "onnxruntime-gpu for this CUDA version"
            )
        session.disable_fallback()
        return session

    def _describe(self, array: Array) -> tuple[Any, ...]:
        return self.device, 0, array.dtype.type, array.shape, address_of(array)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)
