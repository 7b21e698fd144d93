"""Each published lens file through its own tool's formula, with none of Ringsight's code."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import yaml


def _opencv_pinhole(rays, matrix, distortion):
    still = np.zeros(3)
    return cv2.projectPoints(rays, still, still, matrix, np.array(distortion, float))[0].reshape(
        -1, 2
    )


def _matrix(fx, fy, cx, cy, skew=0.0):
    return np.array([[fx, skew, cx], [0, fy, cy], [0, 0, 1]], float)


def _affine(plane, matrix):
    return plane @ matrix[:2, :2].T + matrix[:2, 2]


def _by_angle(rays, matrix, powers, coefficients):
    sideways = np.hypot(rays[:, 0], rays[:, 1])
    angle = np.arctan2(sideways, rays[:, 2])
    radius = angle + sum(k * angle**power for power, k in zip(powers, coefficients, strict=True))
    return _affine(rays[:, :2] * (radius / sideways)[:, None], matrix)


def _kannala_brandt(rays, matrix, distortion):
    """OpenCV's own, as far as it reaches."""
    pixels, ahead, still = (
        _by_angle(rays, matrix, (3, 5, 7, 9), distortion),
        rays[:, 2] > 0.01,
        np.zeros(3),
    )
    found, _ = cv2.fisheye.projectPoints(
        rays[None, ahead], still, still, matrix, np.array(distortion, float)
    )
    pixels[ahead] = found.reshape(-1, 2)
    return pixels


def _mei(rays, matrix, distortion, xi):
    return _affine(_opencv_pinhole(rays + np.array([0, 0, xi]), np.eye(3), distortion), matrix)


def _ocam_ray(x, y, polynomial):
    return np.column_stack([x, y, np.polyval(polynomial[::-1], np.hypot(x, y))])


def _storage(path):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)

    def read(keys, within=None):
        parent = storage.getNode(within) if within else storage
        nodes = [parent.getNode(key) for key in keys.split()]
        return [n.mat() if n.isMap() else n.string() if n.isString() else n.real() for n in nodes]

    return read


def _basalt(path, rays, pixels):
    camera = json.loads(path.read_text())["value0"]["intrinsics"][0]
    p, (x, y, z) = camera["intrinsics"], rays.T
    if camera["camera_type"] == "ds":
        z = z + p["xi"]
    distance = np.sqrt(p.get("beta", 1) * (x * x + y * y) + z * z)
    plane = rays[:, :2] / (p["alpha"] * distance + (1 - p["alpha"]) * z)[:, None]
    return rays, _affine(plane, _matrix(p["fx"], p["fy"], p["cx"], p["cy"]))


def _camodocal(path, rays, pixels):
    read = _storage(path)
    (model,), own = read("model_type"), "projection_parameters"
    if model == "scaramuzza":
        c, d, e, *center = read("ac ad ae cx cy", "affine_parameters")
        x, y = np.linalg.solve([[c, d], [e, 1]], (pixels - center).T)
        return _ocam_ray(x, y, -np.array(read("p0 p1 p2 p3 p4", "poly_parameters"))), pixels
    if model == "KANNALA_BRANDT":
        return rays, _kannala_brandt(
            rays, _matrix(*read("mu mv u0 v0", own)), read("k2 k3 k4 k5", own)
        )
    if model == "POLYFISHEYE":
        matrix = _matrix(*read("A11 A22 u0 v0 A12", own))
        return rays, _by_angle(rays, matrix, range(2, 8), read("k2 k3 k4 k5 k6 k7", own))
    distortion = read("k1 k2 p1 p2", "distortion_parameters")
    if model == "MEI":
        matrix = _matrix(*read("gamma1 gamma2 u0 v0", own))
        return rays, _mei(rays, matrix, distortion, *read("xi", "mirror_parameters"))
    return rays, _opencv_pinhole(rays, _matrix(*read("fx fy cx cy", own)), distortion)


def _kalibr(path, rays, pixels):
    camera = yaml.safe_load(path.read_text())["cam0"]
    *_, xi, fx, fy, cx, cy = 0, *camera["intrinsics"]
    return rays, _mei(rays, _matrix(fx, fy, cx, cy), camera["distortion_coeffs"], xi)


def _ocamcalib(path, rays, pixels):
    if path.suffix == ".json":
        p = json.loads(path.read_text())
        x, y = np.linalg.solve(p["stretch_matrix"], (pixels - p["distortion_center"]).T)
        return _ocam_ray(x, y, p["taylor_coefficient"]), pixels
    blocks = re.findall(r"(?m)^#.*\s+(.*)", path.read_text())
    direct, _, center, (c, d, e) = (np.array(block.split(), float) for block in blocks[:4])
    rows, columns = np.linalg.solve([[c, d], [e, 1]], (pixels[:, ::-1] - center).T)
    return _ocam_ray(columns, rows, -direct[1:]), pixels


def _opencv(path, rays, pixels):
    matrix, distortion, is_fisheye, xi = _storage(path)(
        "camera_matrix distortion_coefficients fisheye_model xi"
    )
    if is_fisheye:
        return rays, _kannala_brandt(rays, matrix, distortion.ravel())
    return rays, _mei(rays, matrix, distortion, xi)


def _orbslam3(path, rays, pixels):
    read = _storage(path)
    is_pinhole = read("Camera.type") == ["PinHole"]
    keys = "fx fy cx cy k1 k2 " + ("p1 p2" if is_pinhole else "k3 k4")
    values = read(" ".join(f"Camera1.{key}" for key in keys.split()))
    model = _opencv_pinhole if is_pinhole else _kannala_brandt
    return rays, model(rays, _matrix(*values[:4]), values[4:])


def _ros(path, rays, pixels):
    text = path.read_text()
    if path.suffix == ".yaml":
        parts = [
            yaml.safe_load(text)[k]["data"] for k in ("camera_matrix", "distortion_coefficients")
        ]
    else:
        parts = [
            part.split() for part in re.split("camera matrix|distortion|rectification", text)[1:3]
        ]
    return rays, _opencv_pinhole(rays, np.array(parts[0], float).reshape(3, 3), parts[1])


_BY_FOLDER = {
    "basalt": _basalt,
    "camodocal": _camodocal,
    "kalibr": _kalibr,
    "ocamcalib": _ocamcalib,
    "opencv": _opencv,
    "orbslam3": _orbslam3,
    "ros": _ros,
}


def disagreement_px(path: Path, lens) -> tuple[float, float]:
    """The worst over the image, in both directions, and the share of the image that has rays."""
    size = lens.size_px or np.multiply(lens.center_px, 2)
    pixels = np.random.default_rng(0).uniform(0, size, (2000, 2))
    rays = lens.unproject(pixels)
    seen = np.isfinite(rays[:, 0])
    true_rays, true_pixels = _BY_FOLDER[path.parent.name](path, rays[seen], pixels[seen])
    misses = [true_pixels - pixels[seen], lens.project(true_rays) - true_pixels]
    return float(np.linalg.norm(misses, axis=-1).max()), float(seen.mean())
