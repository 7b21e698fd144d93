"""Compares two forms of one network on the same pictures."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.errors import ModelError
from ringsight.perception.head import COEFFICIENTS, SCORE, Head
from ringsight.perception.label_head import LabelHead
from ringsight.perception.model import Model
from ringsight.perception.segmenter_model import SegmenterModel
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.engine import Device, Engine, run_once
from ringsight.runtime.ort_engine import OrtEngine

AnyModel = Model | SegmenterModel
Precision = Literal["fp16", "fp32", "bf16"]  # on a GPU, bf16 is fp16; on a CPU, fp16 is fp32
_BEST_ANCHORS = 50


@dataclass(frozen=True)
class Measures:
    def __str__(self) -> str:
        return ", ".join(
            f"{f.name.replace('_', ' ')} {getattr(self, f.name):.2g}" for f in fields(self)
        )


@dataclass(frozen=True)
class Differences(Measures):
    """Scores are compared as logits, so that a picture without objects still tests them."""

    score_logits: float  # the largest, over the best anchors
    boxes: float  # the 90th percentile over those, as a share of the box's size
    coefficients: float  # the 90th percentile, relative
    prototypes: float  # relative


@dataclass(frozen=True)
class LabelDifferences(Measures):
    """Logits too, so that a picture that is all one class still tests the network."""

    logits: float  # relative
    labels: float  # the share of pixels


TOLERANCES: dict[tuple[type[Measures], str], Measures] = {
    (Differences, "fp32"): Differences(0.05, 0.01, 0.02, 0.01),  # GPUs compute FP32 in TF32
    (Differences, "fp16"): Differences(0.3, 0.05, 0.1, 0.03),
    (Differences, "bf16"): Differences(1.5, 0.1, 0.1, 0.05),
    (Differences, "int8"): Differences(
        3.5, 0.25, 0.4, 0.2
    ),  # a rounding that flips sets off others
    (LabelDifferences, "fp32"): LabelDifferences(0.01, 0.005),
    (LabelDifferences, "fp16"): LabelDifferences(0.03, 0.02),
    (LabelDifferences, "bf16"): LabelDifferences(0.05, 0.03),
    (LabelDifferences, "int8"): LabelDifferences(0.1, 0.08),
}


def synthetic_picture(size_px: Size) -> Image:
    """Blobs and edges of many sizes, for when no real picture is at hand."""
    random = np.random.default_rng(0)
    layers = [
        cv2.resize(random.random((side, side, 3), np.float32), size_px, interpolation=smoothing)
        for side, smoothing in [
            (5, cv2.INTER_CUBIC),
            (11, cv2.INTER_NEAREST),
            (60, cv2.INTER_CUBIC),
        ]
    ]
    mixed: Floats = np.average(layers, axis=0, weights=[3, 2, 1])
    return np.clip(mixed * 400 - 72, 0, 255).astype(np.uint8)


def whole_graph(model: AnyModel, size_px: Size, device: Device = "cpu") -> Engine:
    """The file as it is, which every other form is compared with."""
    graph = model.path if isinstance(model, Model) else model.graph().SerializeToString()
    return OrtEngine(graph, size_px, device, model.free_dims, model.shown_as)


def outputs_for(engine: Engine, pictures: Sequence[Image]) -> list[list[Floats]]:
    """`pictures` are BGR, of the engine's input size."""
    tensor = np.empty(engine.input.shape, np.float32)
    outputs = []
    for picture in pictures:
        fill_tensor(tensor, picture)
        outputs.append(run_once(engine, tensor))
    return outputs


def require_agreement(
    model: AnyModel,
    expected: list[list[Floats]],
    result: Engine,
    pictures: Sequence[Image],
    precision: str,
) -> Measures:
    """`expected` is what the source gives for the pictures."""
    found: list[Measures] = []
    for outputs in zip(expected, outputs_for(result, pictures), strict=True):
        for name, arrays in zip(
            ("its source", f"the model on {result.name}"), outputs, strict=True
        ):
            if not all(np.isfinite(array).all() for array in arrays):
                raise ModelError(f"{model.shown_as}: {name} gives NaN; {_remedy(precision)}")
        if isinstance(model, Model):
            found.append(_differences(*(Head.of(model, arrays) for arrays in outputs)))
        else:
            found.append(_label_differences(*(LabelHead.of(model, arrays) for arrays in outputs)))
    kind = type(found[0])
    worst = kind(*np.max([astuple(one) for one in found], axis=0).tolist())
    if not (np.array(astuple(worst)) <= astuple(TOLERANCES[kind, precision])).all():
        raise ModelError(
            f"the model on {result.name} differs from its source ({worst}) and was not kept; "
            f"{_remedy(precision)}"
        )
    return worst


def _remedy(precision: str) -> str:
    return "use precision fp32" if precision == "fp16" else "check the model and the runtime"


def _differences(source: Head, result: Head) -> Differences:
    expected, actual = source.candidates(-1), result.candidates(-1)
    count = _BEST_ANCHORS
    if source.end_to_end:  # embedded NMS pads with zeros, and an object near its threshold may flip
        filled = [int(np.count_nonzero(rows[:, SCORE])) for rows in (expected, actual)]
        count = min(count, max(filled[0] - 2, min(filled), 1))
    best = np.argsort(-expected[:, SCORE], kind="stable")[:count]
    ranked = np.sort(actual[:, SCORE])[::-1][: len(best)]
    boxes, actual_boxes = source.boxes_xyxy(expected[best]), result.boxes_xyxy(actual)
    partners, scores = best, actual[best, SCORE]
    if source.end_to_end:  # rows are sorted by score, so near ties change places
        partners, scores = np.abs(boxes[:, None] - actual_boxes).sum(axis=2).argmin(axis=1), ranked
    sizes = np.abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1) + 1
    coefficients = _relative(expected[best, COEFFICIENTS], actual[partners, COEFFICIENTS], axis=1)
    return Differences(
        float(np.abs(_logits(expected[best, SCORE]) - _logits(scores)).max()),
        float(np.percentile(np.abs(boxes - actual_boxes[partners]).max(axis=1) / sizes, 90)),
        float(np.percentile(coefficients, 90)),
        float(_relative(source.prototypes.ravel(), result.prototypes.ravel(), axis=0)),
    )


def _label_differences(source: LabelHead, result: LabelHead) -> LabelDifferences:
    return LabelDifferences(
        float(_relative(source.logits.ravel(), result.logits.ravel(), axis=0)),
        float(np.mean(source.labels != result.labels)),
    )


def _logits(scores: Floats) -> Floats:
    held = scores.astype(np.float64).clip(1e-5, 1 - 1e-2)  # FP16 outputs resolve no more
    return np.asarray(np.log(held / (1 - held)))


def _relative(expected: Floats, actual: Floats, axis: int) -> Floats:
    scale = np.linalg.norm(expected, axis=axis) + 1e-6
    return np.asarray(np.linalg.norm(actual - expected, axis=axis) / scale)
