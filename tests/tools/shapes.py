"""Data sets of coloured shapes, in each format, and a reader for what is made of them."""

import json

import cv2
import numpy as np
from faster_coco_eval import COCO

from tests.support.color_model import BLUE, RED

SIZE = 400, 300
BOXES = {"red": (60, 50, 70, 50), "blue": (250, 170, 60, 80)}
COLORS = {"red": RED, "blue": BLUE}
NAMES = "a-1", "a-2", "b-1", "b-2", "c-1"


def photo(seed=0):
    picture = np.random.default_rng(seed).integers(90, 130, (*SIZE[::-1], 1), np.uint8).repeat(3, 2)
    for name, (x, y, width, height) in BOXES.items():
        picture[y : y + height, x : x + width] = COLORS[name]
    return picture


def corners(x, y, width, height):
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])


def write_source(folder, form):
    (folder / "images").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        cv2.imwrite(str(folder / f"images/{name}.png"), photo(seed))
    if form == "coco":
        annotations = [
            {
                "image_id": image,
                "category_id": 7 + n,
                "bbox": box,
                "segmentation": [corners(*box).ravel().tolist()],
            }
            for image in range(len(NAMES))
            for n, box in enumerate(BOXES.values())
        ]
        content = {
            "images": [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate(NAMES)],
            "categories": [{"id": 7 + n, "name": name} for n, name in enumerate(BOXES)],
            "annotations": annotations,
        }
        (folder / "all.json").write_text(json.dumps(content, indent=1))
        return folder
    (labels := folder / {"visdrone": "annotations", "masks": "masks"}.get(form, "labels")).mkdir()
    (folder / "classes.txt").write_text("background\n" * (form == "masks") + "red\nblue\n")
    mask, lines = np.zeros(SIZE[::-1], np.uint8), []
    for n, (x, y, width, height) in enumerate(BOXES.values()):
        mask[y : y + height, x : x + width] = n + 1
        points = (
            [[x + width / 2, y + height / 2], [width, height]]
            if form == "boxes"
            else corners(x, y, width, height)
        )
        shares = " ".join(map(str, np.divide(points, SIZE).ravel()))
        lines.append(
            f"{x},{y},{width},{height},1,{[5, 1][n]},0,0" if form == "visdrone" else f"{n} {shares}"
        )
    for name in NAMES:
        if form == "masks":
            cv2.imwrite(str(labels / f"{name}.png"), mask)
        else:
            (labels / f"{name}.txt").write_text("\n".join(lines))
    return folder


def labelled(folder):
    """Each image, with its objects' names, entries and masks, as COCO's own library reads them."""
    for file in sorted(folder.glob("annotations/*.json")):
        coco, split = COCO(str(file)), file.stem.split("_")[1]
        for image in coco.dataset["images"]:
            objects = [
                (
                    coco.cats[one["category_id"]]["name"],
                    one,
                    "segmentation" in one and coco.annToMask(one) > 0,
                )
                for one in coco.imgToAnns[image["id"]]
            ]
            path = folder / "images" / split / image["file_name"]
            yield path, cv2.imread(str(path)), objects


def painted(picture, name):
    blue, _, red = np.moveaxis(picture.astype(int), 2, 0)
    return (red - blue) * (1 if name in ("red", "car") else -1) > 127


def iou(a, b):
    return (a & b).sum() / (a | b).sum()
