"""Validates fits: chooses a model, estimates its uncertainty, and detects a mix of two lenses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ringsight.arrays import Bools, Floats, Ints, Size
from ringsight.geometry.lens import Lens, angle_between, in_image, off_axis, ray_rings
from ringsight_calibration.bundle_adjustment import Fit, adjust, fit_model, rms
from ringsight_calibration.models import MODELS

TOLERANCE_DEG = 1.0  # the largest estimated ray error in the valid region
ANGLES_DEG = np.arange(180) + 0.5  # off axis
_RAYS_PER_RING = 36
_FOLDS = 5
_PLAUSIBLE_RATIO = 1.1  # to the best held-out error: the boards hardly tell such models apart
_PARSIMONY_RATIO = 1.02  # more parameters must gain this much, as they extrapolate worse
_MIN_CLUSTER_VIEWS = 3
_CLUSTER_ROUNDS, _CLUSTER_FIT_STEPS = 4, 8
_MAX_TWO_LENS_RMS_RATIO = 0.7  # to one lens's RMS: two that only fit the noise stay over 0.8
_MIN_TWO_LENS_DIFFERENCE_DEG = 1.0


@dataclass(frozen=True, eq=False)
class ScoredFit:
    """A model's fit to all views, with its RMS error on views that were held out."""

    fit: Fit
    held_out_px: float = np.inf  # if it fits too poorly to be worth cross-validating
    fold_lenses: tuple[Lens, ...] = ()


def score_models(initial: Fit, pose_groups: list[int]) -> list[ScoredFit]:
    """Fits every model and cross-validates the plausible ones, in the order of `MODELS`."""
    # Nearly identical views stay in one fold, or the held-out error would be too low.
    view_folds = np.array(pose_groups) % _FOLDS
    fits = [fit_model(initial, model) for model in MODELS]
    scored = {fit: ScoredFit(fit) for fit in fits}
    for fit in sorted(fits, key=lambda fit: fit.rms_px):
        if fit.rms_px <= _PLAUSIBLE_RATIO * min(score.held_out_px for score in scored.values()):
            scored[fit] = _cross_validate(fit, view_folds)
    return list(scored.values())


def _cross_validate(fit: Fit, view_folds: Ints) -> ScoredFit:
    errors_px = np.empty_like(fit.errors_px)
    lenses = []
    for fold in np.unique(view_folds):
        is_held_out = view_folds == fold
        trained = adjust(fit.select_views(~is_held_out))
        held_out = replace(fit.select_views(is_held_out), parameters=trained.parameters)
        held_out = adjust(held_out, fix_lens=True)
        errors_px[is_held_out[fit.observations.view_indices]] = held_out.errors_px
        lenses.append(trained.lens)
    return ScoredFit(fit, rms(errors_px), tuple(lenses))


def choose_model(scores: list[ScoredFit]) -> ScoredFit:
    """Chooses the fewest parameters among the fits with nearly the best held-out error."""
    best = _near_best(scores, _PARSIMONY_RATIO)
    return min(best, key=lambda score: (len(score.fit.parameters), score.held_out_px))


