"""Masks as closed outlines. A point is inside when an odd number of rings surround it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from ringsight.arrays import Bools, Floats, Ints, Size
from ringsight.geometry.lens import normalized


@dataclass(frozen=True, slots=True)
class Outlines:
    """The rings of many masks. Holes run the other way round than outer rings."""

    points: Floats  # (P, D), ring after ring; a ring's first point is not repeated
    ring_sizes: Ints  # (R,)
    ring_owners: Ints  # (R,), sorted: the mask that each ring belongs to

    @property
    def ring_starts(self) -> Ints:
        return np.cumsum(self.ring_sizes) - self.ring_sizes

    @property
    def point_owners(self) -> Ints:
        return np.repeat(self.ring_owners, self.ring_sizes)

    def with_points(self, points: Floats) -> Outlines:
        return Outlines(points, self.ring_sizes, self.ring_owners)

    def take_rings(self, rings: Ints) -> Outlines:
        sizes = self.ring_sizes[rings]
        return Outlines(
            self.points.take(concatenated_ranges(self.ring_starts[rings], sizes), axis=0),
            sizes,
            self.ring_owners[rings],
        )

    @staticmethod
    def joined(pieces: Sequence[Outlines]) -> Outlines:
        """Concatenates outlines, and sorts their rings by owner."""
        columns = zip(*((p.points, p.ring_sizes, p.ring_owners) for p in pieces), strict=True)
        together = Outlines(*map(np.concatenate, columns))
        return together.take_rings(np.argsort(together.ring_owners, kind="stable"))

    def without_nan(self) -> Outlines:
        """Drops points that are not finite, and rings left with fewer than three."""
        if np.isfinite(self.points).all():
            return self
        finite = np.isfinite(self.points).all(axis=1)
        sizes = np.add.reduceat(finite, self.ring_starts, dtype=np.intp)
        thinned = Outlines(self.points[finite], sizes, self.ring_owners)
        return thinned.take_rings(np.flatnonzero(sizes >= 3))

    def rings_of(self, owner: int) -> list[Floats]:
        mine = self.take_rings(np.flatnonzero(self.ring_owners == owner))
        return split_rings(mine.points, mine.ring_sizes)

    def next_points(self) -> Floats:
        """Returns each point's successor on its ring."""
        following = np.arange(1, len(self.points) + 1)
        starts = self.ring_starts
        following[starts + self.ring_sizes - 1] = starts
        return self.points.take(following, axis=0)

    def ring_areas(self) -> Floats:
        """Computes the signed area of each ring in a plane."""
        (x, y), (next_x, next_y) = self.points.T, self.next_points().T
        return np.asarray(np.add.reduceat(x * next_y - next_x * y, self.ring_starts) / 2)

    def sum_by_owner(self, per_point: Floats) -> Floats:
        return np.asarray(np.add.reduceat(per_point, self.owner_starts()))

    def owner_starts(self) -> Ints:
        """Returns the index of each mask's first point."""
        return self.ring_starts[np.flatnonzero(np.diff(self.ring_owners, prepend=-1))]


def concatenated_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenates range(start, start + length) for each start and length."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return np.asarray(offsets + np.arange(len(offsets)))


def split_rings(points: Floats, ring_sizes: Sequence[int] | Ints) -> list[Floats]:
    return [points[start:end] for start, end in pairwise(accumulate(ring_sizes, initial=0))]


def plane_centroids(outlines: Outlines) -> Floats:
    """Computes each mask's centre of area, as (N, 2)."""
    here, there = outlines.points, outlines.next_points()
    twice_area = (here[:, 0] * there[:, 1] - there[:, 0] * here[:, 1])[:, None]
    moments = outlines.sum_by_owner((here + there) * twice_area)
    return moments / (3 * outlines.sum_by_owner(twice_area))


def sphere_centroids(outlines: Outlines) -> tuple[Floats, Floats]:
    """Computes each mask's mean direction (N, 3) and solid angle (N,) from rings of unit rays.

    By Stokes' theorem the integral of the direction over a region is half that of r x dr around
    it, so the result does not depend on the view in which the mask was found.
    """
    here, there = outlines.points, outlines.next_points()
    normals = np.cross(here, there)
    centers = normalized(outlines.sum_by_owner(normals))
    # A mirrored camera reverses the rings, and with them the sign.
    centers *= np.sign(_dot(centers, outlines.sum_by_owner(here)))[:, None]
    apexes = np.repeat(centers, np.diff(outlines.owner_starts(), append=len(here)), axis=0)
    triangles = 2 * np.arctan2(
        _dot(apexes, normals), 1 + _dot(apexes, here + there) + _dot(here, there)
    )
    return centers, np.abs(outlines.sum_by_owner(triangles))


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", a, b))


def rasterize(rings: Sequence[Floats], size_px: Size) -> Bools:
    """Marks the pixels whose centres are inside the rings. `cv2.fillPoly` adds half a pixel."""
    width, height = size_px
    start = np.concatenate(rings).astype(np.float64)
    end = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings])
    first, last = (
        np.clip(np.ceil(pick(start[:, 1], end[:, 1])), 0, height).astype(int)
        for pick in (np.minimum, np.maximum)
    )
    rows = concatenated_ranges(first, last - first)
    origin = np.repeat(start, last - first, axis=0)
    run, rise = np.repeat(end - start, last - first, axis=0).T
    columns = np.clip(np.ceil(origin[:, 0] + (rows - origin[:, 1]) * run / rise), 0, width)
    crossings = np.zeros((height, width + 1), np.bool_)
    np.logical_xor.at(crossings, (rows, columns.astype(int)), True)
    return np.asarray(np.logical_xor.accumulate(crossings, axis=1)[:, :width])
