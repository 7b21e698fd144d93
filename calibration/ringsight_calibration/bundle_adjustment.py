"""Robust bundle adjustment, by Levenberg-Marquardt on the Cauchy loss, and its initialisation.

Each pose affects only its own view, so the poses are eliminated view by view (the Schur
complement). That makes a step cheap enough to cross-validate every model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.spatial.transform import Rotation

from ringsight.arrays import Bools, Floats, Size
from ringsight.errors import LensError
from ringsight.geometry.lens import Lens, off_axis
from ringsight_calibration.board import Observations
from ringsight_calibration.models import INITIAL_MODEL, LensModel

_DIFFERENCE_STEP = 1e-6
_LOSS_SCALE_MEDIANS = 3  # the Cauchy loss then keeps nearly all the efficiency of least squares
_MIN_LOSS_SCALE_PX = 0.02
_UNPROJECTABLE_ERROR_PX = 1e3
_COST_TOLERANCE = 1e-4  # relative
_MIN_DAMPING, _MAX_DAMPING = 1e-12, 1e3
_OUTERMOST_ANGLES_RAD = np.radians(np.geomspace(8, 165, 18))  # tried for the outermost corner


@dataclass(frozen=True, eq=False)
class Fit:
    """A lens and the boards' poses, with the observations that they should explain."""

    model: LensModel
    parameters: Floats
    observations: Observations
    poses: Floats

    @cached_property
    def lens(self) -> Lens:
        return self.model.lens(self.parameters)

    @cached_property
    def camera_points(self) -> Floats:
        """The (N, 3) corners in the camera's frame."""
        poses, points = self.poses[self.observations.view_indices], self.observations.points
        return np.asarray(np.einsum("nij,nj->ni", poses[..., :3], points) + poses[..., 3])

    @property
    def off_axis_deg(self) -> Floats:
        return np.degrees(off_axis(self.camera_points))

    @cached_property
    def residuals(self) -> Floats:
        """The (N, 2) predicted minus observed pixels; NaN where the lens predicts none."""
        try:
            return self.lens.project(self.camera_points) - self.observations.pixels
        except LensError:  # a step led to invalid parameters
            return np.full_like(self.observations.pixels, np.nan)

    @cached_property
    def errors_px(self) -> Floats:
        return np.asarray(np.nan_to_num(np.hypot(*self.residuals.T), nan=_UNPROJECTABLE_ERROR_PX))

    @property
    def median_error_px(self) -> float:
        return float(np.median(self.errors_px))

    @property
    def rms_px(self) -> float:
        return rms(self.errors_px)

    @property
    def view_rms_px(self) -> list[float]:
        return [rms(errors) for errors in self.observations.split_by_view(self.errors_px)]

    def select_views(self, mask: Bools) -> "Fit":
        observations = Observations(list(compress(self.observations.views, mask)))
        return replace(self, observations=observations, poses=self.poses[mask])

    def lens_jacobian(self, rays: Floats) -> Floats:
        """Computes the (N, 2, P) derivatives of the rays' pixels by the lens parameters."""
        pixels = self.lens.project(rays)
        steps = _DIFFERENCE_STEP * np.maximum(np.abs(self.parameters), 1)
        moved = [self.model.lens(self.parameters + step).project(rays) for step in np.diag(steps)]
        return np.asarray((np.stack(moved, axis=-1) - pixels[..., None]) / steps)

    def ray_jacobian(self, rays: Floats) -> Floats:
        """Computes the (N, 2, 3) derivatives of the rays' pixels by the rays' x, y and z."""
        pixels = self.lens.project(rays[:, None] + _DIFFERENCE_STEP * np.eye(4, 3, -1))
        return np.asarray((pixels[:, 1:] - pixels[:, :1]).transpose(0, 2, 1) / _DIFFERENCE_STEP)

    def covariance(self) -> Floats:
        """Computes the lens parameters' covariance, assuming independent corner errors."""
        system, _ = _NormalEquations(self).eliminate_poses(_MIN_DAMPING)
        return np.asarray(np.linalg.inv(system[:, :-1]) * self.rms_px**2 / 2)


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


