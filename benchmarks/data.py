"""The public test data, which is kept outside the project, and the truth about it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

VARIABLE = "RINGSIGHT_DATA"
WEIGHTS = "weights/yolov8n-seg.pt"
HALL_IMAGE = "frames/hall/ytb_000001.jpg"
# The frame has no calibration: its image circle is taken as 180 degrees, equidistant.
HALL_LENS = """\
cam0:
  camera_model: pinhole
  distortion_model: equidistant
  distortion_coeffs: [0, 0, 0, 0]
  intrinsics: [323.08, 323.08, 507.0, 504.5]
  resolution: [1015, 1010]
"""


@dataclass(frozen=True)
class Clip:
    name: str
    size: tuple[int, int]
    lens: str | None = None
    field_deg: tuple[float, float] = (0, 90)  # what the usual script is told to unfold


CLIPS = {
    clip.name: clip
    for clip in [
        Clip("hall_fisheye", (1600, 256), "hall_fisheye.camchain.yaml"),
        Clip("street_ring", (1408, 288), "street_ring.calib_results.txt", (45, 120)),
        Clip("drone_person", (640, 384)),
    ]
}


def data_folder() -> Path:
    if not os.environ.get(VARIABLE):
        raise SystemExit(f"set {VARIABLE} to the folder of test data; see docs/development.md")
    return Path(os.environ[VARIABLE]).resolve()


def people_found(data: Path, detections: list[dict]) -> tuple[int, int]:
    """How many "person" detections pair one to one with a labelled box, and how many there are."""
    labels = json.loads((data / "frames/hall/one.json").read_text())["annotations"]
    x, y, width, height, degrees = np.array([label["bbox"] for label in labels]).T
    centers = [complex(*one["center_px"]) for one in detections if one["label"] == "person"]
    offsets = (np.array(centers)[:, None] - (x + 1j * y)) * np.exp(-1j * np.radians(degrees))
    inside = (np.abs(offsets.real) <= width / 2) & (np.abs(offsets.imag) <= height / 2)
    holders: dict[int, int] = {}

    def claim(detection: int, tried: set[int]) -> bool:
        for box in np.flatnonzero(inside[detection]):
            if box not in tried:
                tried.add(box)
                if box not in holders or claim(holders[box], tried):
                    holders[box] = detection
                    return True
        return False

    return sum(claim(index, set()) for index in range(len(centers))), len(centers)


def white_car_errors(line: dict) -> list[float]:
    return [error for error, _ in white_cars(line)]


def white_cars(line: dict) -> list[tuple[float, dict]]:
    """Each vehicle reported on street_ring's big white car, after its azimuth error in degrees.

    The car is 75 degrees long. Its neighbours' centres are 38 degrees or more from its own, or
    they are far away and tiny.
    """
    truth_deg = -14.4 - 3 * line["frame"]
    errors = []
    for one in line["detections"]:
        azimuth_deg = np.degrees(np.arctan2(one["bearing"][1], one["bearing"][0]))
        error = (azimuth_deg - truth_deg + 180) % 360 - 180
        if one["label"] in ("car", "truck", "bus") and abs(error) < 33:
            errors.append((float(error), one))
    return errors


def ids_of_the_person(data: Path, lines: list[dict]) -> list[int]:
    """For each frame of drone_person, the best tracked "person" centred in the labelled box."""
    boxes = np.loadtxt(data / "clips/drone_person.boxes.txt", delimiter=",")
    found = []
    for line, (x, y, width, height) in zip(lines, boxes, strict=True):
        people = (
            one for one in line["detections"] if one["label"] == "person" and "track_id" in one
        )
        found += [
            one["track_id"]
            for one in people
            if x <= one["center_px"][0] <= x + width and y <= one["center_px"][1] <= y + height
        ][:1]
    return found
