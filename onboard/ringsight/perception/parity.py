"""Compares two forms of one network on the same pictures."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.compute.cpu_sampler import fill_tensor
from ringsight.compute.engine import Engine, run_once
from ringsight.errors import ModelError
from ringsight.perception.head import COEFFICIENTS, SCORE, Head
from ringsight.perception.model import Model

_BEST_ANCHORS = 50


@dataclass(frozen=True, slots=True)
class Differences:
    """Scores are compared as logits, so that a picture without objects still tests them."""

    score_logits: float  # the largest, over the best anchors
    boxes: float  # the 90th percentile over those, as a share of the box's size
    coefficients: float  # the 90th percentile, relative
    prototypes: float  # relative

    def __str__(self) -> str:
        return ", ".join(
            f"{f.name.replace('_', ' ')} {getattr(self, f.name):.2g}" for f in fields(self)
        )


TOLERANCES = {
    "fp32": Differences(0.05, 0.01, 0.02, 0.01),  # GPUs compute FP32 convolutions in TF32
    "fp16": Differences(0.3, 0.05, 0.1, 0.03),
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


def outputs_for(engine: Engine, pictures: Sequence[Image]) -> list[list[Floats]]:
    """`pictures` are BGR, of the engine's input size."""
    tensor = np.empty(engine.input.shape, np.float32)
    outputs = []
    for picture in pictures:
        fill_tensor(tensor, picture)
        outputs.append(run_once(engine, tensor))
    return outputs


def require_agreement(
    model: Model,
    expected: list[list[Floats]],
    result: Engine,
    pictures: Sequence[Image],
    precision: str,
) -> Differences:
    """`expected` is what the source gives for the pictures."""
    found = []
    for outputs in zip(expected, outputs_for(result, pictures), strict=True):
        for name, arrays in zip(
            ("its source", f"the model on {result.name}"), outputs, strict=True
        ):
            if not all(np.isfinite(array).all() for array in arrays):
                raise ModelError(f"{model.shown_as}: {name} gives NaN; {_remedy(precision)}")
        found.append(astuple(_differences(*(Head.of(model, arrays) for arrays in outputs))))
    worst = Differences(*np.max(found, axis=0).tolist())
    if not (np.array(astuple(worst)) <= astuple(TOLERANCES[precision])).all():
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


def _logits(scores: Floats) -> Floats:
    held = scores.astype(np.float64).clip(1e-5, 1 - 1e-2)  # FP16 outputs resolve no more
    return np.asarray(np.log(held / (1 - held)))


def _relative(expected: Floats, actual: Floats, axis: int) -> Floats:
    scale = np.linalg.norm(expected, axis=axis) + 1e-6
    return np.asarray(np.linalg.norm(actual - expected, axis=axis) / scale)
