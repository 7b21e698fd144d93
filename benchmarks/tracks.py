"""Scores tracks against the simulator's truth, and runs Ultralytics' ByteTrack beside them."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
from scipy.optimize import linear_sum_assignment

from ringsight.geometry.rotations import levelling_rotation, matrix_from_quaternion
from ringsight_simulation.truth import DETECTOR_CLASSES, GroundTruth, TrueObject

LEAST_SIZE_PX = 16
_PX_PER_RAD = 1792 / (2 * np.pi)


def paired(line: dict, truth: GroundTruth) -> list[tuple[dict | None, TrueObject | None]]:
    """Detections and true objects, one to one: of one class, and the centre inside the object.

    Objects of 16 px or less, and their detections, are left out.
    """
    found, things = (
        line["detections"],
        [one for one in truth.objects if one.label in DETECTOR_CLASSES],
    )
    costs = np.full((len(found), len(things)), 1e3)
    for (row, column), _ in np.ndenumerate(costs):
        one, thing = found[row], things[column]
        angle = np.linalg.norm(np.subtract(one["bearing"], thing.bearing))
        if one["label"] == thing.label and angle < max(np.sqrt(thing.solid_angle_sr), 0.01):
            costs[row, column] = angle
    pairs = {r: c for r, c in zip(*linear_sum_assignment(costs), strict=True) if costs[r, c] < 1e3}
    rows = [(one, things[pairs[row]] if row in pairs else None) for row, one in enumerate(found)]
    rows += [(None, thing) for column, thing in enumerate(things) if column not in pairs.values()]

    def is_large(one: dict | None, thing: TrueObject | None) -> bool:
        size_px = thing.size_px if thing else np.ptp(np.reshape(one["box_px"], (2, 2)), 0).max()
        return size_px > LEAST_SIZE_PX

    return [row for row in rows if is_large(*row)]


def idf1(pairs: list[tuple[dict | None, TrueObject | None]], key: str) -> float:
    """Each true object may keep one id for the whole clip."""
    named = [(one.get(key) if one else None, thing.id if thing else None) for one, thing in pairs]
    together = Counter(pair for pair in named if None not in pair)
    ours, theirs = (sorted({pair[side] for pair in together}) for side in (0, 1))
    counts = np.array([[together[a, b] for b in theirs] for a in ours]).reshape(len(ours), -1)
    right = counts[linear_sum_assignment(counts, maximize=True)].sum() if together else 0
    return float(2 * right / sum(one is not None for pair in named for one in pair))


class _Boxes(SimpleNamespace):
    def __len__(self) -> int:
        return len(self.conf)

    def __getitem__(self, rows) -> "_Boxes":
        return _Boxes(**{name: values[rows] for name, values in vars(self).items()})


def _box_in_panorama(one: dict, level_from_body: np.ndarray) -> list[float]:
    """Middle and size, in the levelled panorama that the network saw."""
    rays = np.concatenate(one["mask"]["ring_bearings"]) @ level_from_body.T
    flat = rays[:, 0] + 1j * rays[:, 1]
    middle = np.angle(flat.sum())
    points = np.array(
        [middle + np.angle(flat / np.exp(1j * middle)), np.arcsin(rays[:, 2].clip(-1, 1))]
    )
    low, high = points.min(axis=1) + np.pi, points.max(axis=1) + np.pi
    return [*(low + high) / 2 * _PX_PER_RAD, *(high - low) * _PX_PER_RAD]


def add_byte_ids(lines: list[dict]) -> None:
    """Gives detections a `byte_id`, with ByteTrack's own default settings."""
    from ringsight_export.checkpoint import load_ultralytics

    load_ultralytics()
    from ultralytics.trackers import BYTETracker
    from ultralytics.utils import ROOT, YAML

    tracker = BYTETracker(SimpleNamespace(**YAML.load(ROOT / "cfg/trackers/bytetrack.yaml")))
    for line in lines:
        found = line["detections"]
        level_from_body = levelling_rotation(
            matrix_from_quaternion(np.array(line["pose"]["attitude"])), np.pi
        )
        boxes = _Boxes(
            xywh=np.reshape([_box_in_panorama(one, level_from_body) for one in found], (-1, 4)),
            conf=np.array([one["score"] for one in found]),
            cls=np.array([one["class_id"] for one in found]),
        )
        for track in tracker.update(boxes):
            found[int(track[-1])]["byte_id"] = int(track[4])
