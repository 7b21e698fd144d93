"""The calibration board, and its corners as observed in one view and in many.

Corners have no ids, because a shifted or rotated numbering is only another pose of a flat board.
So checkerboards, ChArUco boards of any dictionary, mirror images and partial boards are all
handled alike. A pose is a (3, 4) matrix, camera from board.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.geometry.lens import Lens

_MIN_VISIBLE_SHARE = 0.3
_MIN_CORNERS_RANGE = (12, 30)  # the number of corners that this share gives is clipped to these


@dataclass(frozen=True, eq=False)
class Corners:
    """The corners that were found in one image."""

    grid: Ints  # (N, 2): column and row on the board, counted from any corner
    pixels: Floats  # (N, 2)

    def __len__(self) -> int:
        return len(self.grid)

    @property
    def points(self) -> Floats:
        """The (N, 3) positions in the board's frame, in squares."""
        return np.column_stack([self.grid, np.zeros(len(self))])

    @property
    def span(self) -> tuple[int, int]:
        """The number of corners along the longer and along the shorter side."""
        short, long = sorted((np.ptp(self.grid, axis=0) + 1).tolist())
        return long, short


@dataclass(frozen=True)
class Board:
    columns: int  # inner corners
    rows: int

    def __str__(self) -> str:
        return f"{self.columns}x{self.rows}"

    @property
    def span(self) -> tuple[int, int]:
        return max(self.columns, self.rows), min(self.columns, self.rows)

    @property
    def count(self) -> int:
        return self.columns * self.rows

    def is_enough(self, corners: Corners | None) -> bool:
        """Tells whether these corners determine the board's pose with some redundancy."""
        min_corners = np.clip(_MIN_VISIBLE_SHARE * self.count, *_MIN_CORNERS_RANGE)
        return corners is not None and len(corners) >= min_corners and corners.span[1] >= 3

    def trim(self, corners: Corners) -> Corners:
        """Keeps the most corners that fit on the board, as a background can extend its pattern."""
        grid = corners.grid - corners.grid.min(axis=0)
        windows = [
            ((grid >= first) & (grid < np.add(first, span))).all(axis=1)
            for span in (self.span, self.span[::-1])
            for first in product(*map(range, np.maximum(grid.max(axis=0) + 2 - span, 1)))
        ]
        kept = max(windows, key=np.count_nonzero)
        return Corners(corners.grid[kept], corners.pixels[kept])


class Observations:
    """The corners of many views, concatenated into flat arrays."""

    def __init__(self, views: Sequence[Corners]) -> None:
        self.views = list(views)
        self.counts = np.array([len(view) for view in views])
        self.view_indices = np.repeat(np.arange(len(views)), self.counts)
        self.points = np.concatenate([view.points for view in views])
        self.pixels = np.concatenate([view.pixels for view in views])

    def split_by_view(self, values: Floats) -> list[Floats]:
        return np.split(values, np.cumsum(self.counts)[:-1])

    def sum_by_view(self, values: Floats) -> Floats:
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts)

    def estimate_poses(self, lens: Lens) -> Floats:
        """Estimates each pose linearly, from the homography between the board and its rays.

        Unlike the usual planar DLT, this works for rays that point backwards.
        """
        rays = np.nan_to_num(lens.unproject(self.pixels))
        centroids = self.sum_by_view(self.points) / self.counts[:, None]
        planar = self.points - centroids[self.view_indices] + (0, 0, 1)
        projectors = np.eye(3) - rays[:, :, None] * rays[:, None, :]
        projectors[~rays.any(axis=1)] = 0
        normal = self.sum_by_view(np.einsum("nik,nj,nl->nijkl", projectors, planar, planar))
        homographies = np.linalg.eigh(normal.reshape(-1, 9, 9))[1][..., 0].reshape(-1, 3, 3)
        signs = np.sign(np.einsum("vi,vi->v", homographies[..., 2], self.sum_by_view(rays)))
        homographies *= np.where(signs, signs, 1)[:, None, None]
        u, scales, vt = np.linalg.svd(homographies[..., :2], full_matrices=False)
        x, y = np.moveaxis(u @ vt, -1, 0)
        rotations = np.stack([x, y, np.cross(x, y)], axis=-1)
        translations = homographies[..., 2:] / np.maximum(scales.mean(axis=1), 1e-12)[:, None, None]
        return np.concatenate([rotations, translations - rotations @ centroids[..., None]], axis=-1)
