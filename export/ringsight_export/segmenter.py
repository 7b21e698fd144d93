"""A segmenter's checkpoint as an ONNX graph that takes any size and gives labels."""

import io
import warnings

import onnx
import torch
from onnx import numpy_helper

from ringsight.arrays import Size
from ringsight.perception.label_graph import SEAM, append_labels
from ringsight.perception.segmenter_model import segmenter_metadata
from ringsight.views.label_planner import in_strides
from ringsight_export.checkpoint import OPSET
from ringsight_training.segmenter.checkpoint import Checkpoint
from ringsight_training.segmenter.network import AerialPass


class _Panoramic(torch.nn.Module):
    def __init__(self, network: AerialPass) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network.coarse_logits(images, wraps=True)


def segmenter_to_onnx(checkpoint: Checkpoint, size_px: Size | None) -> onnx.ModelProto:
    """The edges meet, as a panorama's do. For other views, flight takes the seam's nodes out."""
    # What widens the smallest input also widens every larger one.
    width, height = size_px or in_strides((1, 1))
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Panoramic(checkpoint.network).eval(),
            (torch.zeros(1, 3, height, width),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["coarse"],
            opset_version=OPSET,
            dynamic_axes=None if size_px else {"images": {2: "height", 3: "width"}},
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    _name_the_seam(model.graph)
    append_labels(model)
    classes = checkpoint.classes
    metadata = segmenter_metadata(
        classes.names, checkpoint.size_px, checkpoint.domain, classes.to_json(), wraps=True
    )
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def _name_the_seam(graph: onnx.GraphProto) -> None:
    """Only `widened` joins along the width, and only `trimmed` cuts columns off the left."""
    constants = {
        node.output[0]: numpy_helper.to_array(node.attribute[0].t)
        for node in graph.node
        if node.op_type == "Constant"
    }
    for node in graph.node:
        widens = node.op_type == "Concat" and node.attribute[0].i == 3
        trims = node.op_type == "Slice" and constants[node.input[1]].item() > 0
        if widens or trims:
            node.name = SEAM + node.name.lstrip("/")
