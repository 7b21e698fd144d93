"""Writes labelled images for both networks. Each frame is of another world.

The segmenter gets whole frames with masks, and the detector crops of the unfolded views with YOLO
polygons.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ringsight.arrays import Image, Size
from ringsight.capture.frame import Frame
from ringsight.runtime.cpu_sampler import CpuSampler
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.layout import Layout, UnfoldedView
from ringsight.views.table import UNSEEN, build_table
from ringsight_simulation.clips import Progress
from ringsight_simulation.flights import Pose
from ringsight_simulation.rendering import render
from ringsight_simulation.truth import CLASSES, DETECTOR_CLASSES, GroundTruth
from ringsight_simulation.world import SimulatedWorld, make_world
from ringsight_training.dataset.annotations import Patch
from ringsight_training.dataset.polygons import join_polygons, trace_polygons, yolo_line

_HEIGHT_RANGE_M = (3.5, 13.0)
_TILT_SIGMA_DEG, _MAX_TILT_DEG = 6.0, 35.0
_BANKED_SHARE = 0.35
_LEVELLED_SHARE = 0.2
_LEVELLED_TILTS = 6  # each needs a sampling table of its own
_VALIDATION_SHARE = 0.025
_JPEG_QUALITY_RANGE = (45, 96)  # in place of a video encoder's losses
_CROP_PX = 256
_OBJECT_CROPS = 5  # and one more at random, for the empty sky and field
_MIN_AREA_PX = 12


def write_training_set(
    folder: Path, setup: CameraSetup, size_px: Size, seeds: range, progress: Progress = iter
) -> None:
    """Writes one frame for each seed. The last seeds are for validation."""
    assert setup.lens is not None
    names = "".join(f"  {class_id}: {name}\n" for class_id, name in enumerate(DETECTOR_CLASSES))
    _write(folder / "detector/data.yaml", f"train: train/images\nval: val/images\nnames:\n{names}")
    _write(folder / "segmenter/classes.txt", "".join(f"{name}\n" for name in CLASSES))
    validation = seeds[-max(1, round(_VALIDATION_SHARE * len(seeds))) :]
    layout: Layout | None = None
    croppers: dict[Pose | None, _Cropper] = {}
    for seed in progress(seeds):
        world, random, tilt = make_world(seed), np.random.default_rng([seed, 2]), None
        pose, time_s = random_pose_and_time(world)
        if random.random() < _LEVELLED_SHARE:
            tilt = _fixed_tilt(int(random.integers(_LEVELLED_TILTS)))
            pose = replace(pose, pitch_deg=tilt.pitch_deg, roll_deg=tilt.roll_deg)
        rendered = render(world, setup.lens, setup.mount, pose, time_s)
        jpeg = _encode(rendered.picture, ".jpg", int(random.integers(*_JPEG_QUALITY_RANGE)))
        frame = Frame((np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)),))
        layout = layout or setup.planner_for(frame).layout(size_px)
        if tilt not in croppers:
            croppers[tilt] = _Cropper(layout, tilt)

        split = "val" if seed in validation else "train"
        segmenter, detector = folder / "segmenter" / split, folder / "detector" / split
        _write(segmenter / f"images/{seed}.jpg", jpeg)
        _write(segmenter / f"masks/{seed}.png", _encode(rendered.truth.class_ids, ".png"))
        for index, (crop, labels) in enumerate(croppers[tilt].crops(frame, rendered.truth, random)):
            _write(detector / f"images/{seed}-{index}.jpg", _encode(crop, ".jpg"))
            _write(detector / f"labels/{seed}-{index}.txt", labels)


def random_pose_and_time(world: SimulatedWorld) -> tuple[Pose, float]:
    """Draws a pose over the field or track, more often low, and a time, from the world's seed."""
    random, terrain = np.random.default_rng([world.seed, 1]), world.terrain
    radius_m = terrain.track_radius_m * np.sqrt(random.random())
    azimuth = random.uniform(0, 2 * np.pi)
    north_m = radius_m * np.cos(azimuth) + terrain.half_straight_m * random.uniform(-1, 1)
    height_m = np.exp(random.uniform(*np.log(_HEIGHT_RANGE_M)))
    tilt_deg = random.normal(0, _TILT_SIGMA_DEG)
    if random.random() < _BANKED_SHARE:
        tilt_deg = random.uniform(0, _MAX_TILT_DEG)
    direction, yaw = random.uniform(-np.pi, np.pi, 2)
    pitch_deg, roll_deg = tilt_deg * np.sin(direction), tilt_deg * np.cos(direction)
    position = (north_m, radius_m * np.sin(azimuth), -height_m)
    return Pose(position, np.degrees(yaw), pitch_deg, roll_deg), random.uniform(0, 60)


class _Cropper:
    """Crops the unfolded views. With a `tilt` they undo it, as the stabilizer would."""

    def __init__(self, layout: Layout, tilt: Pose | None) -> None:
        if tilt:
            body_from_level = replace(tilt, yaw_deg=0).ned_from_body.T
            views = [
                replace(view, body_from_view=body_from_level @ view.body_from_view)
                for view in layout.views
                if isinstance(view, UnfoldedView)
            ]
            layout = replace(layout, views=tuple(views))
        table = build_table(layout)
        self._sampler = CpuSampler(table)
        self._positions = np.where((table.levels == UNSEEN)[..., None], -1, table.positions)

    def crops(
        self, frame: Frame, truth: GroundTruth, random: Generator
    ) -> Iterator[tuple[Image, str]]:
        """Yields each crop with the text of its label file."""
        views = self._sampler.unfold(frame)
        ids = cv2.remap(truth.instance_ids, self._positions, None, cv2.INTER_NEAREST)
        class_ids = {
            obj.id: DETECTOR_CLASSES.index(obj.label)
            for obj in truth.objects
            if obj.label in DETECTOR_CLASSES
        }
        size = np.minimum(ids.shape, _CROP_PX)
        slack = ids.shape - size
        corners = [random.uniform(0, slack)]
        for id_ in random.permutation(list(class_ids))[:_OBJECT_CROPS]:
            if len(pixels := np.argwhere(ids == id_)):
                corners.append(random.choice(pixels) - size * random.uniform(0.1, 0.9, 2))
        for top, left in np.clip(corners, 0, slack).astype(int):
            window = slice(top, top + size[0]), slice(left, left + size[1])
            present, areas = np.unique(ids[window], return_counts=True)
            lines = [
                yolo_line(class_ids[id_], join_polygons(trace_polygons(patch)) / size[::-1])
                for id_ in present[areas >= _MIN_AREA_PX].tolist()
                if id_ in class_ids and (patch := Patch.around(ids[window] == id_))
            ]
            yield views[window], "".join(lines)


def _fixed_tilt(index: int) -> Pose:
    share = (index + 1) / _LEVELLED_TILTS
    tilt_deg, direction = _MAX_TILT_DEG * np.sqrt(share), 2 * np.pi * share
    return Pose((0, 0, 0), 0, tilt_deg * np.sin(direction), tilt_deg * np.cos(direction))


def _encode(image: Image, suffix: str, quality: int = 95) -> Image:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, image, options)[1]


def _write(path: Path, content: str | Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content.tobytes())
