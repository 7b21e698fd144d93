"""Builds a TensorRT engine from ONNX, on the GPU that will run it."""

import re

import onnx

from ringsight.arrays import Size
from ringsight.errors import BackendError, ModelError
from ringsight.runtime.engine import load_cupy
from ringsight.runtime.graph_edits import with_size
from ringsight.runtime.trt_engine import load_tensorrt, logger_for, started


def target_name() -> str:
    """All that an engine is tied to, as a part of a file name."""
    cuda = load_cupy().cuda
    gpu = cuda.runtime.getDeviceProperties(cuda.runtime.getDevice())
    name = f"{gpu['name'].decode()}-sm{gpu['major']}{gpu['minor']}x{gpu['multiProcessorCount']}"
    versions = f"trt{load_tensorrt().__version__}-cuda{cuda.runtime.runtimeGetVersion()}"
    return re.sub(r"[^\w.-]", "_", f"{name}-{versions}")


def build_plan(graph: onnx.ModelProto, size_px: Size, label: str) -> bytes:
    """The precision is the ONNX graph's own: TensorRT 11 has no flags for it."""
    trt = load_tensorrt()
    builder = started(trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger_for(trt))
    # Fixed, so that TensorRT folds all shape arithmetic, and the engine itself knows its size.
    if not parser.parse(with_size(graph, size_px).SerializeToString()):
        cause = parser.get_error(0).desc() if parser.num_errors else "no reason given"
        raise ModelError(f"TensorRT cannot read {label} ({cause}); export it with ringsight export")
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    if plan is None:
        raise BackendError(f"TensorRT could not build {label}; free memory, or use precision fp32")
    return bytes(plan)
