"""Robust bundle adjustment: Levenberg-Marquardt on Cauchy's loss.

Each pose concerns only its own view, so the poses are eliminated view by view (the Schur
complement). That makes a step cheap enough to cross-validate every model.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from ringsight.arrays import Floats
from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight_calibration.bundle import Bundle
from ringsight_calibration.models import Model

_NUDGE = 1e-6
_SCALE_IN_MEDIANS = 3  # Cauchy's loss then keeps nearly all the precision of least squares
_LEAST_SCALE_PX = 0.02
_UNSEEN_PX = 1e3  # the error of a corner that the lens cannot project
_CONVERGED = 1e-4  # of the cost
_DAMPINGS = (1e-12, 1e3)


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    parameters: Floats
    bundle: Bundle
    poses: Floats

    @cached_property
    def lens(self) -> Lens:
        return self.model.lens(self.parameters)

    @cached_property
    def residuals(self) -> Floats:
        try:
            return self.bundle.residuals(self.lens, self.poses)
        except LensError:  # a step led to no lens at all
            return np.full_like(self.bundle.pixels, np.nan)

    @cached_property
    def errors_px(self) -> Floats:
        return np.asarray(np.nan_to_num(np.hypot(*self.residuals.T), nan=_UNSEEN_PX))

    @property
    def rms_px(self) -> float:
        return rms(self.errors_px)

    @property
    def views_rms_px(self) -> list[float]:
        return [rms(errors) for errors in self.bundle.by_view(self.errors_px)]

    def on_views(self, indices: list[int]) -> "Fit":
        return replace(self, bundle=self.bundle.subset(indices), poses=self.poses[indices])

    def lens_slopes(self, rays: Floats) -> Floats:
        """(N, 2, parameters): how each parameter moves the rays' pixels."""
        pixels = self.lens.project(rays)
        nudges = _NUDGE * np.maximum(np.abs(self.parameters), 1)
        moved = [
            self.model.lens(self.parameters + nudge).project(rays) for nudge in np.diag(nudges)
        ]
        return np.asarray((np.stack(moved, axis=-1) - pixels[..., None]) / nudges)


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def ray_slopes(lens: Lens, rays: Floats) -> Floats:
    """(N, 2, 3): how a ray's x, y and z move its pixel."""
    pixels = lens.project(rays[:, None] + _NUDGE * np.eye(4, 3, -1))
    return np.asarray((pixels[:, 1:] - pixels[:, :1]).transpose(0, 2, 1) / _NUDGE)


class _Equations:
    """The normal equations at one fit."""

    def __init__(self, fit: Fit, *, move_lens: bool = True, move_poses: bool = True) -> None:
        self._fit, bundle = fit, fit.bundle
        self.scale_px = max(_SCALE_IN_MEDIANS * float(np.median(fit.errors_px)), _LEAST_SCALE_PX)
        points = bundle.in_camera(fit.poses)
        by_pose = np.zeros((len(points), 2, 6))
        by_lens: Floats = np.zeros((len(points), 2, len(fit.parameters)))
        if move_poses:
            slopes = ray_slopes(fit.lens, points)
            levers = points - fit.poses[bundle.owners, :, 3]
            by_pose = np.concatenate([np.cross(levers[:, None], slopes), slopes], axis=-1)
        if move_lens:
            by_lens = fit.lens_slopes(points)
        rows = np.concatenate([by_pose, by_lens, fit.residuals[..., None]], axis=-1)
        rows /= np.hypot(1, fit.errors_px / self.scale_px)[:, None, None]
        rows[np.isnan(rows).any(axis=(1, 2))] = 0
        blocks = [view.reshape(-1, rows.shape[-1]) for view in bundle.by_view(rows)]
        self._products = np.stack([block.T @ block for block in blocks])

    def cost(self, fit: Fit) -> float:
        return float(np.log1p((fit.errors_px / self.scale_px) ** 2).sum())

    def reduced(self, damping: float) -> tuple[Floats, Floats]:
        """The lens's own equations, and how each pose follows; the last columns are constants."""
        products = self._products.copy()
        diagonal = np.einsum("vii->vi", products)
        diagonal += damping * diagonal + 1e-18
        following = np.linalg.solve(products[:, :6, :6], products[:, :6, 6:])
        return (products[:, 6:-1, 6:] - products[:, 6:-1, :6] @ following).sum(axis=0), following

    def step(self, damping: float) -> Fit:
        system, following = self.reduced(damping)
        lens_step = -np.linalg.solve(system[:, :-1], system[:, -1])
        pose_steps = -following @ np.append(lens_step, 1)
        poses = self._fit.poses.copy()
        poses[..., :3] = Rotation.from_rotvec(pose_steps[:, :3]).as_matrix() @ poses[..., :3]
        poses[..., 3] += pose_steps[:, 3:]
        return replace(self._fit, parameters=self._fit.parameters + lens_step, poses=poses)


def adjusted(fit: Fit, *, move_lens: bool = True, move_poses: bool = True, steps: int = 60) -> Fit:
    damping = 1e-7
    for _ in range(steps):
        try:
            equations = _Equations(fit, move_lens=move_lens, move_poses=move_poses)
            cost = equations.cost(fit)
            while (new_cost := equations.cost(trial := equations.step(damping))) >= cost:
                damping *= 30
                if damping > _DAMPINGS[1]:
                    return fit
        except (np.linalg.LinAlgError, LensError):  # at the very edge of the model
            return fit
        fit, damping = trial, max(damping / 10, _DAMPINGS[0])
        if cost - new_cost < _CONVERGED * cost:
            break
    return fit


def posed(fit: Fit, bundle: Bundle) -> Fit:
    """The fit's lens, unchanged, with the poses of other views."""
    start = replace(fit, bundle=bundle, poses=bundle.linear_poses(fit.lens))
    return adjusted(start, move_lens=False)


def refitted(fit: Fit, model: Model) -> Fit:
    """The same views through another model. `fit` must be of one whose focal factor is 1."""
    focal, _, x, y = fit.parameters[:4].tolist()
    start = replace(fit, model=model, parameters=model.start(focal, (x, y)))
    return adjusted(adjusted(start, move_poses=False, steps=10))


def covariance(fit: Fit) -> Floats:
    """Of the parameters, if the corners' errors are independent."""
    system, _ = _Equations(fit).reduced(_DAMPINGS[0])
    return np.asarray(np.linalg.inv(system[:, :-1]) * fit.rms_px**2 / 2)