def _near_best(scores: list[ScoredFit], ratio: float) -> list[ScoredFit]:
    best_px = min(score.held_out_px for score in scores)
    return [score for score in scores if score.held_out_px <= ratio * best_px]


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The estimated error of a lens's rays, by their angle off axis.

    The error of the axis, which rotates all rays alike, is kept apart. It acts as an error of the
    mount, and would otherwise hide the angle at which the fit itself becomes unreliable.
    """

    covered_deg: tuple[float, float]  # the angles at which corners were observed
    axis_error_deg: float
    errors_deg: Floats  # the largest on the ring at each of ANGLES_DEG; NaN outside the image

    @property
    def total_error_deg(self) -> float:
        """The median error at the covered angles, combined with that of the axis."""
        return float(np.hypot(np.nanmedian(self.errors_deg[self._covered]), self.axis_error_deg))

    @property
    def valid_deg(self) -> tuple[float, float]:
        """The covered angles, widened for as long as the error stays within the tolerance."""
        is_accurate = self.errors_deg < TOLERANCE_DEG
        low, high = self._covered.start, self._covered.stop
        while low > 0 and is_accurate[low - 1]:
            low -= 1
        while high < len(is_accurate) and is_accurate[high]:
            high += 1
        return float(low), float(high)

    @property
    def _covered(self) -> slice:
        return slice(int(self.covered_deg[0]), int(self.covered_deg[1]) + 1)


def estimate_uncertainty(chosen: ScoredFit, scores: list[ScoredFit], size_px: Size) -> Uncertainty:
    """Takes the largest of three estimates: by covariance, by jackknife, and from other models."""
    fit = chosen.fit
    min_deg, max_deg = fit.off_axis_deg.min(), fit.off_axis_deg.max()
    rays = _sample_rays(fit.lens, size_px)
    pixels = fit.lens.project(rays)
    angles_deg = np.degrees(off_axis(rays))
    is_covered = (angles_deg >= min_deg - 1) & (angles_deg <= max_deg + 1)
    by_rotation = np.cross(np.eye(3)[:, None], rays).transpose(1, 2, 0)
    rotation_solver = np.linalg.pinv(by_rotation[is_covered].reshape(-1, 3))

    def magnitudes(shifts: Floats) -> Floats:
        """Splits (K, rays, 3) shifts into (K, 1 + rays) angles: a common rotation, and the rest."""
        common = np.nan_to_num(shifts[:, is_covered]).reshape(len(shifts), -1) @ rotation_solver.T
        rest = shifts - np.einsum("nij,kj->kni", by_rotation, common)
        both = np.concatenate([common[:, None], rest], axis=1)
        return np.asarray(np.nan_to_num(np.linalg.norm(both, axis=-1), nan=np.pi))

    def differences(lenses: Sequence[Lens]) -> Floats:
        return magnitudes(np.array([lens.unproject(pixels) - rays for lens in lenses]))

    jackknife_factor = np.sqrt(1 - 1 / len(chosen.fold_lenses))
    estimates = [
        np.linalg.norm(magnitudes(_propagate_covariance(fit, rays)), axis=0),
        np.linalg.norm(differences(chosen.fold_lenses), axis=0) * jackknife_factor,
    ]
    plausible = _near_best(scores, _PLAUSIBLE_RATIO)
    if others := [score.fit.lens for score in plausible if score is not chosen]:
        estimates.append(np.median(differences(others), axis=0))
    worst_deg = np.degrees(np.max(estimates, axis=0)).clip(max=180)
    by_angle = np.full(len(ANGLES_DEG), np.nan)
    np.fmax.at(by_angle, angles_deg.astype(int), worst_deg[1:])
    return Uncertainty((min_deg, max_deg), float(worst_deg[0]), by_angle)


def _sample_rays(lens: Lens, size_px: Size) -> Floats:
    """Samples rays on rings, and on lines into the image's corners, which the rings would miss."""
    rings = ray_rings(np.radians(ANGLES_DEG), _RAYS_PER_RING)
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * np.subtract(size_px, 1)
    lines = corners + np.linspace(0, 0.5, 100)[:, None, None] * (lens.center_px - corners)
    rays = np.concatenate([rings.reshape(-1, 3), lens.unproject(lines).reshape(-1, 3)])
    return np.asarray(rays[in_image(lens.project(rays), size_px)])


def _propagate_covariance(fit: Fit, rays: Floats) -> Floats:
    """Computes the (P, rays, 3) shifts of the rays for one sigma along each principal axis."""
    variances, axes = np.linalg.eigh(fit.covariance())
    by_ray = np.nan_to_num(fit.ray_jacobian(rays))
    shifts = np.linalg.pinv(by_ray, 1e-4) @ fit.lens_jacobian(rays) @ axes
    return np.asarray(shifts * np.sqrt(np.abs(variances))).transpose(2, 0, 1)


def find_second_lens(fit: Fit) -> Bools | None:
    """Marks the views that come from another lens than the first; None if one lens explains all.

    One lens can fit views from two cameras or settings tolerably, and be wrong for both.
    """
    results = [result for split in _initial_splits(fit) if (result := _cluster_views(fit, split))]
    if not results:
        return None
    rms_px, split = min(results, key=lambda result: result[0])
    return split ^ split[0] if rms_px < _MAX_TWO_LENS_RMS_RATIO * fit.rms_px else None


def _initial_splits(fit: Fit) -> list[Bools]:
    """Halves the views by their order, and by their gradients in focal length and centre."""
    jacobian = fit.lens_jacobian(fit.camera_points)[..., :4]
    by_corner = np.nan_to_num(np.einsum("nip,ni->np", jacobian, fit.residuals))
    gradients = fit.observations.sum_by_view(by_corner)
    gradients /= np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-12
    components = np.linalg.svd(gradients, full_matrices=False)[0].T[:2]
    return [keys > np.median(keys) for keys in (np.arange(len(gradients)), *components)]


def _cluster_views(fit: Fit, split: Bools) -> tuple[float, Bools] | None:
    """Moves each view to the better of two lenses, as k-means would. Returns the RMS and split."""
    for _ in range(_CLUSTER_ROUNDS):
        if min(split.sum(), (~split).sum()) < _MIN_CLUSTER_VIEWS:
            return None
        first, second = _fit_lens_to(fit, ~split), _fit_lens_to(fit, split)
        previous, split = split, np.less(second.view_rms_px, first.view_rms_px)
        if (split == previous).all():
            break
    rays = (each.lens.unproject(fit.observations.pixels) for each in (first, second))
    if np.degrees(np.median(np.nan_to_num(angle_between(*rays)))) < _MIN_TWO_LENS_DIFFERENCE_DEG:
        return None
    errors_px = np.where(split[fit.observations.view_indices], second.errors_px, first.errors_px)
    return rms(errors_px), split


def _fit_lens_to(fit: Fit, views: Bools) -> Fit:
    """Fits the lens to the marked views alone, and then the poses of all views through it."""
    parameters = adjust(fit.select_views(views), steps=_CLUSTER_FIT_STEPS).parameters
    return adjust(replace(fit, parameters=parameters), fix_lens=True, steps=_CLUSTER_FIT_STEPS)
