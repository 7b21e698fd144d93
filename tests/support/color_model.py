"""A real ONNX network with YOLO's outputs whose right answers are known.

It finds patches of pure red and pure blue. Each 4x4 cell is an anchor; a patch's box is spread
through its connected cells, so that patches of up to 160 pixels get one box.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

RED, BLUE = (0, 0, 255), (255, 0, 0)
_FAR = 10_000.0


class _Graph:
    def __init__(self):
        self.nodes, self.weights = [], []

    def __call__(self, op, *inputs, out=None, **attributes):
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        out = out or f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [out], **attributes))
        return out

    def _constant(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name


def write_color_model(
    path,
    size=None,
    *,
    end_to_end=False,
    yolov5=False,
    masks=True,
    poison=False,
    gain=1.0,
    **metadata,
):
    """`poison` makes it give NaN for any blue. A huge `gain` overflows in FP16 alone.

    Metadata that is None is left out.
    """
    g = _Graph()
    redness = np.array([[1.0, -1, 0], [0, -1, 1]])[..., None, None]
    color = g("Conv", "images", redness * gain, [0.0, 0.0])
    pooled = g("AveragePool", g("Relu", color), kernel_shape=[4, 4], strides=[4, 4])
    share = g("Conv", pooled, np.eye(2)[..., None, None] / gain, [0.0, 0.0])
    g("Mul", g("Sub", share, 0.5), 8.0, out="output1")

    most = g("ReduceMax", share, axes=[1])
    ones = g("Add", g("Mul", most, 0.0), 1.0)
    x, y = (g("Mul", g("CumSum", ones, axis), 4.0) for axis in (3, 2))
    inside = g("Cast", g("Greater", most, 0.3), to=TensorProto.FLOAT)
    edges = g("Add", g("Concat", g("Neg", x), g("Neg", y), x, y, axis=1), _FAR)
    for _ in range(40):
        edges = g("MaxPool", g("Mul", edges, inside), kernel_shape=[3, 3], pads=[1] * 4)
    # A cell of margin, so that the mask and not the box decides the outline.
    xyxy = g("Mul", g("Sub", edges, _FAR), np.reshape([-1.0, -1, 1, 1], (4, 1, 1)))
    margin = 4.0 if masks else 0.0
    grown = np.reshape([-4 - margin, -4 - margin, margin, margin], (4, 1, 1))
    xyxy = g("Mul", g("Add", xyxy, grown), inside)
    scores = g("Mul", g("Mul", share, 0.9), inside)
    if poison:
        scores = g("Add", scores, g("Mul", g("Sqrt", g("Sub", [[[2.0]], [[0.5]]], share)), 0.0))
    coefficients = g("Cast", g("Equal", share, most), to=TensorProto.FLOAT)
    extras = [coefficients] if masks else []
    length = 6 + 2 * len(extras)

    if end_to_end:  # one row a patch: its top left cell, as the patches are rectangles
        corner = g("Sub", g("Slice", xyxy, [0], [2], [1]), g("Concat", x, y, axis=1))
        first = g(
            "Cast", g("Equal", g("ReduceMin", corner, axes=[1]), -4 - margin), to=TensorProto.FLOAT
        )
        score = g("Mul", g("Mul", first, inside), 0.9)
        label = g("Slice", coefficients, [1], [2], [1])
        rows = g("Reshape", g("Concat", xyxy, score, label, *extras, axis=1), [length, -1])
        g.nodes.append(
            helper.make_node("TopK", [g("Reshape", score, [-1]), g._constant([20])], ["_", "best"])
        )
        g("Unsqueeze", g("Gather", g("Transpose", rows), "best"), [0], out="output0")
    else:
        xywh_from_xyxy = [[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [-1, 0, 1, 0], [0, -1, 0, 1]]
        xywh = g("Conv", xyxy, np.array(xywh_from_xyxy)[..., None, None])
        if yolov5:  # the score is the product of the objectness and the class's
            parts = g(
                "Concat", xywh, g("Mul", inside, 0.9), g("Mul", share, inside), *extras, axis=1
            )
            g("Transpose", g("Reshape", parts, [1, length + 1, -1]), perm=[0, 2, 1], out="output0")
        else:
            g("Reshape", g("Concat", xywh, scores, *extras, axis=1), [1, length, -1], out="output0")

    def tensor(name, shape=None):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    width, height = size or ("width", "height")
    inputs = [tensor("images", [1, 3, height, width])]
    outputs = map(tensor, ["output0", "output1"] if masks else ["output0"])
    graph = helper.make_graph(g.nodes, "colors", inputs, list(outputs), g.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    standard = {"names": "{0: 'red', 1: 'blue'}", "imgsz": "[320, 320]"}
    if not yolov5:
        standard |= {"task": "segment" if masks else "detect", "end2end": str(end_to_end)}
    helper.set_model_props(model, {k: v for k, v in (standard | metadata).items() if v is not None})
    onnx.save(model, path)
    return path
