"""The detector and the segmenter on one camera, live and in replay."""

import numpy as np
import pytest

from benchmarks.running import replay
from ringsight import Client, Unavailable
from ringsight.capture.footage import open_footage
from tests.support.color_model import BLUE, RED
from tests.support.color_segmenter import write_color_segmenter, write_logits_model
from tests.support.flying import flying, write_config
from tests.support.processes import assert_refused, ringsight
from tests.support.scenes import bearing, fisheye, write_video

LIT_DEG = (40, 100)
RED_AT, BLUE_AT = (180, -20), (70, -25)


@pytest.fixture(scope="module")
def ring_clip(tmp_path_factory):
    balls = [(bearing(*RED_AT), 10, RED), (bearing(*BLUE_AT), 15, BLUE)]
    pictures = [
        fisheye([*balls, (bearing(-90 + 3 * step, -25), 4, (60, 60, 60))], lit_deg=LIT_DEG)
        for step in range(6)
    ]
    return write_video(tmp_path_factory.mktemp("ring") / "ring.mp4", pictures)


@pytest.fixture
def segmenter(tmp_path):
    return write_color_segmenter(tmp_path / "colors.onnx")


def share_of_the_ring(radius_deg):
    cap, low, high = np.cos(np.radians([radius_deg, *LIT_DEG]))
    return (1 - cap) / (low - high)


def test_a_slow_segmenter_does_not_hold_the_detector_back(
    tmp_path, detector, segmenter, ring_clip, lens_file
):
    belly = {"source": ring_clip, "lens": lens_file, "mount": "down", "field_deg": LIT_DEG}
    with (
        flying(
            tmp_path,
            faults={"slow_segmenter_s": 0.5},
            cameras__belly=belly,
            cameras__gone={"source": "absent.mp4"},
            detector=detector,
            segmenter={"model": segmenter},
            record={"folder": "flights"},
        ) as flight,
        Client(flight.endpoint, max_age_s=0.4) as client,
    ):
        began_ns = flight.wait("segments/belly", "ok").at_ns
        ground = client.segments("belly", timeout_s=5, max_age_s=2)
        with pytest.raises(Unavailable, match="stale"):
            client.segments("belly")
        with pytest.raises(Unavailable, match="stalled"):
            client.segments("gone", timeout_s=0.5)
        info = client.info()
        watched = ringsight("watch", flight.endpoint, "--camera", "belly", "--count", 20).stdout
        health = flight.camera_health("belly")
        flight.stop()
    assert (ground.label_at(*RED_AT), ground.label_toward(bearing(*BLUE_AT))) == ("red", "blue")
    assert (ground.label_at(0, -20), ground.label_at(0, -80), ground.label_at(0, 30)) == (
        "grey",
        None,
        None,
    )
    assert (ground.camera, ground.replay, ground.age_s > 0.5) == ("belly", False, True)
    assert np.diff([one.at_ns for one in flight.of("belly", "ok", began_ns)]).max() < 0.4e9
    rates = {one.name: one.rate_hz for one in health.networks}
    assert rates["detector"] > 5 * rates["segmenter"] > 5
    assert list(info.segmenter_labels) == ["grey", "red", "blue"]
    assert [view.kind for view in info.cameras[0].segmenter_views] == ["panorama"]
    assert ("labels | grey" in watched, "2 seen" in watched) == (True, True)
    assert any(line.get("class_shares") for line in replay(tmp_path / "flights"))


def test_replay_gives_shares_and_draws_both(tmp_path, color_model, segmenter, ring_clip, lens_file):
    camera = ["--lens", lens_file, "--mount", "down", "--field-deg", *LIT_DEG]
    models = ["--detector", color_model, "--segmenter", segmenter, "--input-size", "640x128"]
    lines = replay(ring_clip, *camera, *models, "--video", tmp_path / "seen.mp4")
    assert [(line["status"], len(line["detections"])) for line in lines] == [("ok", 2)] * 6
    expected = {"red": share_of_the_ring(10), "blue": share_of_the_ring(15)}
    for label, share in expected.items():
        assert lines[0]["class_shares"][label] == pytest.approx(share, rel=0.05)
    drawn = next(iter(open_footage(tmp_path / "seen.mp4"))).to_bgr()
    assert len(drawn) > 600 + 120 + 60
    assert (np.ptp(drawn[100, 300]) > 40, np.ptp(drawn[300, 300]) < 10) == (True, True)


def test_another_network_alone_and_a_blind_frame(tmp_path):
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
    table = {"model": write_logits_model(tmp_path / "theirs.onnx", mean, std)}
    half_red = np.full((128, 256, 3), 150, np.uint8)
    half_red[:, :64] = RED
    clip = write_video(tmp_path / "clip.mp4", [half_red, half_red * 0])
    assert_refused(ringsight("replay", clip, "--segmenter", table["model"]), "mean and std")
    table |= {"classes": ["a", "b", "c"], "mean": mean, "std": std}
    seen, blind = replay(clip, "--config", write_config(tmp_path, segmenter=table))
    assert seen["class_shares"] == pytest.approx({"a": 0.75, "b": 0.25, "c": 0}, abs=0.01)
    assert (blind["status"], blind["class_shares"], blind["detections"]) == ("blind", {}, [])
