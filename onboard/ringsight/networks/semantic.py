"""Semantic segmenters: Ringsight's own Aerial-PASS, Ultralytics', and any that gives logits."""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import onnx
from onnx import TensorProto, helper

from ringsight.arrays import Floats, Size
from ringsight.errors import ConfigError, ModelError
from ringsight.networks.network import DenseMap, InvalidOutput, Network, Role
from ringsight.runtime.engine import Array, Engine
from ringsight.runtime.graph_edits import Nodes, drop_unused, set_nodes, true_inputs
from ringsight.runtime.model import (
    FORMAT_KEY,
    FORMAT_VERSION,
    SEGMENTER_TASK,
    Differences,
    ModelFile,
)
from ringsight.runtime.parity import relative_error
from ringsight.runtime.runners import Outputs
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner, TrainingDomain
from ringsight.views.views import SegmenterViews
from ringsight.wire.segmented import MAX_CLASSES

SEAM = "seam/"  # starts the name of each node that joins a panorama's edges
_MIN_OPSET = 11
_LABEL_OPERATORS = ("Cast", "ArgMax", "Greater", "Squeeze", "Resize")  # from logits to labels
_USUAL_SIZE_PX = (1024, 512)  # for a network of free size that does not say what it was trained on

_log = logging.getLogger(__name__)


class _LabelTensors(NamedTuple):
    labels: Array  # (1, height, width) class ids
    logit_sum: Array  # an argmax turns NaN into a class, but the sum is finite only if all are
    logits: Array  # (1, classes, height, width), coarse; in flight they stay on the GPU


@dataclass(frozen=True, kw_only=True)
class Segmenter(Network):
    """A network whose graph ends in `append_labels`."""

    role: ClassVar[Role] = "segmenter"
    domain: TrainingDomain = "images"

    def graph_source(self) -> bytes:
        return bytes(self.graph().SerializeToString())

    def fitted_to(
        self, planner: Planner, size_px: Size | None = None, *, sizes_vary: bool = False
    ) -> "Segmenter":
        if self.domain == "views" and planner.camera.lens is None:
            _log.warning("%s was trained on unfolded views, and there is no lens", self.name)
        wraps = self.wraps and (self.file.is_engine or planner.is_full_turn(self.domain))
        return replace(super().fitted_to(planner, size_px, sizes_vary=sizes_vary), wraps=wraps)

    def natural_size(self, planner: Planner) -> Size:
        return planner.segmenter_size(self.file.nominal_size, self.domain)

    def layout(self, planner: Planner) -> Layout:
        return planner.segmenter_layout(self.size_px, self.domain, self.wraps)

    def plan_views(self, planner: Planner) -> SegmenterViews:
        # Its views do not grow as a detector's do, and only a full turn keeps most of the field.
        stabilized = planner.is_stabilized and planner.is_full_turn(self.domain)
        return SegmenterViews(self.layout(planner), stabilized=stabilized)

    def outputs_of(self, engine: Engine) -> Outputs:
        tensors = self._tensors(engine.outputs)
        return Outputs(engine, [tensors.labels, tensors.logit_sum])

    def decode(self, outputs: Outputs, views: SegmenterViews) -> DenseMap:
        (labels,), logit_sum = outputs.tensors
        if not math.isfinite(logit_sum.item()) or labels.max() >= len(self.labels):
            raise InvalidOutput
        if views.stabilizer:
            labels = labels | views.stabilizer.unseen()
        cells = views.grid.resample(labels)
        areas = views.grid.areas_by_class(cells)[: len(self.labels)]
        shares = areas / max(areas.sum(), np.finfo(float).tiny)
        return DenseMap(cells, views.grid.directions, shares)

    def compare(self, expected: Sequence[Floats], actual: Sequence[Floats]) -> Differences:
        """Compares the logits too, so that a picture of one class still tests the network."""
        source, result = self._tensors(expected), self._tensors(actual)
        return {
            "logits": float(relative_error(source.logits, result.logits)),
            "labels": float(np.mean(source.labels != result.labels)),
        }

    def _tensors(self, outputs: Sequence[Array]) -> _LabelTensors:
        """Tells the outputs apart by shape, as TensorRT may change their order."""
        if sorted(output.ndim for output in outputs) != [3, 4, 4]:
            raise ModelError(f"{self.name} gives no label map; export it again")
        tensors = _LabelTensors(*sorted(outputs, key=lambda output: (output.ndim, output.shape[1])))
        if tensors.logits.shape[1] != len(self.labels):
            raise ModelError(
                f"{self.name} has {len(self.labels)} class names but gives logits of "
                f"{tuple(tensors.logits.shape)}; name a class for each channel of 1xCxHxW"
            )
        return tensors


