"""What a segmenter's file says about itself, or what its user says about another's network."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import onnx

from ringsight.arrays import Size
from ringsight.errors import ConfigError, ModelError
from ringsight.files import sha256_of
from ringsight.perception import label_graph
from ringsight.perception.model_file import (
    FORMAT_KEY,
    FORMAT_VERSION,
    SEGMENTER_TASK,
    Description,
    ModelFile,
    describe,
)
from ringsight.views.label_planner import STRIDE, TrainingDomain
from ringsight.wire.label_map import MAX_CLASSES

_DETECTOR_TASKS = ("segment", "detect", "obb", "pose")  # as Ultralytics calls them
_USUAL_SIZE_PX = (1024, 512)  # for a network of free size that does not say what it was trained on


@dataclass(frozen=True)
class Foreign:
    """A network that takes (RGB from 0 to 1 - mean) / std, and gives class logits."""

    classes: Sequence[str] = ()
    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    @property
    def is_stated(self) -> bool:
        return bool(self.classes or self.mean or self.std)

    def check(self, path: Path) -> None:
        if not (self.classes and self.mean and self.std):
            raise ConfigError(
                f"{path} is no segmenter from ringsight export; if it gives class logits, state "
                "its classes, mean and std"
            )
        if not 2 <= len(set(self.classes)) == len(self.classes) <= MAX_CLASSES:
            raise ConfigError(f"give {path} 2 to {MAX_CLASSES} classes, each with its own name")
        in_range = all(0 <= one <= 1 for one in self.mean) and all(0 < one <= 1 for one in self.std)
        if len(self.mean) != 3 or len(self.std) != 3 or not in_range:
            raise ConfigError(
                "mean and std are three numbers each, for RGB from 0 to 1; divide those for "
                "0 to 255 by 255"
            )


@dataclass(frozen=True, kw_only=True)
class SegmenterModel(ModelFile):
    domain: TrainingDomain = "images"
    wraps: bool = False  # `graph` joins the left and right edges; ONNX files can be told not to
    mask_values: str = ""  # what stood for each class in its training masks, as JSON
    foreign: Foreign | None = None

    @property
    def graph_id(self) -> str:
        stated = self.foreign and (list(self.foreign.mean), list(self.foreign.std))
        return hashlib.sha256(repr((self.sha256, self.wraps, stated)).encode()).hexdigest()[:24]

    def graph(self) -> onnx.ModelProto:
        graph = super().graph()
        if self.foreign is None:
            if not self.wraps:
                label_graph.open_seam(graph)
            return graph
        if label_graph.opset_of(graph) < label_graph.OLDEST_OPSET:
            raise ModelError(f"{self.shown_as} has an old opset; export it with opset 17")
        first = graph.graph.output[0].type.tensor_type
        is_float = first.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        if not is_float or len(first.shape.dim) not in (0, 4):
            raise ModelError(
                f"the first output of {self.shown_as} is no logits; export it as 1 x classes x H x "
                "W floats, or give it as the detector if it is one"
            )
        label_graph.normalize_input(graph, self.foreign.mean, self.foreign.std)
        label_graph.append_labels(graph, prefix="ringsight/")
        return graph

    def metadata(self, size_px: Size) -> dict[str, Any]:
        return segmenter_metadata(self.labels, size_px, self.domain, self.mask_values, self.wraps)


def segmenter_metadata(
    labels: Sequence[str], size_px: Size, domain: TrainingDomain, mask_values: str, wraps: bool
) -> dict[str, Any]:
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "task": SEGMENTER_TASK,
        "names": dict(enumerate(labels)),
        "imgsz": size_px[::-1],
        "trained_on": domain,
        "mask_values": mask_values,
        "wraps": wraps,
    }


def no_segmenter(path: Path) -> ModelError:
    return ModelError(
        f"{path} is a detector, or else no segmenter of Ringsight's; give it as the detector"
    )


def read_segmenter(path: Path, foreign: Foreign | None = None) -> SegmenterModel:
    described, foreign = describe(path), foreign or Foreign()
    task = described.metadata.get("task")
    if task in _DETECTOR_TASKS:
        raise no_segmenter(path)
    common: dict[str, Any] = {
        "path": path,
        "shown_as": str(path),
        "sha256": sha256_of(path),
        "stride": STRIDE,
        "free_dims": described.free_dims,
    }
    if task == SEGMENTER_TASK:
        if foreign.is_stated:
            raise ConfigError(
                "this segmenter carries its classes and normalisation; leave out classes, mean "
                "and std"
            )
        with described.parsing():
            return _own(described, common)
    if path.suffix.lower() == ".engine":
        raise ModelError(f"{path} is no engine from ringsight export; give its ONNX file instead")
    foreign.check(path)
    return SegmenterModel(
        **common,
        labels=tuple(foreign.classes),
        nominal_size=described.fixed_size or _USUAL_SIZE_PX,
        fixed_size=described.fixed_size,
        foreign=foreign,
    )


def _own(described: Description, common: dict[str, Any]) -> SegmenterModel:
    domain = described.metadata["trained_on"]
    if domain not in get_args(TrainingDomain):
        raise ValueError(f"trained on {domain!r}")
    is_engine = not described.free_dims
    return SegmenterModel(
        **common,
        labels=described.labels,
        nominal_size=described.nominal_size,
        fixed_size=described.nominal_size if is_engine else described.fixed_size,
        domain=domain,
        wraps=bool(described.literal("wraps")),
        mask_values=described.metadata["mask_values"],
    )
