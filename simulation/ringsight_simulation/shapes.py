"""The convex solids that things are made of. Each fills the cube from -1 to 1, with z down.

Rays come in a solid's own frame: origins (N, 3), and directions (N, 3, M) of any length. A distance
is in lengths of the direction, and so it is the same in every frame.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ringsight.arrays import Floats


class Ball:
    def distances(self, origins: Floats, directions: Floats) -> Floats:
        """(N, M) to where each ray enters; not positive, or NaN, if it never does."""
        squared = np.einsum("nim,nim->nm", directions, directions)
        nearest = -(origins[:, None] @ directions)[:, 0] / squared
        # Not the textbook discriminant, which loses a small, far ball to float32's rounding.
        passing = origins[..., None] + nearest[:, None] * directions
        depth = 1 - np.einsum("nim,nim->nm", passing, passing)
        with np.errstate(invalid="ignore"):
            return np.asarray(nearest - np.sqrt(depth / squared))

    def normals(self, points: Floats) -> Floats:
        """Of any length, at (N, 3) points on the surface."""
        return points


@dataclass(frozen=True, eq=False)
class Polyhedron:
    faces: Floats  # (K, 3): a point is inside if its product with each is under 1

    def distances(self, origins: Floats, directions: Floats) -> Floats:
        # In inverse distances, the faces that the origin is behind need no test of their sign.
        gaps = 1 - origins @ self.faces.T
        gaps[gaps == 0] = 1e-9
        inverse = (self.faces / gaps[..., None]) @ directions
        is_entry = (gaps < 0)[..., None]
        never = np.where(is_entry, np.float32(0), np.float32(np.inf))
        entry = (inverse + never).min(axis=1)
        leaving = (inverse * ~is_entry).max(axis=1)
        return np.asarray(np.divide(1, entry, out=np.zeros_like(entry), where=entry > leaving))

    def normals(self, points: Floats) -> Floats:
        return np.asarray(self.faces.take((points @ self.faces.T).argmax(axis=1), axis=0))


def _mirrored(*faces: ArrayLike) -> Polyhedron:
    """With each face's images front to back and left to right."""
    flips = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    images = (np.array(faces)[:, None] * flips).reshape(-1, 3) + 0.0
    return Polyhedron(np.unique(images, axis=0).astype(np.float32))


Shape = Ball | Polyhedron
_SIDES, _TOP, _BOTTOM = ([1, 0, 0], [0, 1, 0]), [0, 0, -1], [0, 0, 1]

BALL = Ball()
BOX = _mirrored(*_SIDES, _TOP, _BOTTOM)
BEVELLED_BOX = _mirrored(*_SIDES, _TOP, _BOTTOM, [0.88, 0, -0.24], [0.82, 0.24, 0], [0, 0.88, -0.2])
CABIN = _mirrored([1 / 0.8, 0, -0.2 / 0.8], [0, 1 / 0.9, -0.1 / 0.9], _TOP, _BOTTOM)
GABLE = _mirrored([1, 0, 0], [0, 2, -1], _BOTTOM)
SHAPES: tuple[Shape, ...] = (BALL, BOX, BEVELLED_BOX, CABIN, GABLE)
