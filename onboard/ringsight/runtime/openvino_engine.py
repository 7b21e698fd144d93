"""OpenVINO on an x86 CPU. In FP32 it is no faster than ONNX Runtime, but it has BF16 and INT8."""

import os
import platform
import sys
import threading
from copy import deepcopy
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnx

from ringsight.arrays import Size
from ringsight.errors import ModelError, first_line
from ringsight.runtime.engine import Device
from ringsight.runtime.graph_edits import Nodes, is_quantized, set_nodes

_LOADING = threading.Lock()


def has_openvino() -> bool:
    return platform.machine() == "x86_64" and find_spec("openvino") is not None


@cache
def _load() -> tuple[Any, Any]:
    # Its model converter would be imported too, and that sends analytics.
    blocked = sys.modules.setdefault("openvino.tools.ovc", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            del sys.modules["openvino.tools.ovc"]
    return openvino, openvino.Core()


def _requantized(source: onnx.ModelProto) -> onnx.ModelProto:
    """Rounds what a Concat gives twice, which changes no value. Without that, OpenVINO 2026.5 folds
    the scale into the next layer's whole-numbered weights, and is wrong by tens of per cent."""
    if not is_quantized(source):
        return source
    model = deepcopy(source)
    joined = {node.output[0] for node in model.graph.node if node.op_type == "Concat"}
    add, nodes = Nodes(model.graph, "ringsight/again"), []
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in joined:
            node.input[0] = add("DequantizeLinear", add(node.op_type, *node.input), *node.input[1:])
            nodes += add.made[-2:]
        nodes.append(node)
    set_nodes(model.graph, nodes)
    return model


class OpenVinoEngine:
    device: Device = "cpu"
    capturable = False
    stream = None

    def __init__(
        self, graph: onnx.ModelProto, size_px: Size, label: str, *, bfloat16: bool
    ) -> None:
        """`bfloat16` is for the layers that are not quantised."""
        try:
            with _LOADING:
                openvino, core = _load()
        except (ImportError, OSError) as error:
            raise ModelError(f"OpenVINO does not load ({first_line(error)})") from None
        precision = "BF16" if bfloat16 else "FP32"
        if is_quantized(graph):
            precision = f"INT8 and {precision}"
        self.name = f"OpenVINO {openvino.__version__.split('-')[0]} on the CPU in {precision}"
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
            "ENABLE_CPU_PINNING": False,  # cameras and the other network share the cores
        }
        try:
            model = core.read_model(_requantized(graph).SerializeToString())
            model.reshape([1, 3, size_px[1], size_px[0]])
            self._request = core.compile_model(model, "CPU", settings).create_infer_request()
            self.input = self._request.get_input_tensor().data
            self.input[...] = 0
            self.run()
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot run {label} ({first_line(error)})") from None
        self.outputs = [np.zeros_like(tensor.data) for tensor in self._request.output_tensors]
        for index, output in enumerate(self.outputs):
            self._request.set_output_tensor(index, openvino.Tensor(output, shared_memory=True))

    def run(self) -> None:
        self._request.infer(share_outputs=True)
