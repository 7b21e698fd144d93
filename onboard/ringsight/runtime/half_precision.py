"""Writes FP16 into an ONNX graph, as a strongly typed TensorRT network needs it.

What follows the last learned layer stays FP32: FP16 holds a coordinate above 1024 only to the
whole pixel. Inputs and outputs keep their types.
"""

from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_LAYERS = ("Conv", "ConvTranspose")
_ALL_INPUTS = ("Add", "Concat", "MatMul", "Mul", *_LAYERS)
_FIRST_INPUT = (
    *("AveragePool", "MaxPool", "Relu", "Reshape", "Resize"),
    *("Sigmoid", "Slice", "Softmax", "Split", "Transpose"),
)


def _trunk(graph: onnx.GraphProto) -> set[int]:
    """The nodes that are, or lead to, a learned layer. The box decoder's fixed one has no bias."""
    needed: set[str] = set()
    trunk = set()
    for index, node in reversed(list(enumerate(graph.node))):
        if (node.op_type in _LAYERS and len(node.input) == 3) or needed.intersection(node.output):
            trunk.add(index)
            needed.update(node.input)
    return trunk


def is_half(model: onnx.ModelProto) -> bool:
    return any(weights.data_type == TensorProto.FLOAT16 for weights in model.graph.initializer)


def to_half(source: onnx.ModelProto) -> onnx.ModelProto:
    model = deepcopy(source)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    # A quantised layer must read its DequantizeLinear directly, or it is not run in INT8.
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    trunk = {index for index in _trunk(graph) if dequantized.isdisjoint(graph.node[index].input)}
    nodes: list[onnx.NodeProto] = []
    half_names: dict[str, str] = {}
    only_half: set[str] = set()

    def as_half(name: str) -> str:
        if name not in half_names:
            half_names[name] = f"{name}/half"
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                weights[half_names[name]] = numpy_helper.from_array(values, half_names[name])
            else:
                nodes.append(
                    helper.make_node("Cast", [name], [half_names[name]], to=TensorProto.FLOAT16)
                )
        return half_names[name]

    def need_float(name: str) -> None:
        if name in only_half:
            only_half.remove(name)
            nodes.append(helper.make_node("Cast", [half_names[name]], [name], to=TensorProto.FLOAT))

    for index, original in enumerate(source.graph.node):
        node = onnx.NodeProto()
        node.CopyFrom(original)
        data = node.input[: len(node.input) if node.op_type in _ALL_INPUTS else 1]
        follows_half = node.op_type in _ALL_INPUTS + _FIRST_INPUT and half_names.keys() & set(data)
        if index in trunk and (node.op_type in _LAYERS or follows_half):
            node.input[: len(data)] = [as_half(name) for name in data]
            only_half.update(node.output)
            half_names.update({name: f"{name}/half" for name in node.output})
            node.output[:] = [half_names[name] for name in node.output]
        elif node.op_type == "Shape":
            node.input[0] = half_names.get(node.input[0], node.input[0])
        else:
            for name in node.input:
                need_float(name)
        nodes.append(node)
    for output in graph.output:
        need_float(output.name)

    read = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in weights.items() if name in read]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return model
