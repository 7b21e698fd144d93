"""Compares what a subscriber gets with the truth."""

from dataclasses import dataclass, field

import numpy as np

from ringsight.arrays import Image, Ints
from ringsight.geometry.outlines import rasterize
from ringsight.wire.results import Detection, Seen
from ringsight.wire.segmented import NOT_SEEN
from ringsight_simulation.classes import CLASSES, MOVERS
from ringsight_simulation.truth import Sighting, Truth, longer_side_px

SMALL_PX = 16  # things no longer than this count neither as found nor as missed
_LEAST_IOU = 0.5


def matches(seen: Seen, truth: Truth) -> list[tuple[Detection, Sighting | None]]:
    """The best score first, each detection takes the free thing that its mask covers best."""
    free = {one.id: one for one in truth.objects}
    pairs = []
    for detection in seen.detections:
        covered = _ids_under(detection, truth)
        ious = {
            one: shared / (len(covered) + free[one].area_px - shared)
            for one, shared in zip(*np.unique(covered, return_counts=True), strict=True)
            if one in free and free[one].label == detection.label
        }
        best = max(ious, key=ious.__getitem__, default=None)
        pairs.append((detection, free.pop(best) if best and ious[best] >= _LEAST_IOU else None))
    return pairs


def _ids_under(detection: Detection, truth: Truth) -> Ints:
    left, top, right, bottom = (max(0, int(edge)) for edge in detection.box_px)
    window = truth.instance_ids[top : bottom + 2, left : right + 2]
    rings = [ring - (left, top) for ring in detection.mask.rings_px]
    return np.asarray(window[rasterize(rings, window.shape[::-1])])


def angle_deg(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b)), np.dot(a, b))))


@dataclass
class Grades:
    """Over many frames. Objects are the cars and people larger than `SMALL_PX`."""

    objects: int = 0
    false_alarms: int = 0
    bearing_errors_deg: list[float] = field(default_factory=list)  # one for each object found
    # By class: the pixels that are it, that are said to be it, and that are both.
    pixels: Ints = field(default_factory=lambda: np.zeros((3, len(CLASSES)), int))

    def add_detections(self, seen: Seen, truth: Truth) -> None:
        self.objects += sum(one.label in MOVERS and one.size_px > SMALL_PX for one in truth.objects)
        for detection, thing in matches(seen, truth):
            if thing is None:
                self.false_alarms += longer_side_px(detection.box_px) > SMALL_PX
            elif thing.size_px > SMALL_PX and detection.bearing:
                self.bearing_errors_deg.append(angle_deg(detection.bearing, thing.bearing))

    def add_labels(self, class_ids: Image, truth: Truth) -> None:
        """For each of the camera's pixels. "Not seen" is wrong where the lens sees."""
        lit = truth.class_ids != NOT_SEEN
        true, said = truth.class_ids[lit], class_ids[lit]
        for counts, ids in zip(self.pixels, (true, said, true[true == said]), strict=True):
            counts += np.bincount(ids, minlength=len(CLASSES))[: len(CLASSES)]

    @property
    def found(self) -> int:
        return len(self.bearing_errors_deg)

    @property
    def ious(self) -> dict[str, float]:
        each = zip(CLASSES, *self.pixels.tolist(), strict=True)
        return {name: both / (true + said - both) for name, true, said, both in each if true + said}

    @property
    def miou_without_wires(self) -> float:
        return float(np.mean([iou for name, iou in self.ious.items() if name != "wire"]))
