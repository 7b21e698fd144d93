"""How far a fitted lens's rays may be off, at each angle from the axis.

An error that turns all rays alike is told apart: it acts as an error of the mount, and would
otherwise hide where the fit itself gives out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats, Size
from ringsight.geometry.lens import Lens, in_image, off_axis, ray_rings
from ringsight_calibration.adjustment import Fit, covariance, ray_slopes
from ringsight_calibration.selection import Trial

TOLERANCE_DEG = 1.0
ANGLES_DEG = np.arange(180) + 0.5
_RAYS_A_RING = 36


@dataclass(frozen=True, eq=False)
class Trust:
    covered_deg: tuple[float, float]  # where corners were seen
    axis_error_deg: float
    errors_deg: Floats  # for each of ANGLES_DEG, the worst around; NaN outside the image

    @property
    def covered_error_deg(self) -> float:
        return float(np.nanmedian(self.errors_deg[self._covered]))

    @property
    def total_error_deg(self) -> float:
        return float(np.hypot(self.covered_error_deg, self.axis_error_deg))

    @property
    def _covered(self) -> slice:
        return slice(int(self.covered_deg[0]), int(self.covered_deg[1]) + 1)

    @property
    def valid_deg(self) -> tuple[float, float]:
        """The covered angles, and those next to them for as long as the error is tolerable."""
        sound = self.errors_deg < TOLERANCE_DEG
        low, high = self._covered.start, self._covered.stop
        while low > 0 and sound[low - 1]:
            low -= 1
        while high < len(sound) and sound[high]:
            high += 1
        return float(low), float(high)


def assess(trial: Trial, rivals: list[Trial], size_px: Size) -> Trust:
    """The largest of three estimates: from the corners' noise, the views, and the model."""
    fit = trial.fit
    covered = np.degrees(off_axis(fit.bundle.in_camera(fit.poses)))
    rays = _rays_in_image(fit.lens, size_px)
    pixels = fit.lens.project(rays)
    angles_deg = np.degrees(off_axis(rays))
    is_covered = (angles_deg >= covered.min() - 1) & (angles_deg <= covered.max() + 1)

    def shifts(lenses: Sequence[Lens]) -> Floats:
        return np.array([lens.unproject(pixels) - rays for lens in lenses])

    def sizes(shifts: Floats) -> Floats:
        """(shifts, 1 + rays): each one's common turn, and what is left of it at each ray."""
        turns = np.cross(np.eye(3)[:, None], rays).transpose(1, 2, 0)
        solver = np.linalg.pinv(turns[is_covered].reshape(-1, 3))
        common = np.nan_to_num(shifts[:, is_covered]).reshape(len(shifts), -1) @ solver.T
        rest = shifts - np.einsum("nij,kj->kni", turns, common)
        both = np.concatenate([common[:, None], rest], axis=1)
        return np.asarray(np.nan_to_num(np.linalg.norm(both, axis=-1), nan=np.pi))

    folds = len(trial.fold_lenses)
    estimates = [
        np.linalg.norm(sizes(_shifts_from_noise(fit, rays)), axis=0),
        np.linalg.norm(sizes(shifts(trial.fold_lenses)), axis=0)
        * np.sqrt(1 - 1 / folds),  # jackknife
    ]
    if others := [rival.fit.lens for rival in rivals if rival is not trial]:
        estimates.append(np.median(sizes(shifts(others)), axis=0))
    worst_deg = np.degrees(np.max(estimates, axis=0)).clip(max=180)
    by_angle = np.full(len(ANGLES_DEG), np.nan)
    np.fmax.at(by_angle, angles_deg.astype(int), worst_deg[1:])
    return Trust((covered.min(), covered.max()), float(worst_deg[0]), by_angle)


def _rays_in_image(lens: Lens, size_px: Size) -> Floats:
    """Rings, and spokes into the corners, which the rings would pass by."""
    rings = ray_rings(np.radians(ANGLES_DEG), _RAYS_A_RING)
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * np.subtract(size_px, 1)
    spokes = lens.unproject(
        corners + np.linspace(0, 0.5, 100)[:, None, None] * (lens.center_px - corners)
    )
    rays = np.concatenate([rings.reshape(-1, 3), spokes.reshape(-1, 3)])
    return np.asarray(rays[in_image(lens.project(rays), size_px)])


def _shifts_from_noise(fit: Fit, rays: Floats) -> Floats:
    """(parameters, rays, 3): one standard deviation along each independent direction."""
    variances, directions = np.linalg.eigh(covariance(fit))
    by_ray = np.nan_to_num(ray_slopes(fit.lens, rays))
    shifts = np.linalg.pinv(by_ray, 1e-4) @ fit.lens_slopes(rays) @ directions
    return np.asarray(shifts * np.sqrt(np.abs(variances))).transpose(2, 0, 1)
