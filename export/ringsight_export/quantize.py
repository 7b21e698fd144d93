"""Post-training INT8 quantisation of an ONNX graph's convolutions, as Q/DQ node pairs.

The form is TensorRT's: signed, zero point 0, per channel only for weights, and float biases.
Ranges minimise the squared error, and biases are corrected for the mean error. That keeps scores
closer to FP32's than the min-max and percentile calibration of ONNX Runtime's quantiser do.
"""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import cv2
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.version_converter import convert_version

from ringsight.arrays import Floats, Image
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.graph_edits import Nodes, drop_unused, extract, set_nodes
from ringsight.runtime.ort_engine import open_session

# The weights of YOLO's box and mask branches, which need fine values and cost little on a CPU.
_FLOAT_WEIGHTS = re.compile(r"\.((one2one_)?cv[24]\.\d\.\d\.|proto\.|dfl\.)")
_MIN_OPSET = 13  # the first with per-channel scales
_INT8_MAX = 127
_CLIPPING_PENALTY = 10  # the few large values are the objects, and clipping lowers their scores
_HISTOGRAM_BINS = 512
_CLIP_RATIOS = np.geomspace(0.05, 1, 32)  # the ranges to try, as shares of the largest value


def quantized(source: onnx.ModelProto, pictures: Sequence[Image]) -> onnx.ModelProto:
    """Returns an INT8 copy of the model, calibrated on BGR pictures of one size."""
    opset = max(one.version for one in source.opset_import if one.domain in ("", "ai.onnx"))
    model = deepcopy(source) if opset >= _MIN_OPSET else convert_version(source, _MIN_OPSET)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    convolutions = {
        node.output[0]: node
        for node in graph.node
        if node.op_type == "Conv"
        and node.input[1] in weights
        and not _FLOAT_WEIGHTS.search(node.input[1])
    }
    activations = _Activations(model, sorted({node.input[0] for node in convolutions.values()}))
    histograms = activations.measure(pictures, lambda _, values: _histogram(values))
    scales = {name: _activation_scale(*np.hstack(own)) for name, own in histograms.items()}
    means = activations.measure(pictures[::2], lambda name, x: _channel_means(x, scales[name]))

    add, nodes, dequantized = Nodes(graph, "int8"), [], dict[str, str]()
    for node in graph.node:
        first_new = len(add.made)
        if node.output[0] in convolutions:
            name = node.input[0]
            if name not in dequantized:
                dequantized[name] = _add_qdq(add, name, scales[name])
            node.input[0] = dequantized[name]
            if kernel := weights.pop(node.input[1], None):  # once, as layers may share weights
                values = numpy_helper.to_array(kernel)
                if len(node.input) == 3 and node.input[2] in weights:
                    bias = numpy_helper.to_array(weights[node.input[2]])
                    bias = bias - _mean_output_error(values, np.mean(means[name], axis=0))
                    node.input[2] = f"{kernel.name}/bias"
                    graph.initializer.append(numpy_helper.from_array(bias, node.input[2]))
                # The result takes the weights' name, by which the CPU path finds the head's layers.
                kernel.name += "/float"
                _add_qdq(add, kernel.name, _weight_scales(values), out=node.input[1], axis=0)
        nodes += [*add.made[first_new:], node]
    set_nodes(graph, nodes)
    drop_unused(graph)
    return model


def _add_qdq(add: Nodes, name: str, scale: Floats, out: str = "", **attributes: Any) -> str:
    """Adds a QuantizeLinear and a DequantizeLinear, and returns the name of their output."""
    zero_point = np.zeros_like(scale, np.int8)
    integers = add("QuantizeLinear", name, scale, zero_point, **attributes)
    return add("DequantizeLinear", integers, scale, zero_point, out=out, **attributes)


def _fake_quantize(values: Floats, scale: Floats) -> Floats:
    return np.asarray(np.rint(values / scale).clip(-_INT8_MAX - 1, _INT8_MAX) * scale)


def _weight_scales(kernel: Floats) -> Floats:
    """Computes a scale for each output channel, which clips nothing."""
    return np.asarray(np.abs(kernel).max(axis=(1, 2, 3), initial=1e-12) / np.float32(_INT8_MAX))


def _activation_scale(magnitudes: Floats, counts: Floats) -> Floats:
    """Finds the scale with the least squared error of clipping and rounding, for a histogram."""
    limits = _CLIP_RATIOS[:, None] * magnitudes.max()
    clipping = (magnitudes - limits) ** 2 * _CLIPPING_PENALTY
    rounding = (limits / _INT8_MAX) ** 2 / 12
    errors = np.where(magnitudes > limits, clipping, rounding) @ counts
    return np.array(max(limits[errors.argmin(), 0], 1e-6) / _INT8_MAX, np.float32)


def _histogram(values: Floats) -> Floats:
    """Returns (2, bins): the magnitude at each bin's centre, and its count."""
    magnitudes = np.abs(values).reshape(-1, values.shape[-1])
    top = float(magnitudes.max()) * 1.0001 + 1e-9
    counts = cv2.calcHist([magnitudes], [0], None, [_HISTOGRAM_BINS], [0, top]).ravel()
    return np.array([(np.arange(_HISTOGRAM_BINS) + 0.5) * top / _HISTOGRAM_BINS, counts])


def _channel_means(values: Floats, scale: Floats) -> Floats:
    """Returns (2, channels): each channel's mean before quantisation, and after."""
    return np.array([one.mean(axis=(0, 2, 3)) for one in (values, _fake_quantize(values, scale))])


def _mean_output_error(kernel: Floats, input_means: Floats) -> Floats:
    """Estimates how far quantisation shifts each output channel; 0 for a grouped convolution."""
    before, after = input_means
    if kernel.shape[1] != len(before):
        return np.zeros(len(kernel), np.float32)
    rounded = _fake_quantize(kernel, _weight_scales(kernel)[:, None, None, None])
    return np.asarray(rounded.sum(axis=(2, 3)) @ after - kernel.sum(axis=(2, 3)) @ before)


class _Activations:
    """Runs a model to observe its inner tensors, without keeping them."""

    def __init__(self, model: onnx.ModelProto, names: list[str]) -> None:
        self._session = open_session(extract(model, names).SerializeToString(), {})
        self._names = names

    def measure(
        self, pictures: Sequence[Image], statistic: Callable[[str, Floats], Floats]
    ) -> dict[str, list[Floats]]:
        """Returns each tensor's `statistic(name, values)` for each picture."""
        tensor = np.empty((1, 3, *pictures[0].shape[:2]), np.float32)
        found: dict[str, list[Floats]] = {name: [] for name in self._names}
        for picture in pictures:
            fill_tensor(tensor, picture)
            results = self._session.run(self._names, {self._session.get_inputs()[0].name: tensor})
            for name, values in zip(self._names, results, strict=True):
                found[name].append(statistic(name, values))
        return found