class _NormalEquations:
    """The weighted normal equations at one fit, as one (pose, lens, residual) block per view."""

    def __init__(self, fit: Fit, *, fix_lens: bool = False, fix_poses: bool = False) -> None:
        self._fit, points = fit, fit.camera_points
        self._loss_scale_px = max(_LOSS_SCALE_MEDIANS * fit.median_error_px, _MIN_LOSS_SCALE_PX)
        by_pose = np.zeros((len(points), 2, 6))
        by_lens: Floats = np.zeros((len(points), 2, len(fit.parameters)))
        if not fix_poses:
            by_point = fit.ray_jacobian(points)
            levers = points - fit.poses[fit.observations.view_indices, :, 3]
            by_pose = np.concatenate([np.cross(levers[:, None], by_point), by_point], axis=-1)
        if not fix_lens:
            by_lens = fit.lens_jacobian(points)
        rows = np.concatenate([by_pose, by_lens, fit.residuals[..., None]], axis=-1)
        rows /= np.hypot(1, fit.errors_px / self._loss_scale_px)[:, None, None]
        rows[np.isnan(rows).any(axis=(1, 2))] = 0
        views = [view.reshape(-1, rows.shape[-1]) for view in fit.observations.split_by_view(rows)]
        self._blocks = np.stack([view.T @ view for view in views])

    def cost(self, fit: Fit) -> float:
        return float(np.log1p((fit.errors_px / self._loss_scale_px) ** 2).sum())

    def eliminate_poses(self, damping: float) -> tuple[Floats, Floats]:
        """Returns the Schur complement, and the matrices that give the poses' steps from it.

        The last column of each is the right-hand side.
        """
        blocks = self._blocks.copy()
        diagonal = np.einsum("vii->vi", blocks)
        diagonal += damping * diagonal + 1e-18
        coupling = np.linalg.solve(blocks[:, :6, :6], blocks[:, :6, 6:])
        return (blocks[:, 6:-1, 6:] - blocks[:, 6:-1, :6] @ coupling).sum(axis=0), coupling

    def step(self, damping: float) -> Fit:
        system, coupling = self.eliminate_poses(damping)
        lens_step = -np.linalg.solve(system[:, :-1], system[:, -1])
        pose_steps = -coupling @ np.append(lens_step, 1)
        poses = self._fit.poses.copy()
        poses[..., :3] = Rotation.from_rotvec(pose_steps[:, :3]).as_matrix() @ poses[..., :3]
        poses[..., 3] += pose_steps[:, 3:]
        return replace(self._fit, parameters=self._fit.parameters + lens_step, poses=poses)


def adjust(fit: Fit, *, fix_lens: bool = False, fix_poses: bool = False, steps: int = 60) -> Fit:
    """Minimises the reprojection error, starting from `fit`, in at most `steps` steps."""
    damping = 1e-7
    for _ in range(steps):
        try:
            equations = _NormalEquations(fit, fix_lens=fix_lens, fix_poses=fix_poses)
            cost = equations.cost(fit)
            while (new_cost := equations.cost(stepped := equations.step(damping))) >= cost:
                damping *= 30
                if damping > _MAX_DAMPING:
                    return fit
        except (np.linalg.LinAlgError, LensError):  # at the limit of the model's valid parameters
            return fit
        fit, damping = stepped, max(damping / 10, _MIN_DAMPING)
        if cost - new_cost < _COST_TOLERANCE * cost:
            break
    return fit


def fit_poses(fit: Fit, observations: Observations) -> Fit:
    """Fits the poses of other views through the fit's lens, which stays fixed."""
    poses = observations.estimate_poses(fit.lens)
    return adjust(replace(fit, observations=observations, poses=poses), fix_lens=True)


def fit_model(fit: Fit, model: LensModel) -> Fit:
    """Fits another model to the same views. The model of `fit` must have a focal factor of 1."""
    focal, _, x, y = fit.parameters[:4].tolist()
    initial = replace(fit, model=model, parameters=model.initial_parameters(focal, (x, y)))
    return adjust(adjust(initial, fix_poses=True, steps=10))


def initial_fit(observations: Observations, size_px: Size) -> Fit:
    """Fits a first lens with no starting guess, by a search over f-theta lenses at two centres."""
    centers = [(np.array(size_px) - 1) / 2, _distortion_center(observations)]
    fits = [
        adjust(_best_f_theta_fit(observations, center), steps=30)
        for center in centers
        if (np.abs(center / size_px - 0.5) < 0.5).all()
    ]
    best = min(fits, key=lambda fit: fit.median_error_px)
    # A pose that was estimated through a poor lens can converge with its tilt reversed.
    again = adjust(fit_poses(best, observations))
    return min(best, again, key=lambda fit: np.log(fit.errors_px + 1).sum())


def _best_f_theta_fit(observations: Observations, center: Floats) -> Fit:
    radius_px = np.linalg.norm(observations.pixels - center, axis=1).max()
    fits = []
    for angle_rad in _OUTERMOST_ANGLES_RAD:
        parameters = INITIAL_MODEL.initial_parameters(radius_px / angle_rad, tuple(center))
        poses = observations.estimate_poses(INITIAL_MODEL.lens(parameters))
        fits.append(Fit(INITIAL_MODEL, parameters, observations, poses))
    return min(fits, key=lambda fit: fit.median_error_px)


def _distortion_center(observations: Observations) -> Floats:
    """Estimates the centre of distortion, after Hartley and Kang.

    A radially symmetric lens moves a corner along its line through the centre. So pixels and board
    points obey p' F x = 0 in each view, and the centre is F's left null vector.
    """
    mean, scale = observations.pixels.mean(axis=0), observations.pixels.std(axis=0).max()
    matrices = []
    for view in observations.views:
        pixels = np.column_stack([(view.pixels - mean) / scale, np.ones(len(view))])
        points = view.points - view.points.mean(axis=0) + (0, 0, 1)
        rows = (pixels[:, :, None] * points[:, None]).reshape(-1, 9)
        matrices.append(np.linalg.eigh(rows.T @ rows)[1][:, 0].reshape(3, 3))
    stacked = np.hstack(matrices)
    return np.asarray(mean + scale * np.linalg.lstsq(stacked[:2].T, -stacked[2], rcond=None)[0])
