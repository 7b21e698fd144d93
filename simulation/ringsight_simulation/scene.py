"""What a scene is made of: objects that move, each built from a few convex parts.

An object's frame is forward, right and down from its foot, the middle of its underside, in metres.
Each unit shape fills the cube from -1 to 1. Colours are BGR, from 0 to 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ringsight.arrays import Floats

Triple = tuple[float, float, float]


class Sphere:
    def distances(self, origins: Floats, directions: Floats) -> Floats:
        """Intersects (N, 3) origins and (N, 3, M) directions, given in the shape's frame.

        Distances are in lengths of the direction, and not positive, or NaN, for a miss.
        """
        squared = np.einsum("nim,nim->nm", directions, directions)
        nearest = -(origins[:, None] @ directions)[:, 0] / squared
        # The textbook discriminant would lose a small, far sphere to float32's rounding.
        closest = origins[..., None] + nearest[:, None] * directions
        depth = 1 - np.einsum("nim,nim->nm", closest, closest)
        with np.errstate(invalid="ignore"):
            return np.asarray(nearest - np.sqrt(depth / squared))

    def normals(self, points: Floats) -> Floats:
        """Returns normals of any length at (N, 3) points on the surface."""
        return points


@dataclass(frozen=True, eq=False)
class Polyhedron:
    faces: Floats  # (K, 3): a point is inside if its dot product with each is under 1

    def distances(self, origins: Floats, directions: Floats) -> Floats:
        # In inverse distances, the faces that the origin is behind need no test of their sign.
        gaps = 1 - origins @ self.faces.T
        gaps[gaps == 0] = 1e-9
        inverse = (self.faces / gaps[..., None]) @ directions
        is_entry = (gaps < 0)[..., None]
        ignored = np.where(is_entry, np.float32(0), np.float32(np.inf))
        entry = (inverse + ignored).min(axis=1)
        leaving = (inverse * ~is_entry).max(axis=1)
        return np.asarray(np.divide(1, entry, out=np.zeros_like(entry), where=entry > leaving))

    def normals(self, points: Floats) -> Floats:
        return np.asarray(self.faces.take((points @ self.faces.T).argmax(axis=1), axis=0))


def _mirrored(*faces: ArrayLike) -> Polyhedron:
    """Builds a polyhedron from the faces and their mirror images in x and y."""
    flips = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    images = (np.array(faces)[:, None] * flips).reshape(-1, 3) + 0.0
    return Polyhedron(np.unique(images, axis=0).astype(np.float32))


Shape = Sphere | Polyhedron
_SIDES, _TOP, _BOTTOM = ([1, 0, 0], [0, 1, 0]), [0, 0, -1], [0, 0, 1]

SPHERE = Sphere()
BOX = _mirrored(*_SIDES, _TOP, _BOTTOM)
BEVELLED_BOX = _mirrored(*_SIDES, _TOP, _BOTTOM, [0.88, 0, -0.24], [0.82, 0.24, 0], [0, 0.88, -0.2])
CABIN = _mirrored([1 / 0.8, 0, -0.2 / 0.8], [0, 1 / 0.9, -0.1 / 0.9], _TOP, _BOTTOM)
GABLE = _mirrored([1, 0, 0], [0, 2, -1], _BOTTOM)
SHAPES: tuple[Shape, ...] = (SPHERE, BOX, BEVELLED_BOX, CABIN, GABLE)


class Placement(NamedTuple):
    """The position of an object's foot, and its heading clockwise from north."""

    north_m: float
    east_m: float
    down_m: float = 0.0  # the ground is at 0
    heading_rad: float = 0.0


Motion = Callable[[float], Placement]  # from seconds


@dataclass(frozen=True)
class LinearMotion:
    """A motion in a straight line, or none."""

    start: Placement
    velocity_ned: Triple = (0.0, 0.0, 0.0)

    def __call__(self, time_s: float) -> Placement:
        north, east, down = np.add(self.start[:3], np.multiply(self.velocity_ned, time_s)).tolist()
        return Placement(north, east, down, self.start.heading_rad)


