"""Builds a TensorRT engine from ONNX, on the GPU that will run it."""

import re

from ringsight.arrays import Size
from ringsight.compute.engine import load_cupy
from ringsight.compute.trt_engine import load_tensorrt, logger_for
from ringsight.errors import BackendError, ModelError


def target_name() -> str:
    """All that an engine is tied to, as a part of a file name."""
    cuda = load_cupy().cuda
    gpu = cuda.runtime.getDeviceProperties(cuda.runtime.getDevice())
    name = f"{gpu['name'].decode()}-sm{gpu['major']}{gpu['minor']}x{gpu['multiProcessorCount']}"
    versions = f"trt{load_tensorrt().__version__}-cuda{cuda.runtime.runtimeGetVersion()}"
    return re.sub(r"[^\w.-]", "_", f"{name}-{versions}")


def build_plan(onnx_bytes: bytes, size_px: Size, label: str) -> bytes:
    """The precision is the ONNX graph's own: TensorRT 11 has no flags for it."""
    trt = load_tensorrt()
    logger = logger_for(trt)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_bytes):
        cause = parser.get_error(0).desc() if parser.num_errors else "no reason given"
        raise ModelError(f"TensorRT cannot read {label} ({cause}); export it with ringsight export")
    config = builder.create_builder_config()
    image = network.get_input(0)
    if -1 in tuple(image.shape):
        shape = (1, 3, size_px[1], size_px[0])
        profile = builder.create_optimization_profile()
        profile.set_shape(image.name, shape, shape, shape)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError(
            f"TensorRT could not build {label}; see its message above, or free memory"
        )
    return bytes(plan)