@dataclass(frozen=True, kw_only=True)
class AerialPassNetwork(Segmenter):
    """From `ringsight train segmenter`. Its graph joins a panorama's edges, unless told not to."""

    @classmethod
    def accepts(cls, file: ModelFile) -> bool:
        return file.metadata.get("task") == SEGMENTER_TASK

    @classmethod
    def from_file(cls, file: ModelFile) -> "AerialPassNetwork":
        domain = file.metadata.get("trained_on")
        if domain not in get_args(TrainingDomain):
            raise ModelError(f"{file.name} has broken metadata (trained on {domain}); export anew")
        wraps = bool(file.metadata.get("wraps"))
        return replace(super().from_file(file), domain=file.metadata["trained_on"], wraps=wraps)

    @property
    def graph_id(self) -> str:
        return f"{super().graph_id}-{'joined' if self.wraps else 'open'}"

    def graph(self) -> onnx.ModelProto:
        graph = super().graph()
        if not self.wraps:
            _open_seam(graph.graph)
        return graph

    def engine_metadata(self) -> dict[str, Any]:
        return super().engine_metadata() | {"wraps": self.wraps}


def aerial_pass_metadata(
    labels: Sequence[str], size_px: Size, domain: TrainingDomain, mask_values: str
) -> dict[str, Any]:
    """`mask_values` tells, as JSON, what stood for each class in the training masks."""
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "task": SEGMENTER_TASK,
        "names": dict(enumerate(labels)),
        "imgsz": size_px[::-1],
        "trained_on": domain,
        "mask_values": mask_values,
        "wraps": True,
    }


@dataclass(frozen=True, kw_only=True)
class UltralyticsSegmenter(Segmenter):
    """Its export ends in an argmax, which would hide NaN, so that end is replaced with ours."""

    @classmethod
    def accepts(cls, file: ModelFile) -> bool:
        return file.metadata.get("task") == "semantic"

    @classmethod
    def from_file(cls, file: ModelFile) -> "UltralyticsSegmenter":
        if file.is_engine and FORMAT_KEY not in file.metadata:
            raise _foreign_engine(file)
        if not 1 <= len(file.labels) <= MAX_CLASSES:
            raise ModelError(f"{file.name} must name 1 to {MAX_CLASSES} classes; export it again")
        labels = ("background", *file.labels) if len(file.labels) == 1 else file.labels
        return replace(super().from_file(file), labels=labels)

    def graph(self) -> onnx.ModelProto:
        model = super().graph()
        graph = model.graph
        producers = {name: node for node in graph.node for name in node.output}
        logits = graph.output[0].name
        while logits in producers and producers[logits].op_type in _LABEL_OPERATORS:
            graph.node.remove(producers[logits])
            logits = producers[logits].input[0]
        if len(self.file.labels) == 1:  # the class is wherever its one logit is over 0
            add = Nodes(graph, "ringsight/background")
            logits = add("Concat", add("Neg", logits), logits, axis=1)
            graph.node.extend(add.made)
        graph.output[0].name = logits
        append_labels(model, prefix="ringsight/")
        return model


