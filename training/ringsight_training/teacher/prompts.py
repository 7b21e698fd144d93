"""Where the teacher is told to look: at a data set's boxes, or at a detector's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import torch

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.config import DetectorConfig
from ringsight.pipeline.pipeline import PipelineFactory
from ringsight.views.camera_setup import CameraSetup
from ringsight_training.dataset.names import Merging
from ringsight_training.dataset.things import Annotation, box_around
from ringsight_training.hardware import Hardware
from ringsight_training.teacher.hub import load_pretrained
from ringsight_training.teacher.windows import Crop

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SAME_IOU, _SAME_IF_CUT = 0.5, 0.6
Found = Iterator[tuple[str, float, Floats]]  # label, score, and a (2, 2) box


@dataclass(frozen=True)
class Prompt:
    thing: Annotation
    # The ellipse in its box, which, unlike the box, does not grow as a view turns it.
    ring: Floats


def ellipse_in(box: Floats) -> Floats:
    return np.asarray(box.mean(axis=0) + _CIRCLE * (box[1] - box[0]) / 2)


def given(thing: Annotation) -> Prompt:
    return Prompt(thing, ellipse_in(np.reshape(thing.box, (2, 2))))


class BoxFinder(Protocol):
    labels: Sequence[str]

    def boxes_in(self, picture: Image) -> Found: ...


def open_finder(name: str, min_score: float | None, hardware: Hardware) -> BoxFinder:
    if Path(name).suffix.lower() in (".pt", ".onnx", ".engine"):
        return _Flown(
            DetectorConfig(model=Path(name), track=False, score_threshold=min_score or 0.4)
        )
    return _FromHub(name, min_score or 0.8, hardware)


class _FromHub:
    def __init__(self, name: str, min_score: float, hardware: Hardware) -> None:
        self._network, self._processor = load_pretrained(
            name, "detector", "AutoModelForObjectDetection", hardware
        )
        self._min_score, self._hardware = min_score, hardware
        self.labels: Sequence[str] = [
            n for n in self._network.config.id2label.values() if n != "N/A"
        ]

    @torch.inference_mode()
    def _run(self, picture: Image) -> dict[str, torch.Tensor]:
        rgb = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
        inputs = self._processor(rgb, return_tensors="pt", input_data_format="channels_last")
        # Not in half precision, whose boxes would be off by several pixels.
        found: list[dict[str, torch.Tensor]] = self._processor.post_process_object_detection(
            self._network(**inputs.to(self._hardware.device)), self._min_score, [rgb.shape[:2]]
        )
        return found[0]

    def boxes_in(self, picture: Image) -> Found:
        found = self._run(picture)
        columns = (found[key].tolist() for key in ("labels", "scores", "boxes"))
        for class_id, score, box in zip(*columns, strict=True):
            yield self._network.config.id2label[class_id], score, np.reshape(box, (2, 2))


class _Flown:
    def __init__(self, config: DetectorConfig) -> None:
        blank = Frame((np.zeros((64, 64, 3), np.uint8),))
        self._pipeline = PipelineFactory(config).create(CameraSetup(), blank, sizes_vary=True)
        self.labels: Sequence[str] = self._pipeline.network.labels

    def boxes_in(self, picture: Image) -> Found:
        found = self._pipeline.process(Frame((picture,))).detections
        for class_id, score, box in zip(
            found.class_ids, found.scores, found.boxes_xyxy, strict=True
        ):
            yield self.labels[class_id], float(score), box.reshape(2, 2) + 0.5


def found_in(
    image: Image, windows: Sequence[Crop], finder: BoxFinder, merging: Merging
) -> list[Prompt]:
    """One for each object, though several windows show it. A whole sighting beats a cut one."""
    sightings = []
    for window in windows:
        for name, score, box in finder.boxes_in(window.picture(image)):
            box = box.clip(0, window.size_px)
            is_cut, ring = window.cuts(box), window.pixels_of(ellipse_in(box))
            ring = ring[np.isfinite(ring).all(axis=1)].clip(0, image.shape[1::-1])
            label = merging.target(name)
            if not label or len(ring) <= len(_CIRCLE) / 2 or (is_cut and window.is_tile):
                continue
            if np.ptp(ring, axis=0).min() >= 1:
                sightings.append(
                    (is_cut, -score, Prompt(Annotation(label, box_around(ring)), ring))
                )
    kept: list[Prompt] = []
    for is_cut, _, prompt in sorted(sightings, key=lambda one: one[:2]):
        if not any(_are_one(prompt.thing, other.thing, is_cut) for other in kept):
            kept.append(prompt)
    return kept


def _are_one(new: Annotation, old: Annotation, is_cut: bool) -> bool:
    if new.label != old.label:
        return False
    a, b = np.reshape(new.box, (2, 2)), np.reshape(old.box, (2, 2))
    shared = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    own, other = (a[1] - a[0]).prod(), (b[1] - b[0]).prod()
    return bool(shared > (_SAME_IF_CUT * own if is_cut else _SAME_IOU * (own + other - shared)))
