import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ringsight.errors import LensError
from ringsight.geometry.lens import rays_at
from ringsight.geometry.lens_models import (
    AnglePolynomial,
    Cylinder,
    DoubleSphere,
    Equidistant,
    FieldOfViewLens,
    Panorama,
    Pinhole,
    Ring,
    Scaramuzza,
)
from ringsight.geometry.mounts import Mount
from tests.support.scenes import MOUNTS, bearing

K = np.array([[410.0, 0, 633], [0, 405, 481], [0, 0, 1]])
AFFINE = {"focal_px": (410, 405), "center_px": (633, 481)}


def random_rays(most_deg, least_deg=0, seed=0):
    random = np.random.default_rng(seed)
    return rays_at(np.radians(random.uniform(least_deg, most_deg, 500)), random.uniform(0, 7, 500))


def test_equidistant_lens_sees_sideways_and_behind():
    lens = Equidistant(focal_px=200, center_px=(400, 400))
    assert_allclose(
        lens.project([[1, 0, 0], [0, 3, -3]]), np.array([[100, 0], [0, 150]]) * np.pi + 400
    )


def test_kannala_brandt_matches_opencv():
    distortion, rays = (-0.03, 0.004, -0.001, 0.0001), random_rays(85)
    expected, _ = cv2.fisheye.projectPoints(
        rays[None], np.zeros(3), np.zeros(3), K, np.array(distortion)
    )
    lens = Equidistant(distortion=distortion, **AFFINE)
    assert_allclose(lens.project(rays), expected.reshape(-1, 2), atol=1e-3)


@pytest.mark.parametrize("count", [4, 5, 8, 12])
def test_pinhole_matches_opencv(count):
    distortion = (-0.2, 0.05, 1e-3, -2e-3, 0.01, 0.02, -0.01, 0.003, 1e-3, -1e-3, 2e-3, 1e-4)[
        :count
    ]
    rays = random_rays(50)
    expected, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), K, np.array(distortion))
    lens = Pinhole(distortion=distortion, **AFFINE)
    assert_allclose(lens.project(rays), expected.reshape(-1, 2), atol=1e-6)
    assert_allclose(lens.unproject(expected.reshape(-1, 2)), rays, atol=1e-7)


def test_sphere_models_match_their_papers():
    rays = random_rays(100)
    x, y, z = rays.T
    shifted = z - 0.2
    depths = {
        Pinhole(xi=1.4, **AFFINE): z + 1.4,
        DoubleSphere(xi=-0.2, alpha=0.6, **AFFINE): 0.6 * np.sqrt(x**2 + y**2 + shifted**2)
        + 0.4 * shifted,
        DoubleSphere(alpha=0.6, beta=1.1, **AFFINE): 0.6 * np.sqrt(1.1 * (x**2 + y**2) + z**2)
        + 0.4 * z,
    }
    for lens, depth in depths.items():
        assert_allclose(
            lens.project(rays), (rays[:, :2] / depth[:, None]) * (410, 405) + (633, 481), atol=1e-3
        )


@pytest.mark.parametrize("seed", range(5))
def test_round_trips_hold_to_125_degrees(seed):
    wobble = np.random.default_rng(seed).uniform(-1, 1, 4)
    lenses = [
        Equidistant(distortion=tuple(wobble * [1e-2, 1e-3, 1e-4, 1e-5]), **AFFINE),
        Scaramuzza(
            polynomial=(-250 + 20 * wobble[0], 0, 1.8e-3, -2e-6, 5e-9), center_px=(640, 480)
        ),
        Pinhole(xi=1.2, distortion=tuple(wobble * [0.02, 0.001, 1e-3, 1e-3]), **AFFINE),
        DoubleSphere(xi=0.1 * wobble[0], alpha=0.55, skew_px=(2, -1), **AFFINE),
        AnglePolynomial(
            distortion=tuple(wobble * 1e-3), tangential=tuple(wobble[:2] * 2e-3), **AFFINE
        ),
        FieldOfViewLens(w=1 + 0.1 * wobble[0], **AFFINE),
        Ring(radii_px=(0, 500), field_deg=(0, 126), center_px=(640, 480)),
    ]
    rays = random_rays(125, seed=seed)
    for lens in lenses:
        pixels = lens.project(rays)
        assert_allclose(lens.unproject(pixels), rays, atol=1e-6)
        assert np.abs(lens.project(lens.unproject(pixels)) - pixels).max() < 0.01


