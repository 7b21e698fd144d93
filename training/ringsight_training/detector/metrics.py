"""A detector's scores, from COCO's library, by class and by distance from the optical axis."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from ringsight_training.dataset.coco import Entry
from ringsight_training.detector.evaluation import MOST_OBJECTS, Notes

_EVERYWHERE = (0, 181)
_DEGREES, _PER_CENT = (0, 30, 60, 90, 181), (0, 25, 50, 75, 101)


def scores_of(notes: Notes, threshold: float) -> dict[str, Any]:
    """In per cent. Precision and recall are of boxes above `threshold`, at an IoU of 0.5."""
    edges, unit = (
        (_DEGREES, "degrees") if notes.lens else (_PER_CENT, "per cent of the way to a corner")
    )
    ranges = [_EVERYWHERE, *pairwise(edges)]
    precisions = {
        name: evaluated(notes, notes.found, kind, ranges).eval["precision"][..., -1]
        for name, kind in [("box", "bbox"), ("mask", "segm")][: 1 + notes.has_masks]
    }
    sure = [one for one in notes.found if one["score"] > threshold]
    matching = evaluated(notes, sure, "bbox", [_EVERYWHERE], iou=0.5)
    pairs = [tuple(map(int, key.split("_"))) for key in matching.eval["matched"]]
    used, hit = {found for found, _ in pairs}, {truth for _, truth in pairs}
    truth = [one for one in notes.truth if not one["iscrowd"]]
    false = [one for one in sure if one["id"] not in used]

    def row(classes: list[int], place: int) -> Entry:
        low, high = ranges[place]
        own, wrong = (
            [one for one in entries if one["category_id"] in classes and low <= one["area"] < high]
            for entries in (truth, false)
        )
        right = sum(one["id"] in hit for one in own)
        scores = {
            "objects": len(own),
            "box_precision": _per_cent(np.array([1] * right + [0] * len(wrong))),
            "box_recall": _per_cent(np.array([1] * right + [0] * (len(own) - right))),
        }
        for name in ("box", "mask"):
            values = (
                precisions[name][:, :, classes, place] if name in precisions else np.empty((1, 0))
            )
            scores |= {f"{name}_map50": _per_cent(values[0]), f"{name}_map50_95": _per_cent(values)}
        return scores

    everything, present = (
        list(range(len(notes.names))),
        sorted({one["category_id"] for one in truth}),
    )
    rings = [
        {"from": low, "to": min(high, edges[-1] - 1)} | row(everything, place)
        for place, (low, high) in enumerate(ranges[1:], 1)
    ]
    return row(everything, 0) | {
        "by_class": {notes.names[class_id]: row([class_id], 0) for class_id in present},
        "distance_unit": unit,
        "by_distance": [ring for ring in rings if ring["objects"]],
    }


def _per_cent(values: Any) -> float | None:
    """The library marks with -1 what has no truth."""
    values = values[values >= 0]
    return round(100 * float(values.mean()), 2) if len(values) else None


def evaluated(
    notes: Notes,
    found: list[Entry],
    kind: str,
    ranges: Sequence[tuple[float, float]],
    iou: float | None = None,
) -> Any:
    categories = [{"id": index, "name": name} for index, name in enumerate(notes.names)]
    sets = [
        COCO(
            {"images": notes.images, "categories": categories, "annotations": entries},
            print_function=_quiet,
        )
        for entries in (notes.truth, found)
    ]
    evaluation: Any = COCOeval_faster(sets[0], sets[1], kind, print_function=_quiet)
    settings = evaluation.params
    settings.areaRng = [[low, high - 1e-9] for low, high in ranges]
    settings.areaRngLbl, settings.maxDets = list(map(str, ranges)), [MOST_OBJECTS]
    if iou:
        settings.iouThrs = np.array([iou])
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def _quiet(*_: object) -> None:
    pass
