"""Mask mAP50 on coco_val50, for Ultralytics and for `ringsight replay`, from the same weights."""

import json
from pathlib import Path

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from faster_coco_eval.core import mask as rle

from benchmarks.running import replay
from ringsight.geometry.outlines import rasterize
from ringsight_export.checkpoint import load_ultralytics


class CocoVal50:
    def __init__(self, data: Path) -> None:
        self._folder = data / "coco_val50/images"
        self._truth = COCO(str(data / "coco_val50/instances_val2017.json"))
        self._images = {image["file_name"]: image for image in self._truth.dataset["images"]}
        self._ids = {one["name"]: one["id"] for one in self._truth.dataset["categories"]}

    def _entry(self, file_name: str, label: str, score: float, mask: np.ndarray) -> dict:
        encoded = rle.encode(np.asfortranarray(mask, np.uint8))
        return {
            "image_id": self._images[file_name]["id"],
            "category_id": self._ids[label],
            "score": score,
            "segmentation": encoded | {"counts": encoded["counts"].decode()},
        }

    def _map50(self, entries: list[dict]) -> float:
        found = self._truth.loadRes(json.loads(json.dumps(entries)))
        evaluation = COCOeval_faster(self._truth, found, "segm", print_function=lambda *_: None)
        evaluation.run()
        return 100 * float(evaluation.stats[1])

    def ultralytics(self, model: Path, threshold: float) -> float:
        yolo = load_ultralytics().YOLO(model, task="segment")
        entries = []
        for path in sorted(self._folder.iterdir()):
            result = yolo.predict(path, conf=threshold, retina_masks=True, device="cpu")[0]
            masks = result.masks.data.numpy() if result.masks else []
            boxes = result.boxes
            for class_id, score, mask in zip(
                boxes.cls.tolist(), boxes.conf.tolist(), masks, strict=True
            ):
                entries.append(self._entry(path.name, result.names[class_id], score, mask))
        return self._map50(entries)

    def ringsight(self, model: Path, threshold: float, *options: object) -> float:
        entries = []
        for line in replay(
            self._folder, "--detector", model, "--score-threshold", threshold, *options
        ):
            image = self._images[line["file"]]
            for one in line["detections"]:
                rings = [np.array(ring) for ring in one["mask"]["rings_px"]]
                mask = rasterize(rings, (image["width"], image["height"]))
                entries.append(self._entry(line["file"], one["label"], one["score"], mask))
        return self._map50(entries)
