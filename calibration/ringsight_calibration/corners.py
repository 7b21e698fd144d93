"""Measures corners in the view that faces the board, where the lens has straightened it.

There a corner is the same after half a turn, whatever the blur, glare or gamma. So the centre of
that symmetry is the corner, with no bias from bent edges. The lens only shapes the window: the
position comes from the image.
"""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Bools, Floats, Ints
from ringsight.geometry.lens import Lens
from ringsight_calibration.board import Corners
from ringsight_calibration.sampling import levels_at

# The window is a cross along the four edges: (arms, along, across, 2). Opposite arms come last.
_ARM = np.stack(np.meshgrid(np.linspace(0.1, 1, 9), np.linspace(-1, 1, 10), indexing="ij"), -1)
_ARM_LENGTH = (0.45, 24.0)  # in squares, and at most in pixels
_ARM_HALF_WIDTH = (0.25, 6.0)
_MARKER_MARGIN = 0.09  # of a square: the white around a ChArUco marker
_STEPS = 12
_SETTLED_PX = 0.003
_MOST_SHIFT = 0.3  # of a square
_MOST_ASYMMETRY = 0.5
_WEAKEST_ARM = 0.25  # of the strongest
_LEAST_CONTRAST = 2.0  # grey levels
_NEXT = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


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
        return bool(
            np.median(np.ptp(light, axis=1)) > 0.4 * (np.median(light.max(1) - np.median(dark)))
        )

    def measure(self, grid: Ints, starts: Floats, has_markers: bool) -> tuple[Floats, Floats]:
        """Each corner's pixel, and its contrast, signed by which squares are dark; 0 if none."""
        predicted = self.pixels_of(grid)
        axes = np.stack([self.pixels_of(grid + 0.01 * e) - predicted for e in np.eye(2)], -1) / 0.01
        square_px = np.linalg.norm(axes, axis=1)
        length, width = (
            np.fmin(most, px / square_px) for most, px in (_ARM_LENGTH, _ARM_HALF_WIDTH)
        )
        if has_markers:
            width = np.minimum(width, _MARKER_MARGIN)
        along_x = _ARM * np.column_stack([length[:, 0], width[:, 1]])[:, None, None]
        along_y = (_ARM * np.column_stack([length[:, 1], width[:, 0]])[:, None, None])[..., ::-1]
        arms = np.stack([along_x, along_y, -along_x, -along_y], axis=1).reshape(len(grid), 4, -1, 2)
        window = self.pixels_of(grid[:, None, None] + arms) - predicted[:, None, None]

        pixels = self._centers_of_symmetry(starts, window.reshape(len(grid), 2, -1, 2))
        levels = levels_at(self.picture, pixels[:, None, None] + window)
        contrasts, sound = _judged(levels)
        near = np.linalg.norm(pixels - starts, axis=1) < _MOST_SHIFT * square_px.min(axis=1)
        return pixels, np.where(sound & near, contrasts, 0) * (-1.0) ** grid.sum(axis=1)

    def _centers_of_symmetry(self, starts: Floats, window: Floats) -> Floats:
        """Gauss-Newton on the differences between opposite samples."""
        centers = starts.copy()
        active = np.arange(len(starts))
        for _ in range(_STEPS):
            at = centers[active, None, None] + window[active]
            gaps, *slopes = (
                np.nan_to_num(values[:, 0] - values[:, 1])
                for values in (
                    levels_at(self.picture, at),
                    *(
                        levels_at(self.picture, at + e) - levels_at(self.picture, at - e)
                        for e in np.eye(2) / 2
                    ),
                )
            )
            rows = np.stack(slopes, axis=-1)
            typical = np.abs(gaps).mean(axis=1, keepdims=True) + 0.5
            weighted = (rows / (1 + (gaps / (4 * typical)) ** 2)[..., None]).transpose(0, 2, 1)
            steps = np.linalg.solve(weighted @ rows + 1e-6 * np.eye(2), weighted @ gaps[..., None])
            centers[active] -= steps[..., 0].clip(-2, 2)
            active = active[np.abs(steps).max(axis=(1, 2)) > _SETTLED_PX]
            if not active.size:
                break
        return centers


def _judged(levels: Floats) -> tuple[Floats, Bools]:
    """The contrast across the edges, and whether all four edges are there and alike."""
    seen = np.isfinite(levels[:, :2] + levels[:, 2:])
    seen = np.concatenate([seen, seen], axis=1)
    counts = np.maximum(seen.sum(axis=2, keepdims=True), 1)
    levels = np.where(seen, levels, 0)
    centred = (levels - levels.sum(axis=2, keepdims=True) / counts) * seen
    edges = (centred * np.sign(_ARM[..., 1]).ravel() / counts).sum(axis=2)
    contrasts = edges.mean(axis=1)
    asymmetry = (np.abs(levels[:, :2] - levels[:, 2:]) / counts[:, :2]).sum(axis=2).mean(axis=1) / 2
    weakest = (edges * np.sign(contrasts)[:, None]).min(axis=1)
    sound = (weakest > _WEAKEST_ARM * np.abs(edges).max(axis=1)) & (seen.mean(axis=(1, 2)) > 0.25)
    return contrasts, sound & (
        np.abs(contrasts) > np.fmax(_LEAST_CONTRAST, asymmetry / _MOST_ASYMMETRY)
    )


def measured(view: FacingView, seed: Corners, most_rounds: int) -> Corners | None:
    """The seed's corners to a fraction of a pixel, and all that can be reached from them."""
    has_markers = view.has_markers(seed.grid)
    pixels, contrasts = view.measure(seed.grid, seed.pixels, has_markers)
    polarity = np.sign(np.sign(contrasts).sum())
    sound = contrasts * polarity > 0
    grid, pixels = seed.grid[sound], pixels[sound]
    tried = set(map(tuple, grid.tolist()))
    newest, newest_pixels = grid, pixels
    for _ in range(most_rounds):
        # What the lens gets wrong at a corner, it gets wrong at the next one too.
        misses = newest_pixels - view.pixels_of(newest)
        beside = {
            tuple(place): miss
            for places, miss in zip((newest[:, None] + _NEXT).tolist(), misses, strict=True)
            for place in places
            if tuple(place) not in tried
        }
        if not beside:
            break
        tried.update(beside)
        places = np.array(list(beside))
        starts = view.pixels_of(places) + np.array(list(beside.values()))
        found, contrasts = view.measure(places, starts, has_markers)
        newest, newest_pixels = places[contrasts * polarity > 0], found[contrasts * polarity > 0]
        grid, pixels = np.vstack([grid, newest]), np.vstack([pixels, newest_pixels])
    return Corners(grid, pixels) if len(grid) else None
