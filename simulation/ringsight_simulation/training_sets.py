"""Labelled images for both networks. Each frame is of another world."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ringsight.arrays import Image, Size
from ringsight.capture.frame import Frame
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.layout import Layout
from ringsight_simulation.classes import CLASSES, MOVERS
from ringsight_simulation.crops import Cropper
from ringsight_simulation.flights import Pose
from ringsight_simulation.rendering import render
from ringsight_simulation.snapshots import STEEPEST_DEG, random_moment
from ringsight_simulation.world import make_world

_VALIDATION_SHARE = 0.025
_LEVELLED_SHARE = 0.2
_LEVELLED_TILTS = 6  # each needs a sampling table of its own
_JPEG_QUALITIES = (45, 96)  # in place of a video encoder's losses


def writing_training_set(
    folder: Path, setup: CameraSetup, size_px: Size, seeds: range
) -> Iterator[None]:
    """Yields after each frame. The last seeds are for validation."""
    assert setup.lens is not None
    names = "".join(f"  {class_id}: {name}\n" for class_id, name in enumerate(MOVERS))
    _write(folder / "detector/data.yaml", f"train: train/images\nval: val/images\nnames:\n{names}")
    _write(folder / "segmenter/classes.txt", "".join(f"{name}\n" for name in CLASSES))
    validation = seeds[-max(1, round(_VALIDATION_SHARE * len(seeds))) :]
    layout: Layout | None = None

    @cache
    def cropper_for(tilt: Pose | None) -> Cropper:
        assert layout is not None
        return Cropper(layout, tilt)

    for seed in seeds:
        world, random, tilt = make_world(seed), np.random.default_rng([seed, 2]), None
        pose, time_s = random_moment(world)
        if random.random() < _LEVELLED_SHARE:
            tilt = _fixed_tilt(int(random.integers(_LEVELLED_TILTS)))
            pose = replace(pose, pitch_deg=tilt.pitch_deg, roll_deg=tilt.roll_deg)
        shot = render(world, setup.lens, setup.mount, pose, time_s)
        jpeg = _encoded(shot.picture, ".jpg", int(random.integers(*_JPEG_QUALITIES)))
        shot = replace(shot, picture=np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)))
        layout = layout or setup.planner_for(Frame((shot.picture,))).layout(size_px)

        split = "val" if seed in validation else "train"
        _write(folder / f"segmenter/{split}/images/{seed}.jpg", jpeg)
        _write(
            folder / f"segmenter/{split}/masks/{seed}.png", _encoded(shot.truth.class_ids, ".png")
        )
        for number, (picture, labels) in enumerate(cropper_for(tilt).crops(shot, random)):
            _write(
                folder / f"detector/{split}/images/{seed}-{number}.jpg", _encoded(picture, ".jpg")
            )
            _write(folder / f"detector/{split}/labels/{seed}-{number}.txt", labels)
        yield


def _fixed_tilt(number: int) -> Pose:
    share = (number + 1) / _LEVELLED_TILTS
    tilt_deg, toward = STEEPEST_DEG * np.sqrt(share), 2 * np.pi * share
    return Pose((0, 0, 0), 0, tilt_deg * np.sin(toward), tilt_deg * np.cos(toward))


def _encoded(picture: Image, suffix: str, quality: int = 95) -> Image:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, picture, options)[1]


def _write(path: Path, content: str | Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content.tobytes())
