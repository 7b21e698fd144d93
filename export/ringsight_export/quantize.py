"""Writes INT8 into an ONNX graph, as pairs of QuantizeLinear and DequantizeLinear.

They are as TensorRT takes them: signed, around zero, by channel only for weights, and no biases.
"""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy

import cv2
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.version_converter import convert_version

from ringsight.arrays import Floats, Image
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.graph_edits import Nodes, drop_unused, extract, set_nodes
from ringsight.runtime.ort_engine import open_session

# The branches for boxes and masks, which need fine values, and on a CPU hardly run.
_KEPT_AS_FLOATS = re.compile(r"\.((one2one_)?cv[24]\.\d\.\d\.|proto\.|dfl\.)")
_OPSET = 13  # the first with a scale for each channel
_LEVELS = 127
_CLIPPING_WEIGHT = 10  # the few large values are the objects, and clipping lowers their scores
_BINS = 512
_CLIPS = np.geomspace(0.05, 1, 32)  # the shares of the largest value that are tried as the range


def quantized(source: onnx.ModelProto, pictures: Sequence[Image]) -> onnx.ModelProto:
    """The ranges are those that the pictures, BGR and of one size, bring about."""
    opset = max(one.version for one in source.opset_import if one.domain in ("", "ai.onnx"))
    model = deepcopy(source) if opset >= _OPSET else convert_version(source, _OPSET)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    layers = {
        node.output[0]: node
        for node in graph.node
        if node.op_type == "Conv"
        and node.input[1] in weights
        and not _KEPT_AS_FLOATS.search(node.input[1])
    }
    probe = _Probe(model, list(dict.fromkeys(node.input[0] for node in layers.values())))
    histograms = probe.gather(pictures, lambda _, values: _histogram(values))
    scales = {name: _best_scale(*np.hstack(own)) for name, own in histograms.items()}
    means = probe.gather(pictures[::2], lambda name, values: _means(values, scales[name]))
    add, nodes, rounded = Nodes(graph, "int8"), [], dict[str, str]()
    for node in graph.node:
        before = len(add.made)
        if node.output[0] in layers:
            if (name := node.input[0]) not in rounded:
                pair = scales[name], np.int8(0)
                rounded[name] = add("DequantizeLinear", add("QuantizeLinear", name, *pair), *pair)
            node.input[0] = rounded[name]
            if tensor := weights.pop(node.input[1], None):  # layers may share their weights
                if len(node.input) == 3 and node.input[2] in weights:
                    node.input[2] = _corrected(
                        weights[node.input[2]], tensor, np.mean(means[name], axis=0), graph
                    )
                _round_weights(tensor, add)
        nodes += [*add.made[before:], node]
    set_nodes(graph, nodes)
    drop_unused(graph)
    return model


def _round_weights(tensor: onnx.TensorProto, add: Nodes) -> None:
    """The result takes their name, by which the head's layers are found."""
    values, name = numpy_helper.to_array(tensor), tensor.name
    tensor.name += "/float"
    scales = _weight_scales(values)
    pair = scales, np.zeros(len(scales), np.int8)
    add(
        "DequantizeLinear",
        add("QuantizeLinear", tensor.name, *pair, axis=0),
        *pair,
        out=name,
        axis=0,
    )


def _weight_scales(values: Floats) -> Floats:
    return np.asarray(np.maximum(np.abs(values).max(axis=(1, 2, 3)), 1e-12) / np.float32(_LEVELS))


def _rounded(values: Floats, scales: Floats | np.float32) -> Floats:
    return np.asarray(np.rint(values / scales).clip(-_LEVELS - 1, _LEVELS) * scales)


def _means(values: Floats, scale: np.float32) -> Floats:
    """(2, channels): before rounding, and after."""
    return np.array([one.mean(axis=(0, 2, 3)) for one in (values, _rounded(values, scale))])


def _corrected(
    bias: onnx.TensorProto, weights: onnx.TensorProto, means: Floats, graph: onnx.GraphProto
) -> str:
    """A bias that takes back what rounding shifts the layer's output by on average."""
    exact = numpy_helper.to_array(weights)
    if exact.shape[1] != means.shape[1]:  # its channels are in groups
        return bias.name
    rounded = _rounded(exact, _weight_scales(exact)[:, None, None, None])
    shift = rounded.sum(axis=(2, 3)) @ means[1] - exact.sum(axis=(2, 3)) @ means[0]
    name = f"{weights.name}/bias"
    graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(bias) - shift, name))
    return name


class _Probe:
    def __init__(self, model: onnx.ModelProto, names: list[str]) -> None:
        self._session = open_session(extract(model, names).SerializeToString(), {})
        self._names = names

    def gather(
        self, pictures: Sequence[Image], measure: Callable[[str, Floats], Floats]
    ) -> dict[str, list[Floats]]:
        """For each tensor, a measure of it in each picture."""
        tensor = np.empty((1, 3, *pictures[0].shape[:2]), np.float32)
        found: dict[str, list[Floats]] = {name: [] for name in self._names}
        for picture in pictures:
            fill_tensor(tensor, picture)
            results = self._session.run(self._names, {self._session.get_inputs()[0].name: tensor})
            for name, values in zip(self._names, results, strict=True):
                found[name].append(measure(name, values))
        return found


def _histogram(values: Floats) -> Floats:
    """(2, bins): magnitudes, and how often each occurs."""
    sizes = np.abs(values).reshape(-1, values.shape[-1])
    top = float(sizes.max()) * 1.0001 + 1e-9
    counts = cv2.calcHist([sizes], [0], None, [_BINS], [0, top]).ravel()
    return np.array([(np.arange(_BINS) + 0.5) * top / _BINS, counts])


def _best_scale(sizes: Floats, counts: Floats) -> np.float32:
    """With the least squared error, of clipping what is large and of rounding the rest."""
    limits = _CLIPS[:, None] * sizes.max()
    errors = (
        np.where(
            sizes > limits, (sizes - limits) ** 2 * _CLIPPING_WEIGHT, (limits / _LEVELS) ** 2 / 12
        )
        @ counts
    )
    return np.float32(max(limits[errors.argmin(), 0], 1e-6) / _LEVELS)
