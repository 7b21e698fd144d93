"""Finds views from two cameras or settings, which one lens fits by being wrong for both."""

from dataclasses import replace

import numpy as np

from ringsight.arrays import Bools
from ringsight.geometry.lens import angle_between
from ringsight_calibration.adjustment import Fit, adjusted, rms

_LEAST_VIEWS = 3
_ROUNDS, _STEPS = 4, 8
_MOST_RMS_SHARE = 0.7  # of one lens's: two that only follow the noise keep over 0.8
_LEAST_APART_DEG = 1.0


def views_of_another_lens(fit: Fit) -> Bools | None:
    """Marks those that are not of the first view's lens; None if one lens explains them all."""
    parted = [found for marked in _guesses(fit) if (found := _parted(fit, marked))]
    if not parted:
        return None
    rms_px, marked = min(parted, key=lambda found: found[0])
    return marked ^ marked[0] if rms_px < _MOST_RMS_SHARE * fit.rms_px else None


def _guesses(fit: Fit) -> list[Bools]:
    """By the views' order, and by how each would move the focal lengths and the centre."""
    slopes = fit.lens_slopes(fit.bundle.in_camera(fit.poses))[..., :4]
    pulls = fit.bundle.sums(np.nan_to_num(np.einsum("nip,ni->np", slopes, fit.residuals)))
    pulls /= np.linalg.norm(pulls, axis=1, keepdims=True) + 1e-12
    main_ways = np.linalg.svd(pulls, full_matrices=False)[0].T[:2]
    return [way > np.median(way) for way in (np.arange(len(pulls)), *main_ways)]


def _parted(fit: Fit, marked: Bools) -> tuple[float, Bools] | None:
    """The RMS and the groups, once each view has gone to the lens that fits it better."""
    for _ in range(_ROUNDS):
        if min(marked.sum(), (~marked).sum()) < _LEAST_VIEWS:
            return None
        one, other = (_fitted_to(fit, views) for views in (~marked, marked))
        before, marked = marked, np.less(other.views_rms_px, one.views_rms_px)
        if (marked == before).all():
            break
    rays = (each.lens.unproject(fit.bundle.pixels) for each in (one, other))
    if np.degrees(np.median(np.nan_to_num(angle_between(*rays)))) < _LEAST_APART_DEG:
        return None
    return rms(np.where(marked[fit.bundle.owners], other.errors_px, one.errors_px)), marked


def _fitted_to(fit: Fit, views: Bools) -> Fit:
    """All the views, through a lens that only these have shaped."""
    own = adjusted(fit.on_views(np.flatnonzero(views).tolist()), steps=_STEPS)
    return adjusted(replace(fit, parameters=own.parameters), move_lens=False, steps=_STEPS)
