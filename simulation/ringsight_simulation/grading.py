"""Scores the detections and label maps that a subscriber receives against the ground truth."""

from dataclasses import dataclass, field

import numpy as np

from ringsight.arrays import Image, Ints
from ringsight.geometry.outlines import rasterize
from ringsight.wire.results import Detection, Seen
from ringsight.wire.segmented import NOT_SEEN
from ringsight_simulation.truth import (
    CLASSES,
    DETECTOR_CLASSES,
    GroundTruth,
    TrueObject,
    longer_side_px,
)

SMALL_PX = 16  # objects no larger than this count neither as found nor as missed
_MIN_IOU = 0.5


def matches(seen: Seen, truth: GroundTruth) -> list[tuple[Detection, TrueObject | None]]:
    """Matches each detection, best score first, to the unmatched object of highest mask IoU."""
    free = {obj.id: obj for obj in truth.objects}
    pairs = []
    for detection in seen.detections:
        covered = _ids_under(detection, truth)
        ious = {
            id_: overlap / (len(covered) + free[id_].area_px - overlap)
            for id_, overlap in zip(*np.unique(covered, return_counts=True), strict=True)
            if id_ in free and free[id_].label == detection.label
        }
        best = max(ious, key=ious.__getitem__, default=None)
        pairs.append((detection, free.pop(best) if best and ious[best] >= _MIN_IOU else None))
    return pairs


def _ids_under(detection: Detection, truth: GroundTruth) -> Ints:
    left, top, right, bottom = (max(0, int(edge)) for edge in detection.box_px)
    window = truth.instance_ids[top : bottom + 2, left : right + 2]
    rings = [ring - (left, top) for ring in detection.mask.rings_px]
    return np.asarray(window[rasterize(rings, window.shape[::-1])])


def _angle_deg(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b)), np.dot(a, b))))


@dataclass
class Grades:
    """Accumulates scores over many frames. Only cars and people over `SMALL_PX` count."""

    objects: int = 0
    false_alarms: int = 0
    bearing_errors_deg: list[float] = field(default_factory=list)  # one for each object found
    # Pixels of each class: in the truth, in the prediction, and in both.
    pixels: Ints = field(default_factory=lambda: np.zeros((3, len(CLASSES)), int))

    def add_detections(self, seen: Seen, truth: GroundTruth) -> None:
        self.objects += sum(
            obj.size_px > SMALL_PX for obj in truth.objects if obj.label in DETECTOR_CLASSES
        )
        for detection, obj in matches(seen, truth):
            if obj is None:
                self.false_alarms += longer_side_px(detection.box_px) > SMALL_PX
            elif obj.size_px > SMALL_PX and detection.bearing:
                self.bearing_errors_deg.append(_angle_deg(detection.bearing, obj.bearing))

    def add_labels(self, class_ids: Image, truth: GroundTruth) -> None:
        """Scores a class id for each camera pixel. "Not seen" is wrong where the lens sees."""
        lit = truth.class_ids != NOT_SEEN
        true, found = truth.class_ids[lit], class_ids[lit]
        for counts, ids in zip(self.pixels, (true, found, true[true == found]), strict=True):
            counts += np.bincount(ids, minlength=len(CLASSES))[: len(CLASSES)]

    @property
    def found(self) -> int:
        return len(self.bearing_errors_deg)

    @property
    def ious(self) -> dict[str, float]:
        true, found, both = self.pixels.tolist()
        unions = (np.add(true, found) - both).tolist()
        return {name: both[i] / unions[i] for i, name in enumerate(CLASSES) if unions[i]}

    @property
    def miou_without_wires(self) -> float:
        return float(np.mean([iou for name, iou in self.ious.items() if name != "wire"]))
