"""What to capture next."""

from collections.abc import Iterator

import numpy as np

from ringsight.geometry.lens import angle_between
from ringsight_calibration.calibration import Calibration
from ringsight_calibration.shots import pose_groups, usable

_SECTORS = (
    "right",
    "lower right",
    "bottom",
    "lower left",
    "left",
    "upper left",
    "top",
    "upper right",
)
_WIDE_GAP_DEG = 12
_NOTABLE_LOSS_DEG = 3
_LEAST_SECTOR_SHARE = 0.015
_TILTED_DEG = 25
_ENOUGH_TILTED = 3
_ENOUGH_POSES = 10
_OVERFITTED = 1.2  # held-out over fitted error
_NOTABLE_ERROR_DEG = 0.5
_POOR_RMS_SHARE = 0.0006  # of the image's diagonal


def advice_for(calibration: Calibration) -> list[str]:
    return [*_on_quality(calibration), *_on_coverage(calibration)]


def _on_coverage(calibration: Calibration) -> Iterator[str]:
    fit = calibration.chosen.fit
    for covered, pictured, valid, where in zip(
        calibration.trust.covered_deg,
        calibration.pictured_deg,
        calibration.valid_deg,
        ("centre", "rim"),
        strict=True,
    ):
        is_cut = abs(pictured - valid) > _NOTABLE_LOSS_DEG
        if is_cut or abs(pictured - covered) > _WIDE_GAP_DEG:
            cut = f", so the lens is blind past {valid:.0f}" if is_cut else ""
            yield (
                f"Hold the board nearer the {where}: it reached {covered:.0f} degrees off axis and "
                f"the picture about {pictured:.0f}{cut}."
            )
    x, y = (fit.bundle.pixels - fit.lens.center_px).T
    sectors = np.rint(np.arctan2(y, x) / (2 * np.pi) * len(_SECTORS)).astype(int) % len(_SECTORS)
    shares = np.bincount(sectors, minlength=len(_SECTORS)) / len(sectors)
    if empty := [_SECTORS[index] for index in np.flatnonzero(shares < _LEAST_SECTOR_SHARE)]:
        yield f"Add views at the image's {', '.join(empty)}."


def _on_quality(calibration: Calibration) -> Iterator[str]:
    fit, trust = calibration.chosen.fit, calibration.trust
    if fit.rms_px > _POOR_RMS_SHARE * np.hypot(*usable(calibration.shots)[0].size_px):
        yield (
            f"The fit is poor, at {fit.rms_px:.1f} px, so rays may be further off than estimated: "
            "use a flat board and one camera, without zoom or stabilisation."
        )
    sight_lines = fit.bundle.sums(fit.bundle.in_camera(fit.poses))
    tilts_deg = 90 - np.abs(90 - np.degrees(angle_between(sight_lines, fit.poses[..., 2])))
    if (tilts_deg > _TILTED_DEG).sum() < _ENOUGH_TILTED:
        yield "Add views with the board tilted by 30 to 45 degrees."
    poses = max(pose_groups(usable(calibration.shots))) + 1
    if poses < _ENOUGH_POSES or calibration.chosen.held_out_px > _OVERFITTED * fit.rms_px:
        yield f"Add more views: the fit still leans on each of these {poses} poses."
    if trust.total_error_deg > _NOTABLE_ERROR_DEG:
        yield (
            f"Rays may be {trust.total_error_deg:.1f} degrees off: use a larger, stiffer board, "
            "and check that its squares are square."
        )
