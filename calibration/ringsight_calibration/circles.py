"""Finds the circle or ring in which a lens shows the world.

A barrel can be bright, and have circles of its own. What sets the picture apart is that it varies
around the centre, so the rims are the circular edges at which that variation ends.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, label, maximum_filter1d, uniform_filter1d
from scipy.optimize import least_squares

from ringsight.arrays import Floats, Image
from ringsight_calibration.errors import CalibrationError
from ringsight_calibration.sampling import levels_at, smoothed

_SIDE_PX = 720  # all lengths below are at this size
_AROUND = np.radians(np.arange(0, 360, 0.5))
_SPOKES = np.column_stack([np.cos(_AROUND), np.sin(_AROUND)])
_EDGE_POINTS = 4000
_DETAIL = 2.0  # grey levels from one pixel to the next
_LEAST_DETAIL_SHARE = 0.25  # of what the picture's rings usually have
_OVERLAP = 0.05  # of the outer radius: how far detail may seem to reach past a rim
_LEAST_STEP = 0.025  # in the logarithm of the level, a pixel
_LEAST_SPOKES = 90
_LEAST_AGREEING_SHARE = 0.55
_WIDEST_GAP_RAD = np.radians(170)  # an arc on one side does not settle a centre
_LEAST_RADIUS = 25
_RIM_WIDTH = 5


@dataclass(frozen=True)
class Circles:
    center_px: tuple[float, float]
    radii_px: tuple[float, float]  # the inner is 0 for a full circle


@dataclass(frozen=True, eq=False)
class _Rim:
    center: Floats
    points: Floats
    scatter: float

    def radius_about(self, center: Floats) -> float:
        return float(np.median(np.linalg.norm(self.points - center, axis=1)))


def find_circles(grays: Iterable[Image], *, has_hole: bool) -> Circles:
    """The images must be of one size."""
    pictures, scale = [], 1.0
    for gray in grays:
        scale = _SIDE_PX / max(gray.shape)
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        pictures.append(smoothed(cv2.resize(gray, None, fx=scale, fy=scale, interpolation=how), 1))
    # In logarithms a rim shows as well beside a dark scene as beside a bright one.
    steady = np.log(np.mean(pictures, axis=0) + 8)
    center = _center_of_edges(steady)
    first, last = _band_with_detail(pictures, center)
    outwards = np.arange(max((1 - _OVERLAP) * last, _LEAST_RADIUS), np.hypot(*steady.shape) / 2)
    rims = [_first_rim(steady, center, outwards, "outer")]
    if has_hole:
        inwards = np.arange(first + _OVERLAP * last, _LEAST_RADIUS, -1)
        rims.insert(0, _first_rim(steady, center, inwards, "inner"))
    center = min(rims, key=lambda rim: rim.scatter).center
    *_, inner, outer = 0.0, *(rim.radius_about(center) / scale for rim in rims)
    x, y = ((center + 0.5) / scale - 0.5).tolist()
    return Circles((x, y), (inner, outer))


def _center_of_edges(steady: Floats) -> Floats:
    """The point that edges face from the same few distances."""
    down, across = np.gradient(steady)
    x, y = (np.rint(1000 * slope).astype(np.int16) for slope in (across, down))
    rows, columns = np.nonzero(cv2.Canny(x, y, 500 * _LEAST_STEP, 1000 * _LEAST_STEP, None, True))
    picked = np.random.default_rng(0).permutation(len(rows))[:_EDGE_POINTS]
    points = (columns + 1j * rows)[picked]
    normals = np.exp(1j * np.arctan2(down, across)[rows, columns][picked])
    center = complex(*steady.shape[::-1]) / 2
    steps = np.arange(-12, 13)
    for step_px, tolerance in ((10, 0.12), (1.5, 0.1), (0.4, 0.1)):
        candidates = center + step_px * (steps + 1j * steps[:, None]).ravel()
        scores = []
        for spokes in points - candidates[:, None]:
            radii = np.abs(spokes)
            facing = np.abs((spokes * normals.conj()).imag) < tolerance * radii
            counts = np.bincount(radii[facing].astype(int), minlength=1).astype(float)
            scores.append((gaussian_filter1d(counts, max(step_px / 3, 1)) ** 3).sum())
        center = candidates[np.argmax(scores)]
    return np.array([center.real, center.imag])


def _polar(picture: Floats, center: Floats, radii: Floats) -> Floats:
    """(radii, spokes); NaN outside the image and in its border, where codecs leave lines."""
    return levels_at(picture[3:-3, 3:-3], center - 3 + radii[:, None, None] * _SPOKES)


def _band_with_detail(pictures: list[Floats], center: Floats) -> tuple[float, float]:
    radii = np.arange(1.0, np.hypot(*pictures[0].shape) / 2)
    shares = np.zeros(len(radii))
    for picture in pictures:
        down, across = (_polar(slope, center, radii) for slope in np.array(np.gradient(picture)))
        around = np.abs(down * _SPOKES[:, 0] - across * _SPOKES[:, 1])
        outward = np.abs(down * _SPOKES[:, 1] + across * _SPOKES[:, 0])
        detailed = (around > _DETAIL + 0.3 * outward).sum(axis=1)
        shares += detailed / np.maximum(np.isfinite(around).sum(axis=1), 3 * _LEAST_SPOKES)
    shares = uniform_filter1d(shares, 5)
    bands, count = label(shares > _LEAST_DETAIL_SHARE * np.percentile(shares, 75))
    if not count:
        raise CalibrationError(
            "the image shows nothing; film a bright scene with detail all around"
        )
    band = radii[bands == 1 + np.bincount(bands, shares * radii)[1:].argmax()]
    return band[0], band[-1]


def _first_rim(steady: Floats, center: Floats, radii: Floats, which: str) -> _Rim:
    """The first circular edge along `radii`. The barrel is dark; a blind centre need not be."""
    candidates = []
    for sign in (-1,) if which == "outer" else (-1, 1):
        steps = sign * _outward_slopes(steady, center, radii)
        is_edge = maximum_filter1d(np.nan_to_num(steps), 3, axis=0) > _LEAST_STEP
        seen = np.maximum(np.isfinite(steps).sum(axis=1), _LEAST_SPOKES)
        bands, count = label(is_edge.sum(axis=1) > _LEAST_AGREEING_SHARE * seen)
        sharpness = np.nansum(np.tanh(steps / 0.1), axis=1) / seen
        for band in range(1, count + 1):
            candidates.append((np.where(bands == band, sharpness, -np.inf).argmax(), sign))
    for index, sign in sorted(candidates):
        if rim := _fitted(steady, center, radii[index], sign):
            return rim
    raise CalibrationError(
        f"the image has no clear {which} rim; film a bright scene that fills the lens, check the "
        "field's angles, or calibrate from a board"
    )


def _outward_slopes(picture: Floats, center: Floats, radii: Floats) -> Floats:
    return _polar(picture, center, radii + 0.5) - _polar(picture, center, radii - 0.5)


def _fitted(steady: Floats, center: Floats, radius: float, sign: int) -> _Rim | None:
    # The edge is steepest halfway up in levels, not in their logarithms.
    levels = np.exp(steady)
    for _ in range(3):
        radii = radius + np.arange(-_RIM_WIDTH, _RIM_WIDTH, 0.25)
        steps = sign * _outward_slopes(steady, center, radii)
        found = steps.max(axis=0) > _LEAST_STEP
        if found.sum() < _LEAST_SPOKES / 2:
            return None
        rises = sign * _outward_slopes(levels, center, radii)[:, found]
        points = center + radii[rises.argmax(axis=0), None] * _SPOKES[found]
        circle = least_squares(_misses, [*center, radius], loss="cauchy", args=(points,))
        center, radius = circle.x[:2], float(circle.x[2])
    agreeing = _AROUND[found][np.abs(circle.fun) < 3]
    if len(agreeing) < _LEAST_AGREEING_SHARE * np.isfinite(steps).all(axis=0).sum():
        return None
    if np.diff(agreeing, append=agreeing[0] + 2 * np.pi).max() > _WIDEST_GAP_RAD:
        return None
    return _Rim(center, points, float(np.median(np.abs(circle.fun))))


def _misses(circle: Floats, points: Floats) -> Floats:
    return np.asarray(np.linalg.norm(points - circle[:2], axis=1) - circle[2])
