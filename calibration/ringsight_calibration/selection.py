"""Chooses a model by its error on views that it was not fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.lens import Lens
from ringsight_calibration.adjustment import Fit, adjusted, refitted, rms
from ringsight_calibration.models import MODELS

_FOLDS = 5
_RIVAL = 1.1  # times the least held-out error: the boards hardly tell such models apart
_WORTH_A_TERM = 1.02  # more terms must gain this much, as they extrapolate worse


@dataclass(frozen=True, eq=False)
class Trial:
    fit: Fit  # to all views
    held_out_errors_px: Floats | None = None  # None if it fits too poorly to be worth the test
    fold_lenses: tuple[Lens, ...] = ()

    @property
    def held_out_px(self) -> float:
        return np.inf if self.held_out_errors_px is None else rms(self.held_out_errors_px)


def folds_of(groups: list[int]) -> list[list[int]]:
    """The views to hold out together. Those of one group would vouch for each other."""
    count = min(_FOLDS, max(groups) + 1)
    return [[i for i, group in enumerate(groups) if group % count == fold] for fold in range(count)]


def try_models(start: Fit, groups: list[int]) -> list[Trial]:
    """In the order of MODELS."""
    fits = [refitted(start, model) for model in MODELS]
    trials: dict[Fit, Trial] = {}
    for fit in sorted(fits, key=lambda fit: fit.rms_px):
        least_px = min((trial.held_out_px for trial in trials.values()), default=np.inf)
        hopeless = fit.rms_px > _RIVAL * least_px
        trials[fit] = Trial(fit) if hopeless else _cross_validated(fit, folds_of(groups))
    return [trials[fit] for fit in fits]


def _cross_validated(fit: Fit, folds: list[list[int]]) -> Trial:
    errors_px = np.empty_like(fit.errors_px)
    lenses = []
    for held in folds:
        taught = adjusted(fit.on_views([i for i in range(len(fit.bundle)) if i not in held]))
        tested = adjusted(
            replace(fit.on_views(held), parameters=taught.parameters), move_lens=False
        )
        errors_px[np.isin(fit.bundle.owners, held)] = tested.errors_px
        lenses.append(taught.lens)
    return Trial(fit, errors_px, tuple(lenses))


def chosen(trials: list[Trial]) -> Trial:
    return min(_within(trials, _WORTH_A_TERM), key=lambda t: (len(t.fit.parameters), t.held_out_px))


def rivals(trials: list[Trial]) -> list[Trial]:
    return _within(trials, _RIVAL)


def _within(trials: list[Trial], factor: float) -> list[Trial]:
    least_px = min(trial.held_out_px for trial in trials)
    return [trial for trial in trials if trial.held_out_px <= factor * least_px]