@dataclass(frozen=True, kw_only=True)
class Circuit:
    """A motion in laps at `radius_m` around a rectangle: a block, a running track or a circle."""

    radius_m: float
    speed_m_s: float  # clockwise, seen from above
    half_sides_m: tuple[float, float] = (0.0, 0.0)  # north, east
    center_m: tuple[float, float] = (0.0, 0.0)
    start_laps: float = 0.0

    def __call__(self, time_s: float) -> Placement:
        ahead, aside = self.half_sides_m
        bend_m = math.pi / 2 * self.radius_m
        lap_m = 4 * (ahead + aside + bend_m)
        travelled_m = (self.start_laps * lap_m + self.speed_m_s * time_s) % lap_m
        side = 0
        while travelled_m > 2 * ahead + bend_m:
            travelled_m -= 2 * ahead + bend_m
            ahead, aside, side = aside, ahead, side + 1
        turned = max(travelled_m - 2 * ahead, 0) / self.radius_m
        forward = min(travelled_m - ahead, ahead) + self.radius_m * math.sin(turned)
        right = -aside - self.radius_m * math.cos(turned)
        at = complex(*self.center_m) + complex(forward, right) * 1j**side
        heading = side * math.pi / 2 + turned
        return Placement(at.real, at.imag, 0, heading + math.pi if self.speed_m_s < 0 else heading)


class Material(IntEnum):
    PLAIN = 0
    GLAZED = 1  # glass on all sides but the top
    WINDOWS = 2
    LEAVES = 3


@dataclass(frozen=True)
class Part:
    shape: Shape
    center_m: Triple
    half_size_m: Triple
    color: Triple
    material: Material = Material.PLAIN
    swing: float = 0.0  # a limb's greatest slant, about its top
    slope: float = 0.0  # metres down for each metre forward


@dataclass(frozen=True, eq=False)
class SceneObject:
    label: str
    parts: tuple[Part, ...]
    motion: Motion
    strides_hz: float = 0.0

    @cached_property
    def center_m(self) -> Floats:
        """The centre of its bounding box, in its own frame."""
        centers = np.array([part.center_m for part in self.parts])
        halves = np.array([part.half_size_m for part in self.parts])
        return np.asarray(((centers - halves).min(axis=0) + (centers + halves).max(axis=0)) / 2)


@dataclass(frozen=True, eq=False)
class PosedGeometry:
    """Where the objects and their parts are at one time, as north, east and down."""

    feet: Floats  # (objects, 3)
    object_centers: Floats  # (objects, 3)
    centers: Floats  # (parts, 3)
    ned_from_part: Floats  # (parts, 3, 3): scales and rotates the unit shape


class SceneGeometry:
    """The parts of all objects, as arrays with one row per part."""

    def __init__(self, objects: Sequence[SceneObject]) -> None:
        self._objects = objects
        parts = [part for obj in objects for part in obj.parts]
        # For each part, the index of its object.
        self.owners = np.repeat(np.arange(len(objects)), [len(obj.parts) for obj in objects])
        self.shapes = np.array([SHAPES.index(part.shape) for part in parts], np.uint8)
        self.materials = np.array([part.material for part in parts], np.uint8)
        self.colors = np.array([part.color for part in parts], np.float32).reshape(-1, 3)
        self.half_sizes = np.array([part.half_size_m for part in parts], np.float32).reshape(-1, 3)
        self._centers = np.array([part.center_m for part in parts], float).reshape(-1, 3)
        self._swings = np.array([part.swing for part in parts])
        self._slopes = np.array([part.slope for part in parts])
        self._strides_hz = np.array([obj.strides_hz for obj in objects])
        self._object_centers = np.array([obj.center_m for obj in objects]).reshape(-1, 3)

    def at(self, time_s: float) -> PosedGeometry:
        placements = np.array([obj.motion(time_s) for obj in self._objects]).reshape(-1, 4)
        feet, cosine, sine = placements[:, :3], np.cos(placements[:, 3]), np.sin(placements[:, 3])
        rotations = np.tile(np.eye(3), (len(placements), 1, 1))
        rotations[:, :2, :2] = np.moveaxis(np.array([[cosine, -sine], [sine, cosine]]), -1, 0)

        gaits = np.sin(2 * np.pi * self._strides_hz * time_s + np.arange(len(placements)))
        object_from_part = self.half_sizes[:, None] * np.eye(3)
        object_from_part[:, 0, 2] = self._swings * gaits[self.owners] * self.half_sizes[:, 2]
        object_from_part[:, 2, 0] = self._slopes * self.half_sizes[:, 0]
        centers = self._centers.copy()
        centers[:, 0] += object_from_part[:, 0, 2]  # a limb's top stays where it is
        return PosedGeometry(
            feet=feet,
            object_centers=feet + np.einsum("nij,nj->ni", rotations, self._object_centers),
            centers=feet[self.owners] + np.einsum("nij,nj->ni", rotations[self.owners], centers),
            ned_from_part=rotations[self.owners] @ object_from_part,
        )
