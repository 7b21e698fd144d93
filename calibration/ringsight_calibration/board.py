"""The target, and what one image shows of it.

Corners carry no identity: a shifted or turned count is only another pose of a flat board. So
checkerboards, ChArUco boards of any dictionary, mirror images and cut boards are all alike.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ringsight.arrays import Floats, Ints

_LEAST_CORNERS = 12
_LEAST_SHARE = 0.3
_ALWAYS_ENOUGH = 30


@dataclass(frozen=True, eq=False)
class Corners:
    grid: Ints  # (N, 2): column and row on the board, from any corner
    pixels: Floats  # (N, 2)

    def __len__(self) -> int:
        return len(self.grid)

    @property
    def points(self) -> Floats:
        """(N, 3) on the board, in squares."""
        return np.column_stack([self.grid, np.zeros(len(self))])

    @property
    def span(self) -> tuple[int, int]:
        """Corners along the longer and along the shorter side."""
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

    def holds(self, span: tuple[int, int]) -> bool:
        return span[0] <= self.span[0] and span[1] <= self.span[1]

    def is_enough(self, corners: Corners) -> bool:
        """Whether this much of the board settles a pose with some to spare."""
        least = np.clip(_LEAST_SHARE * self.count, _LEAST_CORNERS, _ALWAYS_ENOUGH)
        return len(corners) >= least and corners.span[1] >= 3

    def trimmed(self, corners: Corners) -> Corners:
        """The most corners that fit on the board: things behind it can prolong its pattern."""
        grid = corners.grid - corners.grid.min(axis=0)
        windows = [
            ((grid >= first) & (grid < np.add(first, span))).all(axis=1)
            for span in (self.span, self.span[::-1])
            for first in product(*map(range, np.maximum(grid.max(axis=0) + 2 - span, 1)))
        ]
        kept = max(windows, key=np.count_nonzero)
        return Corners(corners.grid[kept], corners.pixels[kept])
