"""Refines corners to a fraction of a pixel, and grows the pattern outwards from them.

In the fronto-parallel view of the board a corner is point-symmetric, whatever the blur, glare or
gamma. So the centre of that symmetry is the corner, with no bias from curved edges. The lens and
pose only shape the sampling window: the position comes from the image.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from ringsight.arrays import Floats, Image, Ints
from ringsight.geometry.lens import Lens
from ringsight_calibration.board import Corners

# The window is a cross on the four edges. This is one arm: (along, across, 2).
_ARM = np.stack(np.meshgrid(np.linspace(0.1, 1, 9), np.linspace(-1, 1, 10), indexing="ij"), -1)
_ARM_LENGTH, _MAX_ARM_LENGTH_PX = 0.45, 24.0  # lengths without a unit are in squares
_ARM_HALF_WIDTH, _MAX_ARM_HALF_WIDTH_PX = 0.25, 6.0
_MARKER_MARGIN = 0.09  # the white around a ChArUco marker
_RETRY_WINDOW_SCALE = 0.4
_MAX_ITERATIONS = 12
_TOLERANCE_PX = 0.003
_MAX_SHIFT = 0.3  # from the initial position; twice that from the predicted one
_OCCLUDED_MEDIANS = 8  # a corner this much less symmetric than the others is partly hidden
_MAX_ASYMMETRY_RANGE = (0.08, 0.6)  # the limit that this gives is clipped to these
_MIN_ARM_RATIO = 0.25  # of the weakest arm's contrast to the strongest's
_MIN_CONTRAST = 2.0  # grey levels
_NEIGHBOR_OFFSETS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def gaussian_blur(gray: Image, sigma_px: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(gray.astype(np.float32), (0, 0), sigma_px), np.float32)


def interpolate(image: Floats, pixels: Floats) -> Floats:
    """Samples bilinearly, with NaN outside. OpenCV 4's remap would round to 1/32 of a pixel."""
    rows_columns = np.nan_to_num(pixels.reshape(-1, 2).T[::-1], nan=-9)
    levels = map_coordinates(image, rows_columns, order=1, cval=np.nan)
    return np.asarray(levels).reshape(pixels.shape[:-1])


class _Measurements(NamedTuple):
    pixels: Floats
    polarities: Floats  # 1 or -1, by which squares are dark; 0 where there is no corner
    asymmetries: Floats  # as shares of the contrast


