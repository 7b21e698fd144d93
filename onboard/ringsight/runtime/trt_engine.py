"""Runs a TensorRT engine. Only what versions 10.3 to 11 share is used."""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from ringsight.arrays import Size
from ringsight.errors import BackendError, ModelError, first_line
from ringsight.runtime.engine import Array, Device, address_of, allocate, new_stream


def load_tensorrt() -> ModuleType:
    try:
        import tensorrt
    except ImportError as error:
        raise BackendError(
            f"TensorRT is not usable ({first_line(error)}); install version 10.3 or later"
        ) from None
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < (10, 3):
        raise BackendError(f"TensorRT {tensorrt.__version__} is too old; install 10.3 or later")
    module: ModuleType = tensorrt
    return module


def started(kind: Any) -> Any:
    """A TensorRT Builder or Runtime."""
    try:
        return kind(logger_for(load_tensorrt()))
    except TypeError:  # how its bindings report a null pointer
        raise BackendError("TensorRT could not start; check the driver and its message") from None


@cache
def logger_for(trt: ModuleType) -> Any:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    return trt.Logger(trt.Logger.ERROR)


class TensorRtEngine:
    device: Device = "cuda"
    capturable = True

    def __init__(self, plan: bytes, size_px: Size, label: str) -> None:
        """`size_px` is needed only by an engine that takes a range of sizes."""
        trt = load_tensorrt()
        self.name = f"TensorRT {trt.__version__}"
        self.stream = new_stream("cuda")
        self._runtime = started(trt.Runtime)
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise ModelError(
                f"{label} is cut, or was built for another GPU or TensorRT than {trt.__version__}; "
                "give its ONNX file instead, and an engine is built here"
            )
        self._context = engine.create_execution_context()
        if self._context is None:
            raise BackendError(f"the GPU has too little memory for {label}; use a smaller input")

        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        if len(inputs) != 1:
            raise ModelError(f"{label} has {len(inputs)} inputs; give a model that takes one image")
        if -1 in tuple(engine.get_tensor_shape(inputs[0])):
            shape = (1, 3, size_px[1], size_px[0])
            if not self._context.set_input_shape(inputs[0], shape):
                raise ModelError(f"{label} does not take inputs of shape {shape}; use another size")
        dtypes = {
            trt.DataType.FLOAT: np.float32,
            trt.DataType.HALF: np.float16,
            trt.DataType.UINT8: np.uint8,
        }

        def bind(name: str) -> Array:
            shape = tuple(self._context.get_tensor_shape(name))
            dtype = dtypes.get(engine.get_tensor_dtype(name))
            if dtype is None or min(shape) < 1:
                raise ModelError(f"{name} of {label} is no float tensor of fixed size; export anew")
            array = allocate("cuda", shape, dtype)
            if not self._context.set_tensor_address(name, address_of(array)):
                raise BackendError(f"TensorRT refused the buffer for {name}; see its message above")
            return array

        self.input = bind(inputs[0])
        if self.input.shape[:-2] != (1, 3) or self.input.dtype == np.uint8:
            raise ModelError(
                f"{label} does not take one RGB image of floats; export it with batch 1"
            )
        self.outputs = [bind(name) for name in names if name not in inputs]

    def run(self) -> None:
        if not self._context.execute_async_v3(self.stream.ptr):
            raise BackendError("TensorRT could not start the inference; see its message above")
