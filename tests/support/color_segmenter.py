"""Real ONNX segmenters whose right answers are known: each pixel is grey, red or blue."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ringsight.capture.frame import Frame
from ringsight.networks.families import load_network
from ringsight.networks.semantic import SEAM, LogitsFormat, aerial_pass_metadata, append_labels
from ringsight.outputs.messages import label_map_message
from ringsight.runtime.backends import open_engine
from ringsight.runtime.runners import open_runner
from ringsight.stopwatch import Stopwatch
from ringsight.views.planner import Planner
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.segmented import LabelMap

LABELS = ("grey", "red", "blue")
_WEIGHTS = np.array([[0, 0, 0], [1, -1, 0], [0, -1, 1]], np.float32)[..., None, None]
_BIAS = np.array([0.5, 0, 0], np.float32)


def _model(nodes, constants, size=None, opset=17, dtype=TensorProto.FLOAT):
    width, height = size or ("width", "height")
    graph = helper.make_graph(
        nodes,
        "colors",
        [helper.make_tensor_value_info("images", dtype, [1, 3, height, width])],
        [helper.make_tensor_value_info("out", dtype, [1, 3, None, None])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def write_color_segmenter(path, *, domain="images", trained_px=(640, 640), poison=False, gain=1.0):
    """As `ringsight export` writes one. Each pixel is averaged with its left and right neighbour.

    `poison` makes it give NaN for any blue. A huge `gain` overflows in FP16 alone.
    """
    node = helper.make_node
    nodes = [
        node("Slice", ["images", "last", "far", "x"], ["left"]),
        node("Slice", ["images", "zero", "one", "x"], ["right"]),
        node("Concat", ["left", "images", "right"], ["wide"], f"{SEAM}widen", axis=3),
        node("Conv", ["wide", "weights", "bias"], ["wide_logits"], pads=[0, 1, 0, 1]),
        node("Slice", ["wide_logits", "one", "last", "x"], ["clean"], f"{SEAM}trim"),
        node("Sub", ["limits", "clean"], ["room"]),
        node("Sqrt", ["room"], ["root"]),
        node("Mul", ["root", "nothing"], ["nan_or_zero"]),
        node("Add", ["clean", "nan_or_zero"], ["out"]),
    ]
    constants = {
        **{"zero": [0], "one": [1], "last": [-1], "far": [1 << 30], "x": [3]},
        "weights": np.repeat(_WEIGHTS, 3, axis=3) * np.float32(gain / 3),
        "bias": _BIAS * np.float32(gain),
        "limits": np.float32([1e30, 1e30, 0.5 if poison else 1e30]).reshape(3, 1, 1),
        "nothing": np.float32(0),
    }
    model = _model(nodes, constants)
    append_labels(model)
    metadata = aerial_pass_metadata(LABELS, trained_px, domain, "[[0, 0], [1, 1], [2, 2]]")
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def write_logits_model(path, mean, std, *, size=None, opset=17, half=False):
    """Another's network: it wants normalised RGB, and gives logits at a quarter of the size."""
    dtype = np.float16 if half else np.float32
    nodes = [
        helper.make_node("AveragePool", ["images"], ["small"], kernel_shape=[4, 4], strides=[4, 4]),
        helper.make_node("Conv", ["small", "weights", "bias"], ["out"]),
    ]
    constants = {
        "weights": (_WEIGHTS * np.reshape(std, (3, 1, 1))).astype(dtype),
        "bias": (_BIAS + _WEIGHTS[..., 0, 0] @ mean).astype(dtype),
    }
    kind = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    onnx.save(_model(nodes, constants, size, opset, kind), path)
    return path


def load_segmenter(path, classes=(), mean=(), std=()):
    return load_network(path, "segmenter", LogitsFormat(classes, mean, std))


class Segmenter:
    """A fitted network on one camera, without the pipeline's checks of the picture."""

    def __init__(self, network, engine, planner):
        self.network, self.engine, self._views = network, engine, network.plan_views(planner)
        self.layout, self._runner = (
            self._views.layout,
            open_runner(network.outputs_of(engine), self._views),
        )

    def segment(self, frame, watch):
        return self.network.decode(self._runner.run(frame, watch), self._views)


def segmenter_for(model, camera, views="auto", size_px=None, backend="cpu", precision="fp16"):
    planner = Planner(camera, views)
    network = model.fitted_to(planner, size_px)
    return Segmenter(network, open_engine(network, backend, precision), planner)


def label_map(segmenter, picture):
    """By way of the wire's bytes."""
    found = segmenter.segment(Frame((picture,)), Stopwatch())
    message = label_map_message(found, segmenter.network.labels)
    message.image_height, message.image_width = picture.shape[:2]
    return LabelMap.from_message(pb.LabelMap.FromString(message.SerializeToString()))
