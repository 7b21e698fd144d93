"""The AirEyeSeg recipe on the test data: teachers, students on COCO, drone images, and wires.

What is finished in FOLDER is not done again.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from faster_coco_eval import COCO

from benchmarks.data import WEIGHTS, data_folder
from benchmarks.running import evaluate, ringsight

TEACHERS = "facebook/sam2.1-hiera-tiny", "facebook/sam-vit-base"
TILE_DEG = {150: 130, 300: 94}  # what 640 pixels span at each focal length


def make(output: Path, *arguments: object) -> Path:
    if not (output / "data.yaml" if output.is_dir() else output).exists():
        started = time.monotonic()
        told = ringsight(*arguments, "-o", output).splitlines()[-1]
        print(f"    {told[:150]} ({time.monotonic() - started:.0f} s)", flush=True)
    return output


def teachers(data: Path, folder: Path) -> None:
    truth = COCO(str(data / "coco_val50/instances_val2017.json"))
    ids = {image["file_name"]: image["id"] for image in truth.dataset["images"]}
    for teacher in TEACHERS:
        everything = "--val-share", 1, "--least-quality", 0, "--teacher", teacher
        out = make(
            folder / Path(teacher).name, "dataset", "label", data / "coco_val50", *everything
        )
        taught, rows = COCO(str(out / "annotations/instances_val.json")), []
        for image in taught.dataset["images"]:
            by_box = {tuple(np.round(one["bbox"])): one for one in taught.imgToAnns[image["id"]]}
            for one in truth.imgToAnns[ids[image["file_name"]]]:
                if not one["iscrowd"]:
                    own = by_box[
                        min(by_box, key=lambda box: np.abs(np.subtract(box, one["bbox"])).sum())
                    ]
                    true = truth.annToMask(one) > 0
                    mask = "segmentation" in own and taught.annToMask(own) > 0
                    rows.append(((true & mask).sum() / (true | mask).sum(), own["score"]))
        ious, scores = np.transpose(rows)
        print(
            f"{teacher}: mean IoU {ious.mean():.3f} on {len(ious)} objects; the "
            f"{np.sum(scores < 0.7)} with a quality under 0.7 have {ious[scores < 0.7].mean():.2f}"
        )


def students(data: Path, folder: Path) -> None:
    weights, coco = data / WEIGHTS, data / "coco128-seg"
    warp = "dataset", "fisheye", "--size", 640
    train = "train", "detector", "--from", weights, "--image-size", 640, "--batch-size", 8
    sets = {
        f: make(folder / f"val{f}", *warp, data / "coco_val50", "--focal", f, "--val-share", 1)
        for f in TILE_DEG
    }
    for focal, angle in TILE_DEG.items():
        (folder / f"tile{focal}.toml").write_text(
            f"[cameras.a]\ntiles = [{{ fov_deg = [{angle}, {angle}] }}]\n"
            '[detector]\ninput_size = "640x640"\n'
        )

    def row(name: str, model: Path, *options: object, tile: bool = False) -> None:
        scores = [
            evaluate(model, warped, *options, *["--config", folder / f"tile{focal}.toml"] * tile)[
                "mask_map50"
            ]
            for focal, warped in sets.items()
        ]
        print(f"| {name} | {scores[0]:.1f} | {scores[1]:.1f} | {np.mean(scores):.1f} |", flush=True)

    print(f"Unwarped: {evaluate(weights, data / 'coco_val50')['mask_map50']:.1f}")
    row("Stock, raw", weights)
    for views in ("auto", "cylinder"):
        row(f"Stock, {views}", weights, "--views", views)
    row("Stock, one tile", weights, tile=True)
    taught = make(folder / "taught", "dataset", "label", coco, "--val-share", 0.1)
    few = "--variants", 0, "--val-share", 0.1
    teacher, true = (
        make(folder / f"{name}-warped", *warp, source, *few)
        for name, source in (("teacher", taught), ("true", coco))
    )
    tiled = make(folder / "tile-warped", *warp, coco, *few, "--config", folder / "tile150.toml")
    lessons = {
        "teacher": [teacher],
        "true": [true],
        "plain": [true, "--no-small-set"],
        "tile": [tiled],
    }
    for epochs in (3, 6):
        for name, lesson in lessons.items():
            student = make(folder / f"{name}{epochs}.pt", *train, *lesson, "--epochs", epochs)
            row(f"Student, {name}, {epochs} epochs", student, tile=name == "tile")


def drones(data: Path, folder: Path) -> None:
    split = "--keep", "car", "--val", "DJI_0013", "--test", "DJI-00760"
    labelled = make(
        folder / "cars", "dataset", "label", data / "aerial_cars", data / "visdrone", *split
    )
    warped = make(folder / "cars-warped", "dataset", "fisheye", labelled)
    quick = "--from", data / WEIGHTS, "--epochs", 12, "--batch-size", 4
    for model in (data / WEIGHTS, make(folder / "cars.pt", "train", "detector", warped, *quick)):
        scores = evaluate(model, warped, "--keep", "car", "--input-size", "1280x1280")
        rings = ", ".join(f"{ring['box_map50']:.1f}" for ring in scores["by_distance"])
        print(
            f"{model.name}, {scores['objects']} cars: box mAP50 {scores['box_map50']:.1f} "
            f"({rings} from the axis out), mask mAP50 {scores['mask_map50']:.1f}"
        )


def wires(data: Path, folder: Path) -> None:
    images = sorted(data.glob("wires/images/*"), key=lambda path: int(path.stem))
    for place, image in enumerate(images):
        split = "train" if place < 0.75 * len(images) else "test"
        for path in (image, data / f"wires/edges/{image.stem}.png"):
            (link := folder / "wires" / split / path.parent.name / path.name).parent.mkdir(
                parents=True, exist_ok=True
            )
            link.unlink(missing_ok=True)
            link.symlink_to(path)
    (folder / "wires/classes.txt").write_text("background\nwire\n")
    warped = make(
        folder / "wires-warped",
        "dataset",
        "fisheye",
        folder / "wires",
        "--focal",
        300,
        "--size",
        768,
        "--variants",
        0,
    )
    model = make(folder / "wires.pt", "train", "segmenter", folder / "wires")
    for name, arguments in {
        "as they are": [folder / "wires"],
        "warped, through views": [
            warped,
            "--lens",
            warped / "lens.yaml",
            "--input-size",
            "1280x704",
        ],
    }.items():
        scores = evaluate(model, *arguments, "--tolerance", 3)
        print(f"Wires {name}: F1 {scores['f1']['wire']:.1f} on {scores['images']} images")


def main() -> None:
    parts = {part.__name__: part for part in (teachers, students, drones, wires)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for name in options.only:
        parts[name](data_folder(), options.folder)


if __name__ == "__main__":
    main()