def _foreign_engine(file: ModelFile) -> ModelError:
    return ModelError(f"{file.name} is no engine from ringsight export; give its ONNX file")


class LogitsFormat(NamedTuple):
    """What a user states of a network that takes (RGB from 0 to 1 - mean) / std."""

    classes: Sequence[str] = ()
    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    @property
    def is_stated(self) -> bool:
        return any(self)


@dataclass(frozen=True, kw_only=True)
class LogitsNetwork(Segmenter):
    """Any ONNX network whose first output is class logits, as its user describes it."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def accepts(cls, file: ModelFile) -> bool:
        return False

    @classmethod
    def described_by(cls, file: ModelFile, stated: LogitsFormat) -> "LogitsNetwork":
        classes, mean, std = tuple(stated.classes), tuple(stated.mean), tuple(stated.std)
        if file.is_engine:
            raise _foreign_engine(file)
        if not all(stated):
            raise ConfigError(
                f"{file.name} is no segmenter from ringsight export; if it gives class logits, "
                "state its classes, mean and std"
            )
        if not 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES:
            raise ConfigError(
                f"give {file.name} 2 to {MAX_CLASSES} classes, each with its own name"
            )
        in_range = all(0 <= one <= 1 for one in mean) and all(0 < one <= 1 for one in std)
        if len(mean) != 3 or len(std) != 3 or not in_range:
            raise ConfigError(
                "mean and std are three numbers each, for RGB from 0 to 1; divide those for "
                "0 to 255 by 255"
            )
        size_px = file.fixed_size or _USUAL_SIZE_PX
        file = replace(file, nominal_size=size_px)
        return cls(file=file, size_px=size_px, labels=classes, mean=mean, std=std)

    @property
    def graph_id(self) -> str:
        facts = self.file.sha256, self.mean, self.std
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]

    def graph(self) -> onnx.ModelProto:
        graph = super().graph()
        if _opset_of(graph) < _MIN_OPSET:
            raise ModelError(f"{self.name} has an old opset; export it with opset 17")
        first = graph.graph.output[0].type.tensor_type
        is_float = first.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
        if not is_float or len(first.shape.dim) not in (0, 4):
            raise ModelError(
                f"the first output of {self.name} is no logits; export it as 1 x classes x H x "
                "W floats, or give it as the detector if it is one"
            )
        _normalize_input(graph, self.mean, self.std)
        append_labels(graph, prefix="ringsight/")
        return graph


def _opset_of(model: onnx.ModelProto) -> int:
    return max(
        (one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), default=0
    )


def _normalize_input(model: onnx.ModelProto, mean: Sequence[float], std: Sequence[float]) -> None:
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
    """Extends a graph whose first output is logits, so that it gives labels of the input's size.

    `prefix` keeps the new outputs' names apart from those in a foreign graph.
    """
    graph = model.graph
    labels, logit_sum, logits = (prefix + name for name in _LabelTensors._fields)
    add = Nodes(graph, "ringsight/output")
    add("Cast", graph.output[0].name, out=logits, to=TensorProto.FLOAT)
    add("ReduceSum", logits, out=logit_sum)
    leading = add("Slice", add("Shape", logits), [0], [2])
    sides = add("Slice", add("Shape", true_inputs(graph)[0].name), [2], [4])
    unused = "" if _opset_of(model) >= 13 else np.empty(0, np.float32)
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


def _open_seam(graph: onnx.GraphProto) -> None:
    """Takes out the nodes that make the left and right edges neighbours."""
    replacements: dict[str, str] = {}
    kept = []
    for node in graph.node:
        node.input[:] = [replacements.get(name, name) for name in node.input]
        if node.name.startswith(SEAM):  # a Concat of left, middle and right, or the Slice back
            replacements[node.output[0]] = node.input[1 if node.op_type == "Concat" else 0]
        else:
            kept.append(node)
    set_nodes(graph, kept)
    drop_unused(graph)
    del graph.value_info[:]  # the widths have changed
