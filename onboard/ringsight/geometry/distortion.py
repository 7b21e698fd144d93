"""Distortion that is not symmetric about the axis, and its inverse."""

from collections.abc import Callable

import numpy as np

from ringsight.arrays import Floats

_NEWTON_STEPS = 20
_CONVERGED = 1e-9
_NUDGE = 1e-7


def tangential_shift(plane: Floats, p1: float, p2: float) -> Floats:
    """Brown's decentring, with OpenCV's order of the two coefficients."""
    x, y = plane.T
    squared, gain = x * x + y * y, 2 * (p1 * y + p2 * x)
    return np.column_stack([x * gain + squared * p2, y * gain + squared * p1])


def undistorted(distort: Callable[[Floats], Floats], target: Floats, guess: Floats) -> Floats:
    """The points that `distort` takes to `target`; NaN where Newton's method finds none."""
    plane = guess.copy()
    active = np.arange(len(target))
    for _ in range(_NEWTON_STEPS):
        reached = distort(plane[active])
        open_ = ~(np.abs(reached - target[active]).max(axis=1) < _CONVERGED)
        active, reached = active[open_], reached[open_]
        if not active.size:
            break
        error_x, error_y = (target[active] - reached).T
        (a, c), (b, d) = (
            (distort(plane[active] + nudge) - reached).T / _NUDGE for nudge in _NUDGE * np.eye(2)
        )
        step = np.column_stack([d * error_x - b * error_y, a * error_y - c * error_x])
        plane[active] += step / (a * d - b * c)[:, None]
    plane[active] = np.nan
    return plane
