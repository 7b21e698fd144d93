"""Data sets and checkpoints of earlier releases open, and give the values that 0.3.0 gave."""

import json
import re

import pytest

from tests.support.stored_formats import assert_models_see_the_discs, unpack

# As the stored runs were started, but for their epochs.
SEGMENTER_RUN = "--width 0.1 --crop 64 --batch-size 4 --learning-rate 0.02 --fp32 --views raw"
DETECTOR_RUN = (
    "--from-scratch --width 0.05 --max-channels 256 --image-size 96 --batch-size 8 "
    "--learning-rate 0.02 --fp32 --set nbs=8 --set mosaic=0 --set hsv_h=0 --set scale=0.2 "
    "--set warmup_epochs=0.5"
)

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def run(tmp_path, monkeypatch, cli):
    """Runs a command line in a copy of the stored files."""
    monkeypatch.chdir(unpack(tmp_path))
    return lambda command_line: cli(*command_line.split())


def first_json(printed):
    return json.JSONDecoder().raw_decode(printed)[0]


def test_a_data_sets_objects_and_lens(run):
    scores = first_json(run("evaluate detector.onnx dataset-1 --json"))
    assert (scores["split"], scores["images"], scores["objects"]) == ("val", 2, 4)
    assert scores["distance_unit"] == "degrees"
    assert list(scores["by_class"]) == ["car", "person"]
    assert (scores["box_map50_95"], scores["mask_map50_95"]) == pytest.approx((91.26, 82.52), abs=1)


@pytest.mark.parametrize("model", ["segmenter.onnx", "segmenter.pt"])
def test_a_data_sets_class_masks(run, model):
    scores = first_json(run(f"evaluate {model} dataset-1 --json"))
    assert scores["iou"] == pytest.approx({"field": 98.65, "car": 95.22, "person": 93.67}, abs=0.2)


def test_checkpoints_export(run, tmp_path):
    for network in ("detector", "segmenter"):
        run(f"export {network}.pt -o new-{network}.onnx")
    assert_models_see_the_discs(tmp_path, "new-detector.onnx", "new-segmenter.onnx")


def test_the_segmenters_run_resumes(run):
    printed = run(f"train segmenter dataset-1 -o segmenter.pt {SEGMENTER_RUN} --epochs 17 --resume")
    ((epoch, miou),) = re.findall(r"epoch (\d+)/17: .*mIoU ([\d.]+)", printed)
    assert (epoch, float(miou)) == ("17", pytest.approx(95.8, abs=1))


def test_the_detectors_run_resumes(run):
    printed = run(f"train detector dataset-1 -o detector.pt {DETECTOR_RUN} --epochs 31 --resume")
    ((epoch, map50),) = re.findall(r"epoch (\d+)/31: .*mAP50 ([\d.]+)", printed)
    assert (epoch, float(map50)) == ("31", pytest.approx(99.5, abs=1))
