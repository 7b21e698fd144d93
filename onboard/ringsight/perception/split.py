"""Cuts a YOLO-seg graph into the part that every pixel needs and the branches that few do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto, helper

_LOCAL_OPS = ("Conv", "ConvTranspose", "Mul", "Relu", "Sigmoid")


class UnknownGraph(Exception):
    """The graph is not laid out as Ultralytics' heads are."""


@dataclass(frozen=True, slots=True)
class Branch:
    graph: bytes  # takes a crop of any size
    source: int  # which of the trunk's outputs it reads
    reach: int  # how many cells around a result influence it


@dataclass(frozen=True, slots=True)
class SplitGraph:
    trunk: bytes  # gives the class logits of each level, and then the branches' sources
    levels: list[Branch]  # each gives box distances and mask coefficients
    prototypes: Branch


def split_graph(path: Path) -> SplitGraph:
    model = onnx.load(path)
    convolutions = {node.input[1]: node for node in model.graph.node if node.op_type == "Conv"}
    heads = [found[1] for name in convolutions if (found := re.match(r"(.*\.)proto\.cv1\.", name))]

    def layer(name: str) -> onnx.NodeProto:
        if len(heads) != 1 or f"{heads[0]}{name}.weight" not in convolutions:
            raise UnknownGraph
        return convolutions[f"{heads[0]}{name}.weight"]

    prototype_source = layer("proto.cv1.conv").input[0]
    levels = [level for level in range(8) if f"{heads[0]}cv3.{level}.2.weight" in convolutions]
    sources = [layer(f"cv2.{level}.0.conv").input[0] for level in levels]
    trunk_outputs = [layer(f"cv3.{level}.2").output[0] for level in levels]
    trunk_outputs += dict.fromkeys([*sources, prototype_source])

    def branch(source: str, outputs: list[str]) -> Branch:
        crop = helper.make_tensor_value_info(source, TensorProto.FLOAT, [1, None, None, None])
        part = _extract(model, crop, outputs)
        reach = max(_reach(part.graph, output) for output in outputs)
        return Branch(part.SerializeToString(), trunk_outputs.index(source), reach)

    return SplitGraph(
        _extract(model, model.graph.input[0], trunk_outputs).SerializeToString(),
        [
            branch(source, [layer(f"{name}.{level}.2").output[0] for name in ("cv2", "cv4")])
            for level, source in zip(levels, sources, strict=True)
        ],
        branch(prototype_source, [model.graph.output[-1].name]),
    )


def _extract(
    model: onnx.ModelProto, source: onnx.ValueInfoProto, outputs: Sequence[str]
) -> onnx.ModelProto:
    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - {source.name}:
            nodes.append(node)
            needed.update(node.input)
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    part.graph.node.extend(reversed(nodes))
    part.graph.input.append(source)
    part.graph.output.extend(
        helper.make_tensor_value_info(o, TensorProto.FLOAT, None) for o in outputs
    )
    part.graph.initializer.extend(t for t in model.graph.initializer if t.name in needed)
    return part


def _reach(graph: onnx.GraphProto, output: str) -> int:
    """Counts each layer's padding as whole source cells: too much is harmless, too little wrong."""
    reaches: dict[str, int] = {}
    for node in graph.node:
        if node.op_type not in _LOCAL_OPS:
            raise UnknownGraph
        padding = max((max(one.ints) for one in node.attribute if one.name == "pads"), default=0)
        reaches[node.output[0]] = padding + max(reaches.get(name, 0) for name in node.input)
    return reaches[output]
