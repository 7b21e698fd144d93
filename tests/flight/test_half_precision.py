"""Which parts of a graph become FP16, and that the result is a valid graph."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from onnx.reference import ReferenceEvaluator

from ringsight.runtime.half_precision import to_half

SHAPES = {"kernel": (4, 4, 1, 1), "bias": (4,), "matrix": (4, 4), "gain": (4,)}


def model_of(body):
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> '
        f"test (float[1,4,4,4] image) => (float[1,4,4,4] out) {{ {body} }}"
    )
    random = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        values = random.normal(0, 0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


BOX_DECODER = """
    features = Conv(image, kernel, bias)
    active = Relu(features)
    logits = Conv(active, kernel, bias)
    bins = Softmax(logits)
    distances = Conv(bins, kernel)
    anchors = Constant<value_float = 2000.25>()
    out = Add(distances, anchors)
"""
TRANSFORMER_LAYER = """
    features = Conv(image, kernel, bias)
    queries = MatMul(features, matrix)
    scores = MatMul(queries, features)
    attention = Softmax(scores)
    summed = Add(attention, features)
    normal = LayerNormalization(summed, gain)
    out = Conv(normal, kernel, bias)
"""
BRANCHES = """
    features = Conv(image, kernel, bias)
    yes = Constant<value = bool {1}>()
    out = If(yes) <
        then_branch = a () => (float[1,4,4,4] scaled) { scaled = Mul(features, gain) },
        else_branch = b () => (float[1,4,4,4] same) { same = Identity(image) }
    >
"""


@pytest.mark.parametrize(
    ("body", "in_fp16"),
    [
        pytest.param(BOX_DECODER, ["Conv", "Relu", "Conv"], id="box decoding stays FP32"),
        pytest.param(TRANSFORMER_LAYER, ["Conv", "Conv"], id="transformer layers stay FP32"),
        pytest.param(BRANCHES, ["Conv"], id="subgraphs keep what they read"),
    ],
)
def test_only_the_convolutional_part_becomes_fp16(body, in_fp16):
    model = model_of(body)
    half = to_half(model)
    onnx.checker.check_model(half, full_check=True)
    values = onnx.shape_inference.infer_shapes(half).graph.value_info
    fp16 = {v.name for v in values if v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    operators = [node.op_type for node in half.graph.node if node.output[0] in fp16]
    assert [name for name in operators if name != "Cast"] == in_fp16

    image = {"image": np.random.default_rng(1).random((1, 4, 4, 4), np.float32)}
    expected, actual = (ReferenceEvaluator(one).run(None, image)[0] for one in (model, half))
    np.testing.assert_allclose(actual, expected, atol=0.01)
