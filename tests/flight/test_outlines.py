import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ringsight.geometry.lens import rays_at
from ringsight.geometry.outlines import Outlines, plane_centroids, rasterize, sphere_centroids
from ringsight.networks.instances import contours_of


@pytest.mark.parametrize("seed", range(10))
def test_tracing_then_rasterizing_returns_any_mask(seed):
    random = np.random.default_rng(seed)
    values = np.pad(random.normal(size=random.integers(1, 40, 2)), 1, constant_values=-1)
    points, sizes = contours_of(values, 0.0)
    rings = Outlines(points, sizes, 0 * sizes).rings_of(0)
    assert (rasterize(rings, values.shape[::-1]) == (values > 0)).all()


@pytest.mark.parametrize("seed", range(5))
def test_rasterize_agrees_with_a_point_in_polygon_test(seed):
    ring = np.random.default_rng(seed).uniform(-10, 40, (7, 2)).astype(np.float32)
    expected = [
        [cv2.pointPolygonTest(ring, (x, y), False) > 0 for x in range(30)] for y in range(20)
    ]
    assert (rasterize([ring], (30, 20)) == expected).all()


def test_a_hole_moves_the_centre():
    square = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    outlines = Outlines(
        np.vstack([4 * square, square[::-1] + 0.5]), np.array([4, 4]), np.array([0, 0])
    )
    assert_allclose(plane_centroids(outlines), [[(16 * 2 - 1) / 15] * 2])


@pytest.mark.parametrize("turn", [1, -1])
def test_a_cap_has_its_textbook_solid_angle(turn):
    rays = rays_at(np.full(720, 0.8), turn * np.radians(np.arange(720) / 2))
    centers, solid_angles = sphere_centroids(Outlines(rays, np.array([720]), np.array([0])))
    assert_allclose(centers, [[0, 0, 1]], atol=1e-9)
    assert_allclose(solid_angles, 2 * np.pi * (1 - np.cos(0.8)), rtol=1e-4)
