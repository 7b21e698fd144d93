"""`ringsight simulate` and `ringsight train detector`, with the files between them."""

import re
import shutil
import signal
import subprocess
import sys
import time

import cv2
import pytest
from numpy.testing import assert_allclose

from ringsight import load_lens
from ringsight.capture.footage import VideoFile
from ringsight.errors import RingsightError
from ringsight.geometry.mounts import Mount
from ringsight_export.checkpoint import load_checkpoint
from ringsight_simulation.rendering import render
from ringsight_simulation.truth_file import TruthFile
from ringsight_simulation.world import make_world
from ringsight_training.dataset.folders import find_masked_images
from ringsight_training.detector.data import DetectorDataset
from tests.support.processes import assert_refused, command, ringsight

LENS = """ringsight_lens: 1
model: ring
size_px: [400, 400]
center_px: [199.5, 199.5]
radii_px: [60, 195]
field_deg: [30, 100]
"""


@pytest.fixture(scope="module")
def lens(tmp_path_factory):
    (path := tmp_path_factory.mktemp("lens") / "small.yaml").write_text(LENS)
    return path


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    done = ringsight("simulate", "training-set", "-o", folder, "--frames", 3)
    assert done.returncode == 0, done.stderr
    return folder


def test_a_clip_and_its_truth_belong_together(lens, tmp_path):
    options = (
        "--lens",
        lens,
        "--seed",
        4,
        "--seconds",
        0.4,
        "--fps",
        10,
        "--roll",
        30,
        "--yaw-rate",
        180,
    )
    assert ringsight("simulate", "clip", "-o", tmp_path, *options).returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "clip.mp4",
        "flight.tlog",
        "lens.yaml",
        "truth.zip",
    ]
    frames, truths = list(VideoFile(tmp_path / "clip.mp4")), TruthFile(tmp_path / "truth.zip")
    assert [frame.captured_ns for frame in frames] == [n * 10**8 for n in range(len(truths))]
    truth = truths[3]
    assert (truth.time_s, truth.pose.yaw_deg) == (0.3, 54)
    shot = render(
        make_world(4), load_lens(tmp_path / "lens.yaml"), Mount(pitch_deg=-90), truth.pose, 0.3
    )
    errors = [cv2.absdiff(frame.to_bgr(), shot.picture).mean() for frame in frames]
    assert errors[3] < 5 < min(errors[:3])
    assert (truth.class_ids != shot.truth.class_ids).mean() < 1e-4  # the pose was rounded
    assert (truth.instance_ids != shot.truth.instance_ids).mean() < 1e-4
    assert_allclose(truth.objects[0].bearing, shot.truth.objects[0].bearing, atol=1e-4)


def test_a_folder_in_use_is_left_alone_and_a_stop_leaves_nothing(lens, tmp_path):
    assert_refused(ringsight("simulate", "clip", "-o", lens.parent), "exists")
    assert_refused(ringsight("simulate", "clip", "-o", tmp_path / "a", "--fps", "nan"), "--fps")
    assert lens.read_text() == LENS
    with subprocess.Popen(
        command("simulate", "clip", "-o", tmp_path / "a", "--seconds", 60)
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("*/truth.zip")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])


