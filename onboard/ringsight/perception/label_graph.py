"""Edits of a segmenter's ONNX graph: normalisation before it, labels after it, and its seam."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from ringsight.perception.model_file import true_inputs
from ringsight.runtime.graph_edits import Nodes, drop_unused, set_nodes

# An argmax turns NaN into a class, so the logits' sum comes along: it is finite only if all are.
# The logits themselves are for parity checks, and stay on the GPU in flight.
OUTPUTS = ("labels", "logit_sum", "logits")
SEAM = "seam/"  # starts the name of each node that joins a panorama's edges
OLDEST_OPSET = 11


def opset_of(model: onnx.ModelProto) -> int:
    return max(
        (one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), default=0
    )


def normalize_input(model: onnx.ModelProto, mean: Sequence[float], std: Sequence[float]) -> None:
    """Makes the graph take FP32 RGB from 0 to 1."""
    graph = model.graph
    (image,) = true_inputs(graph)
    add = Nodes(graph, "ringsight/input")
    shift, scale = (np.array(values, np.float32).reshape(1, 3, 1, 1) for values in (mean, std))
    normal = add("Div", add("Sub", "ringsight/images", shift), scale)
    add("Cast", normal, out=image.name, to=image.type.tensor_type.elem_type)
    image.name, image.type.tensor_type.elem_type = "ringsight/images", TensorProto.FLOAT
    set_nodes(graph, [*add.made, *graph.node])
    others = [value for value in graph.input if value is not image and value.name != image.name]
    if model.ir_version >= 4:  # weights need no longer be listed, and listed ones are not folded
        for value in others:
            graph.input.remove(value)


def append_labels(model: onnx.ModelProto, prefix: str = "") -> None:
    """From logits of any size, in the first output, to OUTPUTS. The labels are of the input's size.

    `prefix` keeps the names apart from those in another's graph.
    """
    graph = model.graph
    labels, logit_sum, logits = (prefix + name for name in OUTPUTS)
    add = Nodes(graph, "ringsight/output")
    add("Cast", graph.output[0].name, out=logits, to=TensorProto.FLOAT)
    add("ReduceSum", logits, out=logit_sum)
    leading = add("Slice", add("Shape", logits), [0], [2])
    sides = add("Slice", add("Shape", true_inputs(graph)[0].name), [2], [4])
    unused = "" if opset_of(model) >= 13 else np.empty(0, np.float32)
    sizes = add("Concat", leading, sides, axis=0)
    enlarged = add("Resize", logits, unused, unused, sizes, mode="linear")
    best = add("ArgMax", enlarged, axis=1, keepdims=0)
    # TensorRT casts to uint8 only from a float.
    add("Cast", add("Cast", best, to=TensorProto.FLOAT), out=labels, to=TensorProto.UINT8)
    graph.node.extend(add.made)
    del graph.output[:]
    graph.output.extend(
        [
            helper.make_tensor_value_info(labels, TensorProto.UINT8, [1, None, None]),
            helper.make_tensor_value_info(logit_sum, TensorProto.FLOAT, [1, 1, 1, 1]),
            helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, None, None, None]),
        ]
    )


def open_seam(model: onnx.ModelProto) -> None:
    """Takes out the nodes that make the left and right edges neighbours."""
    graph = model.graph
    stand_ins: dict[str, str] = {}
    kept = []
    for node in graph.node:
        node.input[:] = [stand_ins.get(name, name) for name in node.input]
        if node.name.startswith(SEAM):  # a Concat of left, middle and right, or the Slice back
            stand_ins[node.output[0]] = node.input[1 if node.op_type == "Concat" else 0]
        else:
            kept.append(node)
    set_nodes(graph, kept)
    drop_unused(graph)
    del graph.value_info[:]  # the widths have changed