class CornerRefiner:
    """Measures the corners in one image, given a rough lens and the board's pose."""

    def __init__(self, gray: Image, lens: Lens, pose: Floats) -> None:
        self._image, self._lens, self._pose = gaussian_blur(gray, 1.0), lens, pose

    def refine_and_grow(self, seed: Corners, max_rounds: int) -> Corners | None:
        """Refines the seed's corners, and adds all that can be reached from them."""
        has_markers = self._has_markers(seed.grid)
        first = self._measure(seed.grid, seed.pixels, has_markers)
        polarity = np.sign(first.polarities.sum())
        limit = np.clip(_OCCLUDED_MEDIANS * np.median(first.asymmetries), *_MAX_ASYMMETRY_RANGE)

        def keep_visible(grid: Ints, found: _Measurements) -> Corners:
            # A smaller window may keep clear of a finger, or of the lens's rim.
            retry = (found.polarities * polarity > 0) & (found.asymmetries > limit)
            if retry.any():
                again = self._measure(
                    grid[retry], found.pixels[retry], has_markers, _RETRY_WINDOW_SCALE
                )
                for values, new_values in zip(found, again, strict=True):
                    values[retry] = new_values
            kept = (found.polarities * polarity > 0) & (found.asymmetries <= limit)
            return Corners(grid[kept], found.pixels[kept])

        rounds = [keep_visible(seed.grid, first)]
        tried = set(map(tuple, rounds[0].grid.tolist()))
        for _ in range(max_rounds):
            # The lens's error at a corner predicts its error at the neighbours.
            errors = rounds[-1].pixels - self._project(rounds[-1].grid)
            neighbors = (rounds[-1].grid[:, None] + _NEIGHBOR_OFFSETS).tolist()
            frontier = {
                tuple(cell): error
                for cells, error in zip(neighbors, errors, strict=True)
                for cell in cells
                if tuple(cell) not in tried
            }
            if not frontier:
                break
            tried.update(frontier)
            grid = np.array(list(frontier))
            initial = self._project(grid) + np.array(list(frontier.values()))
            rounds.append(keep_visible(grid, self._measure(grid, initial, has_markers)))
        grid = np.vstack([corners.grid for corners in rounds])
        return Corners(grid, np.vstack([corners.pixels for corners in rounds])) or None

    def _project(self, board_points: Floats | Ints) -> Floats:
        return self._lens.project(board_points @ self._pose[:, :2].T + self._pose[:, 3])

    def _has_markers(self, grid: Ints) -> bool:
        """Tells whether the light squares hold something dark, as on a ChArUco board."""
        inside = np.stack(np.meshgrid(*[np.linspace(0.3, 0.7, 4)] * 2), -1).reshape(-1, 2)
        squares = grid[(grid < grid.max(axis=0)).all(axis=1)]
        levels = np.nan_to_num(interpolate(self._image, self._project(squares[:, None] + inside)))
        colors = [levels[squares.sum(axis=1) % 2 == parity] for parity in (0, 1)]
        if not all(map(len, colors)):
            return False
        dark, light = sorted(colors, key=np.mean)
        contrast = np.median(light.max(axis=1)) - np.median(dark)
        return bool(np.median(np.ptp(light, axis=1)) > 0.4 * contrast)

    def _measure(
        self, grid: Ints, initial: Floats, has_markers: bool, window_scale: float = 1
    ) -> _Measurements:
        predicted = self._project(grid)
        steps = np.stack([self._project(grid + 0.01 * e) - predicted for e in np.eye(2)], axis=-1)
        square_px = np.linalg.norm(steps, axis=1) / 0.01
        length = window_scale * np.fmin(_ARM_LENGTH, _MAX_ARM_LENGTH_PX / square_px)
        max_width = _MARKER_MARGIN if has_markers else _ARM_HALF_WIDTH
        width = window_scale * np.fmin(max_width, _MAX_ARM_HALF_WIDTH_PX / square_px)
        along_x = _ARM * np.column_stack([length[:, 0], width[:, 1]])[:, None, None]
        along_y = (_ARM * np.column_stack([length[:, 1], width[:, 0]])[:, None, None])[..., ::-1]
        arms = np.stack([along_x, along_y, -along_x, -along_y], axis=1).reshape(len(grid), 4, -1, 2)
        window = self._project(grid[:, None, None] + arms) - predicted[:, None, None]

        pixels = self._symmetry_centers(initial, window.reshape(len(grid), 2, -1, 2))
        polarities, asymmetries = _score(interpolate(self._image, pixels[:, None, None] + window))
        # A corner far from its prediction is misnumbered, and is found again from its neighbours.
        shifts = np.linalg.norm([pixels - initial, (pixels - predicted) / 2], axis=2).max(axis=0)
        is_near = shifts < _MAX_SHIFT * square_px.min(axis=1)
        return _Measurements(pixels, polarities * is_near * (-1.0) ** grid.sum(axis=1), asymmetries)

    def _symmetry_centers(self, initial: Floats, window: Floats) -> Floats:
        """Minimises the differences between opposite samples, by robust Gauss-Newton."""

        def residuals_at(pixels: Floats) -> Floats:
            levels = interpolate(self._image, pixels)
            return np.asarray(levels[:, 0] - levels[:, 1])

        centers = initial.copy()
        active = np.arange(len(initial))
        for _ in range(_MAX_ITERATIONS):
            at = centers[active, None, None] + window[active]
            residuals = np.nan_to_num(residuals_at(at))
            differences = [residuals_at(at + e) - residuals_at(at - e) for e in np.eye(2) / 2]
            jacobian = np.nan_to_num(np.stack(differences, axis=-1))
            scale = 4 * np.abs(residuals).mean(axis=1, keepdims=True) + 2
            weighted = (jacobian / (1 + (residuals / scale) ** 2)[..., None]).transpose(0, 2, 1)
            hessian = weighted @ jacobian + 1e-6 * np.eye(2)
            steps = np.linalg.solve(hessian, weighted @ residuals[..., None])
            centers[active] -= steps[..., 0].clip(-2, 2)
            active = active[np.abs(steps).max(axis=(1, 2)) > _TOLERANCE_PX]
            if not active.size:
                break
        return centers


def _score(levels: Floats) -> tuple[Floats, Floats]:
    """Computes polarities and asymmetries from the windows' (corners, arms, samples) levels."""
    differences = np.abs(levels[:, :2] - levels[:, 2:])
    inside = np.tile(np.isfinite(differences), (1, 2, 1))
    counts = np.maximum(inside.sum(axis=2, keepdims=True), 1)
    levels = np.where(inside, levels, 0)
    centered = (levels - levels.sum(axis=2, keepdims=True) / counts) * inside
    edges = (centered * np.sign(_ARM[..., 1]).ravel() / counts).sum(axis=2)
    polarities, contrasts = np.sign(edges.sum(axis=1)), np.abs(edges.mean(axis=1))
    agree = (edges * polarities[:, None]).min(axis=1) > _MIN_ARM_RATIO * np.abs(edges).max(axis=1)
    is_corner = agree & (contrasts > _MIN_CONTRAST) & (inside.mean(axis=(1, 2)) > 0.25)
    asymmetries = np.nansum(differences / counts[:, :2], axis=2).max(axis=1) / 2
    return polarities * is_corner, asymmetries / np.maximum(contrasts, _MIN_CONTRAST)
