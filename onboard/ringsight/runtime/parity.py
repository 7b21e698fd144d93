"""Checks that two forms of one model give the same outputs for the same pictures."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.errors import ModelError
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.engine import Device, Engine, run_once
from ringsight.runtime.model import Differences, Model
from ringsight.runtime.ort_engine import OrtEngine

Precision = Literal["fp16", "fp32", "bf16"]  # on a GPU, bf16 is fp16; on a CPU, fp16 is fp32

# FP32's limits allow for a GPU's TF32, and INT8's for one flipped rounding that sets off others.
_PRECISIONS = ("fp32", "fp16", "bf16", "int8")
TOLERANCES = {
    "score logits": (0.05, 0.3, 1.5, 3.5),  # the largest difference among the best candidates
    "boxes": (0.01, 0.05, 0.1, 0.25),  # their 90th percentile, as a share of the box's size
    "coefficients": (0.02, 0.1, 0.1, 0.4),  # their 90th percentile, relative
    "prototypes": (0.01, 0.03, 0.05, 0.2),  # relative
    "logits": (0.01, 0.03, 0.05, 0.1),  # a segmenter's, relative
    "labels": (0.005, 0.02, 0.03, 0.08),  # the share of pixels that change
}


def synthetic_picture(size_px: Size) -> Image:
    """Draws blobs and edges of many sizes, for when no real picture is at hand."""
    random = np.random.default_rng(0)
    scales = [(5, cv2.INTER_CUBIC), (11, cv2.INTER_NEAREST), (60, cv2.INTER_CUBIC)]
    layers = [
        cv2.resize(random.random((side, side, 3), np.float32), size_px, interpolation=smoothing)
        for side, smoothing in scales
    ]
    mixed: Floats = np.average(layers, axis=0, weights=[3, 2, 1])
    return np.clip(mixed * 400 - 72, 0, 255).astype(np.uint8)


def reference_engine(model: Model, device: Device = "cpu") -> Engine:
    """Opens the whole ONNX graph on ONNX Runtime. Every other form is compared with this one."""
    return OrtEngine(model.graph_source(), model.size_px, device, model.file.free_dims, model.name)


def outputs_for(engine: Engine, pictures: Sequence[Image]) -> list[list[Floats]]:
    """Runs BGR pictures of the engine's input size, and returns copies of all their outputs."""
    tensor = np.empty(engine.input.shape, np.float32)
    outputs = []
    for picture in pictures:
        fill_tensor(tensor, picture)
        outputs.append(run_once(engine, tensor))
    return outputs


def check_parity(
    model: Model, source: Engine, result: Engine, pictures: Sequence[Image], precision: str
) -> str:
    """Raises unless two engines agree on the pictures and a synthetic one. Returns a summary."""
    remedy = "use precision fp32" if precision == "fp16" else "check the model and the runtime"
    worst: Differences = {}
    for picture in [*pictures, synthetic_picture(model.size_px)]:
        (expected,), (actual,) = outputs_for(source, [picture]), outputs_for(result, [picture])
        for name, outputs in [("its source", expected), (f"the model on {result.name}", actual)]:
            if not all(np.isfinite(output).all() for output in outputs):
                raise ModelError(f"{model.name}: {name} gives NaN; {remedy}")
        for measure, value in model.compare(expected, actual).items():
            worst[measure] = float(np.maximum(value, worst.get(measure, 0)))
    summary = ", ".join(f"{measure} {value:.2g}" for measure, value in worst.items())
    column = _PRECISIONS.index(precision)
    if not all(value <= TOLERANCES[measure][column] for measure, value in worst.items()):
        raise ModelError(
            f"the model on {result.name} differs from its source ({summary}) and was not kept; "
            f"{remedy}"
        )
    return summary


def relative_error(expected: Floats, actual: Floats, axis: int | None = None) -> Floats:
    """Returns the length of the difference as a share of the expected length."""
    scale = np.linalg.norm(expected, axis=axis) + 1e-6
    return np.asarray(np.linalg.norm(actual - expected, axis=axis) / scale)
