"""Rewrites of convolutions that keep the values, and save a tenth of a CPU's time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ringsight.arrays import Floats, Size
from ringsight.runtime.graph_edits import Nodes, drop_unused, set_nodes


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
        """The input, weights and bias, if a plain 1x1 convolution makes this tensor."""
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
        """Of a layer's output, activated or not; or 0."""
        activated = self._made_by(name, "Mul")
        layer = self._made_by(activated.input[0] if activated else name, "Conv")
        return (
            self._weights[layer.input[1]].dims[0]
            if layer and layer.input[1] in self._weights
            else 0
        )

    def halve_layer(self, node: onnx.NodeProto) -> None:
        """Two layers for one whose output is split, as a split has to change the layout."""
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

    def enlarge_late(self, node: onnx.NodeProto) -> None:
        """A layer's share for an enlarged input costs a quarter if it is computed before that."""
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


def read_interleaved(graph: onnx.GraphProto, size_px: Size) -> bool:
    """Lets the first layer take the input's memory as (height, width, BGR), if it can.

    As one channel of three times the width, it needs one pass and not three.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    readers = [node for node in graph.node if graph.input[0].name in node.input]
    if [node.op_type for node in readers] != ["Conv"]:
        return False
    stated = _attributes(first := readers[0])
    is_plain = stated.get("group", 1) == 1 and set(stated.get("dilations", [1])) == {1}
    if not is_plain or first.input[1] not in weights:
        return False
    kernel = numpy_helper.to_array(weights[first.input[1]])[:, ::-1].transpose(0, 2, 3, 1)
    kernel = kernel.reshape(len(kernel), 1, kernel.shape[1], -1)
    add = Nodes(graph, "ringsight/interleaved")
    add(
        "Conv",
        add("Reshape", first.input[0], [1, 1, size_px[1], 3 * size_px[0]]),
        kernel,
        *first.input[2:],
        out=first.output[0],
        kernel_shape=kernel.shape[2:],
        strides=np.multiply(stated.get("strides", 1), [1, 3]).tolist(),
        pads=np.multiply(stated.get("pads", 0), [1, 3, 1, 3]).tolist(),
    )
    set_nodes(graph, [*add.made, *(node for node in graph.node if node is not first)])
    return True


def rearrange(graph: onnx.GraphProto) -> None:
    rules: list[Callable[[_Rewriter, onnx.NodeProto], None]] = [
        _Rewriter.halve_layer,
        _Rewriter.enlarge_late,
    ]
    for rule in rules:
        rewriter, nodes = _Rewriter(graph, rule.__name__), []
        for node in graph.node:
            before = len(rewriter.add.made)
            rule(rewriter, node)
            nodes += rewriter.add.made[before:] or [node]
        set_nodes(graph, nodes)
    drop_unused(graph)
