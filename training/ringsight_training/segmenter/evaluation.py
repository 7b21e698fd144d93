"""Scores a segmenter by the label maps that a subscriber would get."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ringsight.arrays import Floats, Image, Ints
from ringsight.capture.frame import Frame
from ringsight.drawing.segment_overlay import Tinter
from ringsight.errors import ModelError
from ringsight.geometry.lens import pixel_grid
from ringsight.networks.network import DenseMap, InvalidOutput, Network
from ringsight.outputs.messages import label_map_message
from ringsight.runtime.backends import Pictures
from ringsight.runtime.cpu_sampler import unfold_once
from ringsight.runtime.engine import Engine
from ringsight.runtime.runners import open_runner
from ringsight.stopwatch import Stopwatch
from ringsight.views.camera import Camera
from ringsight.views.planner import Planner
from ringsight.wire.segmented import LabelMap
from ringsight_training.errors import DataError
from ringsight_training.segmenter.class_files import read_class_file
from ringsight_training.segmenter.classes import IGNORED, ClassList, Entry
from ringsight_training.segmenter.folders import Pair
from ringsight_training.segmenter.scores import (
    confusion,
    f1_by_class,
    iou_by_class,
    mean_iou,
    near_counts,
    pixel_accuracy,
)
from ringsight_training.segmenter.source import Source
from ringsight_training.segmenter.survey import read_pair

OpenEngine = Callable[[Network, Pictures], Engine]
_SIZES_KEPT_OPEN = 3


@dataclass(frozen=True, order=True)
class Case:
    wrong_share: float
    image: Path
    truth: Image = field(compare=False)
    predicted: Image = field(compare=False)


@dataclass(frozen=True)
class Scores:
    labels: tuple[str, ...]
    counts: Ints
    images: int
    worst: list[Case]  # the worst first
    tolerance_px: float | None
    near: Ints

    def as_json(self) -> dict[str, Any]:
        """In per cent."""

        def by_class(shares: Floats) -> dict[str, float | None]:
            values = (None if np.isnan(share) else round(100 * share, 2) for share in shares)
            return dict(zip(self.labels, values, strict=True))

        f1 = {"tolerance_px": self.tolerance_px, "f1": by_class(f1_by_class(self.near))}
        return {
            "images": self.images,
            "miou": round(100 * mean_iou(self.counts), 2),
            "iou": by_class(iou_by_class(self.counts)),
            **({} if self.tolerance_px is None else f1),
            "pixel_accuracy": round(100 * pixel_accuracy(self.counts), 2),
            "worst": [
                {"image": str(case.image), "wrong": round(100 * case.wrong_share, 2)}
                for case in self.worst
            ],
        }


def classes_for(model: Network, source: Source) -> ClassList:
    """The masks' values, as in the model's training unless a list says otherwise."""
    entries: Sequence[Entry]
    if source.class_file:
        entries = read_class_file(source.class_file)
    else:
        trained = ClassList.from_json(model.labels, model.file.metadata.get("mask_values", ""))
        entries = trained.entries
    listed = ClassList.of(entries, source.ignore)
    if unknown := [name for name in listed.names if name not in model.labels]:
        raise DataError(
            f"{model.name} has no class {unknown[0]!r}; rename it in the class list, or pass "
            "it to --ignore"
        )
    model_ids = {index: model.labels.index(name) for index, name in enumerate(listed.names)}
    ids = {value: model_ids.get(index, IGNORED) for value, index in listed.ids.items()}
    return ClassList(model.labels, ids)


class _Sight:
    """The flight pipeline for one camera, and the way from its label maps back to its pixels."""

    def __init__(
        self, network: Network, planner: Planner, open_engine: OpenEngine, first: Frame
    ) -> None:
        self._network, self._views = network, network.plan_views(planner)
        engine = open_engine(network, lambda: [unfold_once(first, self._views.layout)])
        self._runner = open_runner(network.outputs_of(engine), self._views)
        camera = planner.camera
        self._tinter = Tinter.of_camera(camera)
        self.blind: Any = False if camera.usable is None else ~camera.usable
        if camera.lens is not None:
            pixels = pixel_grid(camera.size_px)
            self.blind = ~camera.sees(pixels, camera.bearings_of(pixels))

    def class_ids(self, frame: Frame) -> Image:
        found = self._network.decode(self._runner.run(frame, Stopwatch()), self._views)
        assert isinstance(found, DenseMap)
        message = label_map_message(found, self._network.labels)
        return self._tinter.class_ids(LabelMap.from_message(message))


class Sights:
    """One for each size of frame."""

    def __init__(self, model: Network, open_engine: OpenEngine, source: Source) -> None:
        self._model, self._open_engine, self._source = model, open_engine, source
        self._sight_of = lru_cache(_SIZES_KEPT_OPEN)(self._new_sight)

    def _new_sight(self, camera: Camera) -> _Sight:
        planner = Planner(camera, self._source.setup.views)
        network = self._model.fitted_to(planner, self._source.size_px)
        return _Sight(network, planner, self._open_engine, self._frame)

    def class_ids(self, frame: Frame, name: Path) -> tuple[Image, Any]:
        """For each of the frame's pixels; and an index of those that the camera cannot use."""
        self._frame = frame
        sight = self._sight_of(self._source.setup.planner_for(frame).camera)
        try:
            return sight.class_ids(frame), sight.blind
        except InvalidOutput:
            raise ModelError(f"{self._model.name} gives NaN for {name}; use fp32") from None


def score(
    model: Network,
    open_engine: OpenEngine,
    source: Source,
    pairs: Iterable[Pair],
    keep: int,
    tolerance_px: float | None = None,
) -> Scores:
    """Each mask counts at its own size. `keep` is how many of the worst cases are wanted."""
    classes, sights = classes_for(model, source), Sights(model, open_engine, source)
    count = len(model.labels)
    total, images, worst = np.zeros((count, count + 1), np.int64), 0, list[Case]()
    near = np.zeros((count, 2, 2), np.int64)
    for pair in pairs:
        image, mask = read_pair(pair)
        truth = classes.labels_of(mask, pair.mask)
        predicted, blind = sights.class_ids(Frame((image,)), pair.image)
        truth[blind] = IGNORED
        counts = confusion(truth, predicted, count)
        total, images = total + counts, images + 1
        if tolerance_px is not None:
            near += near_counts(truth, predicted, count, tolerance_px)
        case = Case(1 - pixel_accuracy(counts), pair.image, truth, predicted)
        worst = heapq.nlargest(keep, [*worst, case])
    if not total.any():
        raise DataError(f"all of {source.folder} is ignored; check the class list")
    return Scores(model.labels, total, images, worst, tolerance_px, near)