def test_ring_is_linear_between_its_radii_and_blind_outside():
    ring = Ring(radii_px=(100, 400), field_deg=(30, 120), center_px=(500, 500))
    assert_allclose(ring.unproject([[500, 800]]), [[0, 1, 0]], atol=1e-9)
    assert np.isnan(ring.unproject([[500, 599], [901, 500]])).all()
    assert np.isnan(ring.project([[0, 0, 1], [0, 0.1, -1], [0, 0, 0], [np.nan, 0, 1]])).all()


def test_a_model_gives_no_answer_where_it_folds_back():
    barrel = Pinhole(distortion=(-0.3, 0, 0, 0), **AFFINE)  # r - 0.3 r^3 peaks at 46.5 degrees
    assert np.isfinite(barrel.project(random_rays(46))).all()
    assert np.isnan(barrel.project(random_rays(180, 47))).all()
    assert np.isnan(barrel.unproject([[633 + 410, 481]])).all()
    assert np.isnan(Pinhole(**AFFINE).project([[0.1, 0, -1]])).all()


def test_panorama_and_cylinder_put_the_right_to_the_right():
    ray = [[np.sqrt(0.5), np.sqrt(0.5), 0]]
    assert_allclose(Panorama(center_px=(0, 0)).project(ray), [[np.pi / 2, np.pi / 4]])
    assert_allclose(Cylinder(center_px=(0, 0)).project(ray), [[np.pi / 2, 1]])


def test_rescaling_keeps_the_image_corners():
    lens = Equidistant(size_px=(1280, 960), **AFFINE)
    half = lens.fitted_to((640, 480))
    assert_allclose(
        half.unproject([[-0.5, -0.5], [639.5, 479.5]]),
        lens.unproject([[-0.5, -0.5], [1279.5, 959.5]]),
    )
    with pytest.raises(LensError, match="1280x960 but the frames are 1280x720"):
        lens.fitted_to((1280, 720))
    with pytest.raises(LensError, match="states no image size"):
        Equidistant(**AFFINE).fitted_to((640, 480))


def test_mounts_point_as_documented():
    for name, pitch in [("forward", 0), ("down", -90), ("up", 90)]:
        assert_allclose(Mount(pitch_deg=pitch).body_from_camera.T, MOUNTS[name], atol=1e-12)
    assert_allclose(Mount(70, -25, 10).body_from_camera[:, 2], bearing(70, -25))
    assert_allclose(Mount(roll_deg=90).body_from_camera[:, 0], [0, 0, 1], atol=1e-12)


def test_an_askew_lens_bends_its_plane_as_opencv_does():
    rays, plain = random_rays(115), Equidistant(center_px=(0, 0))
    plane = np.column_stack([plain.project(rays), np.ones(len(rays))])
    expected, _ = cv2.projectPoints(
        plane, np.zeros(3), np.zeros(3), K, np.array([0, 0, 2e-3, -1e-3])
    )
    lens = Equidistant(tangential=(2e-3, -1e-3), **AFFINE)
    assert_allclose(lens.project(rays), expected.reshape(-1, 2), atol=1e-6)


def test_a_lens_is_blind_outside_its_valid_region_at_any_scale():
    lens = Equidistant(field_deg=(20, 120), valid_deg=(0, 95), size_px=(1280, 960), **AFFINE)
    for one in (lens, lens.fitted_to((640, 480))):
        assert np.isfinite(one.project(random_rays(95, 20))).all()
        assert np.isnan(one.project(np.vstack([random_rays(19.9), random_rays(120, 95.1)]))).all()
