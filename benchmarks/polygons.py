"""From mask to polygon and back, on coco_val50, by the two fillers that read such polygons."""

from pathlib import Path

import cv2
import numpy as np
from faster_coco_eval import COCO

from benchmarks.data import data_folder
from ringsight_training.dataset.annotations import Patch
from ringsight_training.dataset.polygons import join_polygons, trace_polygons


def round_trip_ious(data: Path) -> dict[str, list[float]]:
    coco = COCO(str(data / "coco_val50/instances_val2017.json"))
    ious = {"COCO's library": [], "YOLO's trainer": []}
    for entry in coco.dataset["annotations"]:
        mask = coco.annToMask(entry) > 0
        if entry["iscrowd"] or not mask.any():
            continue
        parts = trace_polygons(Patch.around(mask))
        backs = (
            coco.annToMask(
                entry | {"segmentation": [part.round(2).ravel().tolist() for part in parts]}
            ),
            cv2.fillPoly(
                np.zeros(mask.shape, np.uint8), [join_polygons(parts).astype(np.int32)], 1
            ),
        )
        for own, back in zip(ious.values(), backs, strict=True):
            own.append((mask & (back > 0)).sum() / (mask | (back > 0)).sum())
    return ious


if __name__ == "__main__":
    for filler, values in round_trip_ious(data_folder()).items():
        print(
            f"{filler}: mean IoU {np.mean(values):.3f}, least {min(values):.3f}, of {len(values)}"
        )
