import json

import cv2
import numpy as np
import pytest

from benchmarks.rendered_boards import TrueLens, ray_errors_deg
from ringsight import load_lens
from ringsight_calibration import CalibrationError
from ringsight_calibration.jobs import CalibrationJob
from ringsight_calibration.rims import find_circles
from tests.support.processes import ringsight


def scene(size_px, seed=0):
    clutter = np.random.default_rng(seed).uniform(40, 220, (30, 40))
    return cv2.resize(clutter, size_px, interpolation=cv2.INTER_NEAREST)


def through(lens, picture, barrel=10):
    picture = np.where(np.isnan(lens.all_rays[..., 2]), barrel, picture)
    return cv2.GaussianBlur(picture, (0, 0), 1).astype(np.uint8)


def test_a_ring_from_one_frame_and_its_data_sheet(tmp_path):
    truth = TrueLens(
        lambda r: np.radians(40 + (r - 120) / 3), (40, 120), (960, 760), (470.4, 391.7)
    )
    cv2.imwrite(str(tmp_path / "frame.jpg"), through(truth, scene(truth.size_px)))
    arguments = tmp_path / "frame.jpg", "--field-deg", 40, 120, "-o", tmp_path / "ring.yaml"
    got = json.loads(ringsight("calibrate", *arguments, "--json").stdout)
    assert got["radii_px"] == pytest.approx([120, 360], abs=1)
    assert ray_errors_deg(truth, load_lens(tmp_path / "ring.yaml"), (41, 119)).max() < 0.3


def test_a_circle_that_the_sensor_cuts_under_an_empty_sky():
    truth = TrueLens(lambda r: r / 250, (0, np.degrees(440 / 250)), (1000, 640), (520.0, 300.0))
    picture = np.where(truth.all_rays[..., 2] > 0.4, scene(truth.size_px), 230)
    circles = find_circles([through(truth, picture)], has_hole=False)
    assert circles.center_px == pytest.approx(truth.center_px, abs=1)
    assert circles.radii_px == pytest.approx((0, 440), abs=1)


def test_what_is_not_there_is_not_fitted(tmp_path):
    circle = TrueLens(lambda r: r / 130, (0, 100), (480, 480), (240.0, 240.0))
    for picture, has_hole, cause in [
        (scene((640, 480)).astype(np.uint8), False, "no clear outer rim"),
        (through(circle, scene(circle.size_px)), True, "no clear inner rim"),
        (np.zeros((480, 640), np.uint8), False, "shows nothing"),
    ]:
        with pytest.raises(CalibrationError, match=cause):
            find_circles([picture], has_hole=has_hole)
    with pytest.raises(CalibrationError, match="220-degree fisheye has 0 110"):
        CalibrationJob(tmp_path, tmp_path / "lens.yaml").from_data_sheet((0, 220))


def test_the_street_clip_gives_the_ring_that_it_was_made_with(data, tmp_path):
    truth = load_lens(data / "clips/street_ring.calib_results.txt")
    job = CalibrationJob(data / "clips/street_ring.mp4", tmp_path / "l.yaml")
    got = job.from_data_sheet((45, 120)).fields
    rims = truth.project([[np.sin(a), 0, np.cos(a)] for a in np.radians([45, 120])])
    assert got["center_px"] == pytest.approx(truth.center_px, abs=0.5)
    assert got["radii_px"] == pytest.approx(rims[:, 0] - truth.center_px[0], abs=1.5)


def test_a_real_ring_is_told_from_its_bright_barrel(data):
    gray = cv2.imread(str(data / "frames/catadioptric/example.jpg"), cv2.IMREAD_GRAYSCALE)
    circles = find_circles([gray], has_hole=True)
    assert circles.center_px == pytest.approx((674.3 + 300, 545.9), abs=10)  # from its lens file
    assert circles.radii_px == pytest.approx((235, 600), abs=10)
