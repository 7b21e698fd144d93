"""Rewrites of convolutions that keep their values, and save a tenth of a CPU's time.

Winograd's F(4x4, 3x3) computes a 3x3 convolution as matrix products on tiles, with a quarter of the
multiplications. In FP32 it differs from the direct sum by about 1e-5; half precision would not do.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from ringsight.arrays import Floats, Ints
from ringsight.runtime.graph_edits import Nodes, drop_unused, set_nodes

_OUT, _IN = 4, 6  # the sides of a tile
_POINTS = (0, 1, -1, 2, -2)  # and infinity


def _vandermonde(terms: int) -> Floats:
    """Returns the matrix that evaluates a polynomial at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# Toom and Cook's product of two polynomials, transposed.
_WEIGHT_TRANSFORM, _INPUT_TRANSFORM, _OUTPUT_TRANSFORM = (
    np.kron(one, one).astype(np.float32)
    for one in (_vandermonde(3), np.linalg.inv(_vandermonde(_IN)).T, _vandermonde(_OUT).T)
)


def winograd_convolution(add: Nodes, table: str, rows: Ints, weights: Floats) -> tuple[str, Ints]:
    """Adds a 3x3 convolution with (9, inputs, outputs) weights, and returns its table and rows.

    A table holds a row of channels for each cell, and `rows` tells each cell's row. Row 0 of the
    input must be zeros; the result has no such row.
    """
    height, width = rows.shape
    padded = np.pad(rows, [(1, 1 + -height % _OUT), (1, 1 + -width % _OUT)])
    tiles = sliding_window_view(padded, (_IN, _IN))[::_OUT, ::_OUT]
    down, across = tiles.shape[:2]
    _, inputs, outputs = weights.shape
    values = add("Gather", table, tiles.reshape(-1, _IN**2).T.astype(np.int32))
    values = add("MatMul", _INPUT_TRANSFORM, add("Reshape", values, [_IN**2, -1]))
    by_point = np.tensordot(_WEIGHT_TRANSFORM, weights, 1)
    values = add("MatMul", add("Reshape", values, [_IN**2, -1, inputs]), by_point)
    values = add("MatMul", _OUTPUT_TRANSFORM, add("Reshape", values, [_IN**2, -1]))
    places = np.arange(down * across * _OUT**2).reshape(_OUT, _OUT, down, across)
    in_order = places.transpose(2, 0, 3, 1).reshape(down * _OUT, across * _OUT)
    return add("Reshape", values, [-1, outputs]), in_order[:height, :width]


class _Rewriter:
    """Each rule adds the nodes that replace one, or nothing."""

    def __init__(self, graph: onnx.GraphProto, name: str) -> None:
        self.add = Nodes(graph, f"ringsight/{name}")
        self._makers = {name: node for node in graph.node for name in node.output}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}

    def _made_by(self, name: str, op: str) -> onnx.NodeProto | None:
        node = self._makers.get(name)
        return node if node is not None and node.op_type == op else None

    def _pointwise(self, name: str) -> tuple[str, Floats, Floats] | None:
        """Returns the input, weights and bias, if a plain 1x1 convolution makes this tensor."""
        node = self._made_by(name, "Conv")
        if node is None or len(node.input) != 3 or not self._weights.keys() >= set(node.input[1:]):
            return None
        stated = _attributes(node)
        steps = [
            stated.get("group", 1),
            *stated.get("strides", ()),
            *stated.get("kernel_shape", [0]),
        ]
        if set(steps) != {1} or any(stated.get("pads", ())):
            return None
        weights, bias = (numpy_helper.to_array(self._weights[one]) for one in node.input[1:])
        return node.input[0], weights, bias

    def _channels(self, name: str) -> int:
        """Returns the channels of a layer's output, activated or not, or else 0."""
        activated = self._made_by(name, "Mul")
        layer = self._made_by(activated.input[0] if activated else name, "Conv")
        return (
            self._weights[layer.input[1]].dims[0]
            if layer and layer.input[1] in self._weights
            else 0
        )

    def split_layer(self, node: onnx.NodeProto) -> None:
        """Makes two layers of one whose output is split, as a Split changes the memory layout."""
        if node.op_type != "Split" or len(node.output) != 2 or _attributes(node).get("axis") != 1:
            return
        silu = self._made_by(node.input[0], "Mul")
        if (
            silu
            and self._made_by(silu.input[1], "Sigmoid")
            and (layer := self._pointwise(silu.input[0]))
        ):
            source, weights, bias = layer
            for out, *half in zip(
                node.output, np.array_split(weights, 2), np.array_split(bias, 2), strict=True
            ):
                summed = self.add("Conv", source, *half, kernel_shape=[1, 1])
                self.add("Mul", summed, self.add("Sigmoid", summed), out=out)

    def upsample_last(self, node: onnx.NodeProto) -> None:
        """Moves a 1x1 layer in front of an upsampling, where it costs a quarter."""
        layer = self._pointwise(node.output[0])
        joined = self._made_by(layer[0], "Concat") if layer else None
        if not (layer and joined and len(joined.input) == 2 and _attributes(joined)["axis"] == 1):
            return
        enlarged = self._made_by(joined.input[0], "Resize")
        if enlarged and (count := self._channels(enlarged.input[0])):
            _, weights, bias = layer
            small = self.add("Conv", enlarged.input[0], weights[:, :count], kernel_shape=[1, 1])
            large = self.add("Resize", small, *enlarged.input[1:], **_attributes(enlarged))
            other = self.add("Conv", joined.input[1], weights[:, count:], bias, kernel_shape=[1, 1])
            self.add("Add", other, large, out=node.output[0])


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {one.name: helper.get_attribute_value(one) for one in node.attribute}


def rewrite_pointwise_layers(graph: onnx.GraphProto) -> None:
    """Applies both rules for 1x1 convolutions, and drops what no output needs."""
    rules: list[Callable[[_Rewriter, onnx.NodeProto], None]] = [
        _Rewriter.split_layer,
        _Rewriter.upsample_last,
    ]
    for rule in rules:
        rewriter, nodes = _Rewriter(graph, rule.__name__), []
        for node in graph.node:
            before = len(rewriter.add.made)
            rule(rewriter, node)
            nodes += rewriter.add.made[before:] or [node]
        set_nodes(graph, nodes)
    drop_unused(graph)
