"""The bundled models through the flight pipeline, on worlds that training never saw.

python -m benchmarks.bundled_accuracy [--frames N]
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from faster_coco_eval.core import mask as rle

from ringsight import bundled
from ringsight.capture.footage import VideoFile
from ringsight.capture.frame import Frame
from ringsight.config import build_setup, load_config
from ringsight.drawing.segment_overlay import Tinter
from ringsight.outputs.messages import to_message
from ringsight.pipeline.pipeline import load_factories
from ringsight.wire.formatting import result_from_message
from ringsight_simulation.grading import SMALL_PX, Grades
from ringsight_simulation.rendering import render
from ringsight_simulation.training_sets import random_pose_and_time
from ringsight_simulation.truth import DETECTOR_CLASSES, GroundTruth, longer_side_px
from ringsight_simulation.truth_file import TruthFile
from ringsight_simulation.world import make_world
from ringsight_training.detector.evaluation import CocoResults, run_coco_eval

FIRST_SEED = 100  # training has those from 1000 on, and the clip one under 100
CONFIG = load_config(bundled.CONFIG)


@dataclass(frozen=True)
class Accuracy:
    ap50: dict[str, float]
    grades: Grades

    @property
    def map50(self) -> float:
        return float(np.mean(list(self.ap50.values())))


def unseen_worlds(count: int, **attitude_deg: float) -> Iterator[tuple[Frame, GroundTruth]]:
    """One frame of each, from a random place, height and bank."""
    setup = build_setup(CONFIG.cameras[bundled.CAMERA])
    for world in map(make_world, range(FIRST_SEED, FIRST_SEED + count)):
        pose, time_s = random_pose_and_time(world)
        shot = render(world, setup.lens, setup.mount, replace(pose, **attitude_deg), time_s)
        yield Frame((shot.picture,)), shot.truth


def measure(frames: Iterable[tuple[Frame, GroundTruth]]) -> Accuracy:
    setup, pipelines = build_setup(CONFIG.cameras[bundled.CAMERA]), []
    grades, true, found = Grades(), [], []
    for number, (frame, truth) in enumerate(frames):
        if not pipelines:
            pipelines = [factory.create(setup, frame) for factory in load_factories(CONFIG)]
            tinter = Tinter.of_camera(pipelines[0].views.layout.camera)
        seen, labels = (
            result_from_message(to_message(one.process(frame, number))) for one in pipelines
        )
        grades.add_detections(seen, truth)
        grades.add_labels(tinter.class_ids(labels), truth)
        true += [
            _entry(number, one, truth.mask_of(one))
            for one in truth.objects
            if one.label in DETECTOR_CLASSES
        ]
        found += [
            _entry(number, one, one.mask.to_image()) | {"score": one.score}
            for one in seen.detections
        ]
    return Accuracy(_ap50(true, found, number + 1, frame.size_px), grades)


def _entry(image_id: int, one, mask: np.ndarray) -> dict:
    encoded = rle.encode(np.asfortranarray(mask).view(np.uint8))
    return {
        "image_id": image_id,
        "category_id": DETECTOR_CLASSES.index(one.label),
        "segmentation": encoded | {"counts": encoded["counts"].decode()},
        "area": longer_side_px(one.box_px),  # COCO uses it only to leave out a range of sizes
        "iscrowd": 0,
    }


def _ap50(true: list[dict], found: list[dict], images: int, size_px) -> dict[str, float]:
    sizes = [{"id": n, "width": size_px[0], "height": size_px[1]} for n in range(images)]
    true, found = ([one | {"id": n} for n, one in enumerate(own, 1)] for own in (true, found))
    notes = CocoResults(list(DETECTOR_CLASSES), None, sizes, true)
    evaluation = run_coco_eval(notes, found, "segm", [(SMALL_PX + 1e-6, 1e10)], iou=0.5)
    return dict(
        zip(
            DETECTOR_CLASSES,
            evaluation.eval["precision"][0, :, :, 0, 0].mean(axis=0).tolist(),
            strict=True,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200, choices=range(1, 901), metavar="N")
    count = parser.parse_args().frames
    cases = {
        f"{count} unseen worlds": unseen_worlds(count),
        "The same, rolled 30 degrees": unseen_worlds(count, roll_deg=30, pitch_deg=0),
        "The bundled clip": zip(VideoFile(bundled.CLIP), TruthFile(bundled.TRUTH), strict=True),
    }
    for name, frames in cases.items():
        accuracy = measure(frames)
        grades = accuracy.grades
        median, high = np.percentile(grades.bearing_errors_deg, [50, 95])
        print(
            f"{name}: {grades.found} of {grades.objects} found, {grades.false_alarms} false",
            f"mask mAP50 {accuracy.map50:.3f} ({_listed(accuracy.ap50)})",
            f"mIoU without wires {grades.miou_without_wires:.3f} ({_listed(grades.ious)})",
            f"bearing error: median {median:.3f}, 95th percentile {high:.3f} degrees",
            sep="\n  ",
            flush=True,
        )


def _listed(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {score:.3f}" for name, score in scores.items())


if __name__ == "__main__":
    main()
