"""Measures corners in the view that faces the board, where the lens has straightened it.

There a corner is the same after half a turn, whatever the blur, glare or gamma. So the centre of
that symmetry is the corner, with no bias from bent edges. The lens only shapes the window: the
position comes from the image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.geometry.lens import Lens
from ringsight_calibration.board import Corners
from ringsight_calibration.sampling import levels_at

# The window is a cross on the four edges. This is one arm: (along, across, 2).
_ARM = np.stack(np.meshgrid(np.linspace(0.1, 1, 9), np.linspace(-1, 1, 10), indexing="ij"), -1)
_ARM_LENGTH = (0.45, 24.0)  # in squares, and at most in pixels
_ARM_HALF_WIDTH = (0.25, 6.0)
_MARKER_MARGIN = 0.09  # of a square: the white around a ChArUco marker
_SMALL_WINDOW = 0.4
_STEPS = 12
_SETTLED_PX = 0.003
_MOST_SHIFT = 0.3  # of a square, from the start; twice that from the prediction
_COVERED_IN_MEDIANS = 8  # a corner this much less symmetric than the others is partly hidden
_MOST_ASYMMETRY = (0.08, 0.6)  # the least and the most that this may come to
_WEAKEST_ARM = 0.25  # of the strongest
_LEAST_CONTRAST = 2.0  # grey levels
_NEXT = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


class _Readings(NamedTuple):
    pixels: Floats
    polarities: Floats  # 1 or -1, by which squares are dark; 0 where there is no corner
    asymmetries: Floats  # as shares of the contrast


@dataclass(frozen=True, eq=False)
class FacingView:
    picture: Floats
    lens: Lens
    pose: Floats

    def pixels_of(self, places: Floats | Ints) -> Floats:
        return self.lens.project(places @ self.pose[:, :2].T + self.pose[:, 3])

    def has_markers(self, grid: Ints) -> bool:
        """Whether the light squares hold something dark."""
        inside = np.stack(np.meshgrid(*[np.linspace(0.3, 0.7, 4)] * 2), -1).reshape(-1, 2)
        first = grid[(grid < grid.max(axis=0)).all(axis=1)]
        levels = np.nan_to_num(levels_at(self.picture, self.pixels_of(first[:, None] + inside)))
        colors = [levels[first.sum(axis=1) % 2 == parity] for parity in (0, 1)]
        if not all(map(len, colors)):
            return False
        dark, light = sorted(colors, key=np.mean)
        contrast = np.median(light.max(axis=1)) - np.median(dark)
        return bool(np.median(np.ptp(light, axis=1)) > 0.4 * contrast)

    def read(self, grid: Ints, starts: Floats, has_markers: bool, size: float = 1) -> _Readings:
        predicted = self.pixels_of(grid)
        steps = np.stack([self.pixels_of(grid + 0.01 * e) - predicted for e in np.eye(2)], axis=-1)
        square_px = np.linalg.norm(steps, axis=1) / 0.01
        length = size * np.fmin(_ARM_LENGTH[0], _ARM_LENGTH[1] / square_px)
        most_width = _MARKER_MARGIN if has_markers else _ARM_HALF_WIDTH[0]
        width = size * np.fmin(most_width, _ARM_HALF_WIDTH[1] / square_px)
        along_x = _ARM * np.column_stack([length[:, 0], width[:, 1]])[:, None, None]
        along_y = (_ARM * np.column_stack([length[:, 1], width[:, 0]])[:, None, None])[..., ::-1]
        arms = np.stack([along_x, along_y, -along_x, -along_y], axis=1).reshape(len(grid), 4, -1, 2)
        window = self.pixels_of(grid[:, None, None] + arms) - predicted[:, None, None]

        pixels = self._centers_of_symmetry(starts, window.reshape(len(grid), 2, -1, 2))
        polarities, asymmetries = _judged(levels_at(self.picture, pixels[:, None, None] + window))
        # One far from its prediction is misnumbered, and will be reached again from its neighbours.
        shifts = np.linalg.norm([pixels - starts, (pixels - predicted) / 2], axis=2).max(axis=0)
        near = shifts < _MOST_SHIFT * square_px.min(axis=1)
        return _Readings(pixels, polarities * near * (-1.0) ** grid.sum(axis=1), asymmetries)

    def _centers_of_symmetry(self, starts: Floats, window: Floats) -> Floats:
        """Gauss-Newton on the gaps between opposite samples."""

        def gaps_at(pixels: Floats) -> Floats:
            levels = levels_at(self.picture, pixels)
            return np.asarray(levels[:, 0] - levels[:, 1])

        centers = starts.copy()
        active = np.arange(len(starts))
        for _ in range(_STEPS):
            at = centers[active, None, None] + window[active]
            gaps = np.nan_to_num(gaps_at(at))
            slopes = np.stack([gaps_at(at + e) - gaps_at(at - e) for e in np.eye(2) / 2], axis=-1)
            slopes = np.nan_to_num(slopes)
            scale = 4 * np.abs(gaps).mean(axis=1, keepdims=True) + 2
            weighted = (slopes / (1 + (gaps / scale) ** 2)[..., None]).transpose(0, 2, 1)
            steps = np.linalg.solve(
                weighted @ slopes + 1e-6 * np.eye(2), weighted @ gaps[..., None]
            )
            centers[active] -= steps[..., 0].clip(-2, 2)
            active = active[np.abs(steps).max(axis=(1, 2)) > _SETTLED_PX]
            if not active.size:
                break
        return centers


def _judged(levels: Floats) -> tuple[Floats, Floats]:
    """Polarities and asymmetries, from the (corners, arms, samples) of each window."""
    gaps = np.abs(levels[:, :2] - levels[:, 2:])
    seen = np.tile(np.isfinite(gaps), (1, 2, 1))
    counts = np.maximum(seen.sum(axis=2, keepdims=True), 1)
    levels = np.where(seen, levels, 0)
    centred = (levels - levels.sum(axis=2, keepdims=True) / counts) * seen
    edges = (centred * np.sign(_ARM[..., 1]).ravel() / counts).sum(axis=2)
    polarities, contrasts = np.sign(edges.sum(axis=1)), np.abs(edges.mean(axis=1))
    alike = (edges * polarities[:, None]).min(axis=1) > _WEAKEST_ARM * np.abs(edges).max(axis=1)
    sound = alike & (contrasts > _LEAST_CONTRAST) & (seen.mean(axis=(1, 2)) > 0.25)
    asymmetries = np.nansum(gaps / counts[:, :2], axis=2).max(axis=1) / 2
    return polarities * sound, asymmetries / np.maximum(contrasts, _LEAST_CONTRAST)


def measured(view: FacingView, seed: Corners, most_rounds: int) -> Corners | None:
    """The seed's corners to a fraction of a pixel, and all that can be reached from them."""
    has_markers = view.has_markers(seed.grid)
    first = view.read(seed.grid, seed.pixels, has_markers)
    polarity = np.sign(first.polarities.sum())
    most = np.clip(_COVERED_IN_MEDIANS * np.median(first.asymmetries), *_MOST_ASYMMETRY)

    def clear(grid: Ints, readings: _Readings) -> Corners:
        # A smaller window may keep clear of a finger, or of the lens's rim.
        covered = (readings.polarities * polarity > 0) & (readings.asymmetries > most)
        if covered.any():
            again = view.read(grid[covered], readings.pixels[covered], has_markers, _SMALL_WINDOW)
            for values, better in zip(readings, again, strict=True):
                values[covered] = better
        kept = (readings.polarities * polarity > 0) & (readings.asymmetries <= most)
        return Corners(grid[kept], readings.pixels[kept])

    rounds = [clear(seed.grid, first)]
    tried = set(map(tuple, rounds[0].grid.tolist()))
    for _ in range(most_rounds):
        newest = rounds[-1]
        # What the lens gets wrong at a corner, it gets wrong at the next one too.
        misses = newest.pixels - view.pixels_of(newest.grid)
        beside = {
            tuple(place): miss
            for places, miss in zip((newest.grid[:, None] + _NEXT).tolist(), misses, strict=True)
            for place in places
            if tuple(place) not in tried
        }
        if not beside:
            break
        tried.update(beside)
        grid = np.array(list(beside))
        starts = view.pixels_of(grid) + np.array(list(beside.values()))
        rounds.append(clear(grid, view.read(grid, starts, has_markers)))
    return (
        Corners(np.vstack([r.grid for r in rounds]), np.vstack([r.pixels for r in rounds])) or None
    )
