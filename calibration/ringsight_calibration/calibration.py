"""From shots of a board to a lens, or to a refusal."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.lens import Lens
from ringsight_calibration import selection
from ringsight_calibration.adjustment import Fit, adjusted, posed, refitted
from ringsight_calibration.board import Board, Corners
from ringsight_calibration.bundle import Bundle
from ringsight_calibration.corners import FacingView, measured
from ringsight_calibration.errors import CalibrationError
from ringsight_calibration.models import FLEXIBLE
from ringsight_calibration.picture import pictured_deg
from ringsight_calibration.sampling import smoothed
from ringsight_calibration.second_look import SecondLook
from ringsight_calibration.selection import Trial
from ringsight_calibration.shots import NO_BOARD, Shot, corners_of, missed, pose_groups, usable
from ringsight_calibration.start import rough_fit
from ringsight_calibration.trust import Trust, assess
from ringsight_calibration.two_lenses import views_of_another_lens

_log = logging.getLogger(__name__)

_LEAST_POSES = 5
_LEAST_SEED = 6  # corners: two squares
_MISFIT_IN_MEDIANS = 4
_NEVER_A_MISFIT_PX = 0.5
_MOST_MISFIT_SHARE = 1 / 3
_MOST_RMS_SHARE = 0.003  # of the image's diagonal
_MOST_ERROR_DEG = 2.0
_VARY = "take 10 to 20 with the board near, tilted in different ways and all around the image"


@dataclass(frozen=True, eq=False)
class Calibration:
    shots: list[Shot]
    trials: list[Trial]
    chosen: Trial  # its views are the usable shots
    trust: Trust
    pictured_deg: tuple[float, float]

    @property
    def valid_deg(self) -> tuple[float, float]:
        lows, highs = zip(self.trust.valid_deg, self.pictured_deg, strict=True)
        return max(lows), min(highs)

    @property
    def lens(self) -> Lens:
        size_px = usable(self.shots)[0].size_px
        return replace(self.chosen.fit.lens, size_px=size_px, valid_deg=self.valid_deg)


def calibrate(shots: list[Shot], board: Board) -> Calibration:
    """Changes the shots: their corners become exact, and those not used are told why."""
    size_px = _found(shots, board)[0].size_px
    fit = rough_fit(Bundle(corners_of(usable(shots))), size_px)
    for shot, pose in zip(usable(shots), fit.poses, strict=True):
        _measure(shot, shot.corners, fit.lens, pose, board)
    board = _as_seen(board, corners_of(_found(shots, board)))

    fit = adjusted(posed(fit, _bundle(shots, board)))
    _look_again(shots, fit, board)
    _require_poses(shots)
    fit = _without_misfits(shots, adjusted(posed(fit, _bundle(shots, board))))
    _require_poses(shots)

    trials = selection.try_models(fit, pose_groups(usable(shots)))
    chosen = selection.chosen(trials)
    if chosen.fit.rms_px > _MOST_RMS_SHARE * np.hypot(*size_px):
        raise CalibrationError(
            f"no lens fits these views better than to {chosen.fit.rms_px:.1f} px; use a flat board "
            "with square squares, and turn off stabilisation, zoom and dewarping"
        )
    if (other := views_of_another_lens(chosen.fit)) is not None:
        views = usable(shots)
        raise CalibrationError(
            f"{other.sum()} of {len(views)} views, such as {views[other.argmax()].name}, are from "
            f"another lens than {views[0].name}; use one camera at one setting"
        )
    trust = assess(chosen, selection.rivals(trials), size_px)
    if not (error_deg := trust.total_error_deg) <= _MOST_ERROR_DEG:
        raise CalibrationError(
            f"the views are too alike, or disagree: rays could be {error_deg:.1f} degrees off; "
            f"check that the board is flat and its squares square, and {_VARY}"
        )
    pictured = pictured_deg(usable(shots), chosen.fit.lens, trust.covered_deg)
    return Calibration(shots, trials, chosen, trust, pictured)


def _found(shots: list[Shot], board: Board) -> list[Shot]:
    if not usable(shots):
        raise CalibrationError(
            f"no {board} board is in any of the {len(shots)} views; --board counts inner corners, "
            "and the squares must be sharp and 8 pixels wide or more"
        )
    return usable(shots)


def _bundle(shots: list[Shot], board: Board) -> Bundle:
    for shot in usable(shots):
        shot.corners = shot.corners and board.trimmed(shot.corners)
    return Bundle(corners_of(usable(shots)))


def _measure(shot: Shot, seed: Corners | None, lens: Lens, pose: Floats, board: Board) -> None:
    assert shot.gray is not None
    view = FacingView(smoothed(shot.gray, 1.0), lens, pose)
    shot.corners = seed and measured(view, seed, most_rounds=sum(board.span))
    shot.rejection = None if shot.corners and board.is_enough(shot.corners) else NO_BOARD


def _look_again(shots: list[Shot], fit: Fit, board: Board) -> None:
    second_look = SecondLook(fit.lens, usable(shots)[0].size_px)

    def grow(shot: Shot, seed: Corners | None) -> None:
        if seed and len(seed) >= _LEAST_SEED:
            _measure(shot, seed, fit.lens, posed(fit, Bundle([seed])).poses[0], board)

    for shot in missed(shots):
        grow(shot, shot.corners)
        if shot.rejection and shot.gray is not None:
            grow(shot, second_look.find(shot.gray, board))


def _as_seen(board: Board, views: list[Corners]) -> Board:
    """Refuses a board that the images contradict, unless it was only counted in squares."""
    span, count = Counter(view.span for view in views).most_common(1)[0]
    seen = Board(*span)
    is_smaller = span != board.span and not any(view.span == board.span for view in views)
    if is_smaller and span == (board.span[0] - 1, board.span[1] - 1):
        _log.info("%s counts the squares: the board has %s inner corners", board, seen)
        return seen
    whole = sum(view.span == span and len(view) == seen.count for view in views)
    larger = sum(len(view) - len(board.trimmed(view)) >= board.span[1] for view in views)
    if max(larger, whole * is_smaller) > len(views) / 2:
        raise CalibrationError(
            f"the board has {seen} inner corners in {count} of {len(views)} views, not {board}; "
            f"count them again, or pass --board {seen}"
        )
    return board


def _require_poses(shots: list[Shot]) -> None:
    views = usable(shots)
    if len(views) < _LEAST_POSES:
        raise CalibrationError(
            f"too few views: {len(views)} of {len(shots)} show the board well, and "
            f"{_LEAST_POSES} are needed; {_VARY}"
        )
    if (count := max(pose_groups(views)) + 1) < _LEAST_POSES:
        raise CalibrationError(
            f"the {len(views)} views are too alike: only {count} of them differ, and "
            f"{_LEAST_POSES} must; {_VARY}"
        )


def _without_misfits(shots: list[Shot], fit: Fit) -> Fit:
    """Judged by the most flexible model, so that no view is blamed for a model's stiffness."""
    views = usable(shots)
    errors_px = min(refitted(fit, FLEXIBLE), fit, key=lambda f: np.median(f.errors_px)).views_rms_px
    usual_px = float(np.median(errors_px))
    for shot, error_px in zip(views, errors_px, strict=True):
        if error_px > max(_MISFIT_IN_MEDIANS * usual_px, _NEVER_A_MISFIT_PX):
            shot.rejection = (
                f"fits to {error_px:.1f} px, and the others to {usual_px:.2f}: "
                "bent, moving, or from another lens"
            )
    kept = [index for index, shot in enumerate(views) if shot.rejection is None]
    if len(views) - len(kept) > _MOST_MISFIT_SHARE * len(views):
        raise CalibrationError(
            f"{len(views) - len(kept)} of {len(views)} views do not fit the lens of the others; "
            "use one camera at one setting, and hold a flat board still"
        )
    return adjusted(fit.on_views(kept))