def test_a_training_set_suits_both_trainers_and_splits_by_world(images):
    splits = {item.image.stem: item.split for item in find_masked_images(images / "segmenter")}
    assert splits == {"1000": "train", "1001": "train", "1002": "val"}
    found = DetectorDataset(images / "detector")
    assert found.names == ["car", "person"]
    assert {path.stem[:4] for path in found.train} == {"1000", "1001"}
    assert {path.stem[:4] for path in found.val} == {"1002"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("train/labels/1000-1.txt", "\n0 0.5 0.5 0.1 0.1", "line 2 of .*1000-1.txt is a box"),
        ("train/labels/1000-1.txt", "2 0 0 1 0 1 1", "line 1 of .* has class 2"),
        ("train/labels/1000-1.txt", "0 0 0 64 0 64 nan", "outside its image"),
        ("val/labels/1002-0.txt", "car 0 0 1 0 1 1", "not all numbers"),
        ("val/images/1002-0.jpg", "no picture", "1002-0.jpg is cut"),
        ("data.yaml", "train: train\nval: val", "has no names"),
        ("data.yaml", "train: train\nval: gone\nnames: [a, b]\ndownload: x", "no images in .*gone"),
    ],
)
def test_bad_data_is_named(images, tmp_path, name, content, words):
    folder = shutil.copytree(images / "detector", tmp_path / "data")
    (folder / name).write_text(content)
    with pytest.raises(RingsightError, match=words):
        DetectorDataset(folder)


# Fails the run if it looks up a host, or reaches for one.
OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        os.write(2, f"went online: {arguments}".encode())
        os._exit(9)

sys.addaudithook(refuse)
from ringsight.cli.main import main
sys.exit(main())
"""


def training(data, *options):
    quick = "--image-size", 128, "--batch-size", 4, "--device", "cpu"
    return [sys.executable, "-c", OFFLINE, "train", "detector", *map(str, (data, *quick, *options))]


def train(data, *options, **more):
    return subprocess.run(
        training(data, *options), capture_output=True, text=True, timeout=200, **more
    )


def test_a_detector_trains_from_scratch_offline_and_resumes(images, tmp_path):
    options = "-o", "a.pt", "--from-scratch", "--width", 0.07
    first = train(images / "detector", *options, "--epochs", 1, cwd=tmp_path)
    assert first.stdout.startswith("epoch 1/1"), first.stderr
    done = train(images / "detector", *options, "--epochs", 3, "--resume", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "epoch 1/3" not in done.stdout
    assert "a.pt has mask mAP50" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.curves.csv", "a.last.pt", "a.pt"]
    rows = (tmp_path / "a.curves.csv").read_text().splitlines()
    assert [row.split(",")[0] for row in rows] == ["epoch", "1", "2", "3"]
    network = load_checkpoint(tmp_path / "a.pt", tmp_path).model
    assert network.names == {0: "car", 1: "person"}
    assert network.model[0].conv.out_channels == 8


def test_one_epoch_on_a_small_set_does_no_great_harm(images, weights, tmp_path):
    options = "--from", weights, "--epochs", 1, "--image-size", 256
    done = train(images / "detector", "-o", tmp_path / "a.pt", *options)
    before, after = map(float, re.findall(r"(?:starts with|has) mask mAP50 ([\d.]+)", done.stdout))
    assert after > 0.7 * before > 7


def test_the_start_is_scored_with_the_classes_that_were_merged(images, weights, tmp_path, cli):
    options = "--views", "raw", "--focal", 100, "--size", 256, "--variants", 0
    merge = "--keep", "auto", "--merge", "auto=car"
    cli("dataset", "fisheye", images / "detector", "-o", tmp_path / "set", *options, *merge)
    options = "--from", weights, "--epochs", 1, "--image-size", 256
    done = train(tmp_path / "set", "-o", tmp_path / "a.pt", *options)
    assert float(re.search(r"starts with mask mAP50 ([\d.]+)", done.stdout)[1]) > 0
    assert "does not know" not in done.stdout


def test_a_run_that_does_harm_says_so(images, weights, tmp_path):
    options = "--from", weights, "--epochs", 1, "--learning-rate", 0.3, "--set", "warmup_epochs=0"
    more = "--set", "nbs=4", "--image-size", 256
    done = train(images / "detector", "-o", tmp_path / "a.pt", *options, *more)
    assert done.returncode == 0, done.stderr
    # COCO numbers its classes otherwise, so only a match by name can score.
    assert float(re.search(r"starts with mask mAP50 ([\d.]+)", done.stdout)[1]) > 10
    assert "WORSE" in done.stdout
