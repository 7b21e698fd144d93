"""A first lens from the corners alone."""

import numpy as np

from ringsight.arrays import Floats, Size
from ringsight_calibration.adjustment import Fit, adjusted, posed
from ringsight_calibration.bundle import Bundle
from ringsight_calibration.models import ROUGH

_OUTERMOST_DEG = np.geomspace(8, 165, 18)  # what the corner farthest from the centre may be at


def rough_fit(bundle: Bundle, size_px: Size) -> Fit:
    """Tries f-theta lenses of every width about two centres, and adjusts the best of each."""
    centers = [(np.array(size_px) - 1) / 2, _center_of_bending(bundle)]
    fits = [
        adjusted(min(_f_theta_fits(bundle, center), key=_typical_error), steps=30)
        for center in centers
        if (np.abs(center / size_px - 0.5) < 0.5).all()
    ]
    best = min(fits, key=_typical_error)
    # A pose taken through a poor lens can settle with its tilt reversed.
    return min(best, adjusted(posed(best, bundle)), key=lambda fit: np.log(fit.errors_px + 1).sum())


def _typical_error(fit: Fit) -> float:
    return float(np.median(fit.errors_px))


def _f_theta_fits(bundle: Bundle, center: Floats) -> list[Fit]:
    reach_px = np.linalg.norm(bundle.pixels - center, axis=1).max()
    starts = [ROUGH.start(reach_px / angle, tuple(center)) for angle in np.radians(_OUTERMOST_DEG)]
    return [Fit(ROUGH, start, bundle, bundle.linear_poses(ROUGH.lens(start))) for start in starts]


def _center_of_bending(bundle: Bundle) -> Floats:
    """After Hartley and Kang: any round lens moves a corner along its line through the centre.

    So pixels and board points obey p' F x = 0 in each view, and the centre is F's left null vector.
    """
    middle, spread = bundle.pixels.mean(axis=0), bundle.pixels.std(axis=0).max()
    matrices = []
    for view in bundle.views:
        pixels = np.column_stack([(view.pixels - middle) / spread, np.ones(len(view))])
        points = view.points - view.points.mean(axis=0) + (0, 0, 1)
        rows = (pixels[:, :, None] * points[:, None]).reshape(-1, 9)
        matrices.append(np.linalg.eigh(rows.T @ rows)[1][:, 0].reshape(3, 3))
    stacked = np.hstack(matrices)
    return np.asarray(middle + spread * np.linalg.lstsq(stacked[:2].T, -stacked[2], rcond=None)[0])
