"""`ringsight train detector` on a set of boxes, and from checkpoints without masks."""

import json
import re
import shutil

import numpy as np
import pytest
import torch

from ringsight_export.checkpoint import load_checkpoint
from tests.support.processes import assert_refused, ringsight


@pytest.fixture(scope="module")
def polygons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    assert ringsight("simulate", "training-set", "-o", folder, "--frames", 3).returncode == 0
    return folder / "detector"


@pytest.fixture(scope="module")
def boxes(polygons, tmp_path_factory):
    folder = shutil.copytree(polygons, tmp_path_factory.mktemp("boxes") / "set")
    for path in folder.glob("*/labels/*.txt"):
        lines = []
        for class_id, *numbers in map(str.split, path.read_text().splitlines()):
            points = np.array(numbers, float).reshape(-1, 2)
            low, high = points.min(axis=0), points.max(axis=0)
            lines.append(" ".join(map(str, [class_id, *(low + high) / 2, *(high - low)])))
        path.write_text("\n".join(lines))
    return folder


def train(data, output, *options):
    quick = "--image-size", 256, "--batch-size", 4, "--device", "cpu", "--epochs", 1
    return ringsight("train", "detector", data, "-o", output, *quick, *options)


def box_scores(done):
    assert done.returncode == 0, done.stderr
    assert "mask mAP" not in done.stdout
    return [float(n) for n in re.findall(r"(?:starts with|has) box mAP50 ([\d.]+)", done.stdout)]


@pytest.fixture(scope="module")
def fine_tuned(boxes, weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "boxes.pt"
    return path, train(boxes, path, "--from", weights)


def test_a_box_detector_trains_from_scratch_and_resumes(boxes, polygons, tmp_path):
    path, options = tmp_path / "a.pt", ("--from-scratch", "--width", 0.07, "--image-size", 64)
    assert len(box_scores(train(boxes, path, *options))) == 1
    options += "--epochs", 2, "--resume"
    assert_refused(train(polygons, path, *options), "task detect, not segment")
    assert re.match(r"epoch 2/2: loss .*, val box mAP50", train(boxes, path, *options).stdout)
    checkpoint = load_checkpoint(path, tmp_path)
    assert (checkpoint.task, checkpoint.names) == ("detect", {0: "car", 1: "person"})


def test_a_segmentation_checkpoint_gives_a_box_model(fine_tuned, tmp_path):
    path, done = fine_tuned
    before, after = box_scores(done)
    assert after > 0.7 * before > 7
    assert load_checkpoint(path, tmp_path).task == "detect"


@torch.no_grad()
def test_dropping_the_mask_branch_keeps_boxes_and_scores(weights, tmp_path):
    network = load_checkpoint(weights, tmp_path).model.eval()
    from ringsight_training.detector.trainer import without_mask_branch  # after load_checkpoint

    images = torch.rand(1, 3, 64, 96)
    (with_masks, _prototypes), _ = network(images)
    torch.testing.assert_close(without_mask_branch(network)(images)[0], with_masks[:, :84])


def test_a_box_checkpoint_learns_boxes_from_polygons_and_tells_harm(fine_tuned, polygons, tmp_path):
    harm = "--learning-rate", 0.3, "--set", "warmup_epochs=0"
    done = train(polygons, tmp_path / "a.pt", "--from", fine_tuned[0], *harm)
    assert box_scores(done)[0] == pytest.approx(box_scores(fine_tuned[1])[1], abs=1)
    assert "WORSE" in done.stdout
    assert load_checkpoint(tmp_path / "a.pt", tmp_path).task == "detect"


def test_a_box_detector_has_no_mask_scores(fine_tuned, polygons):
    done = ringsight("evaluate", fine_tuned[0], polygons, "--json", "--input-size", "256x256")
    report = json.loads(done.stdout)
    assert report["box_map50"] > 5
    for scores in (report, *report["by_class"].values(), *report["by_distance"]):
        assert scores["mask_map50"] is scores["mask_map50_95"] is None


def test_boxes_in_train_and_polygons_in_val_are_refused(boxes, polygons, tmp_path):
    mixed = shutil.copytree(boxes, tmp_path / "mixed")
    shutil.copytree(polygons / "val", mixed / "val", dirs_exist_ok=True)
    done = train(mixed, tmp_path / "a.pt", "--from-scratch")
    assert_refused(done, "train/labels", "is a box, but line 1 of", "val/labels", "is a polygon")
