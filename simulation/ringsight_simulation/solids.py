"""The parts of all things as arrays, and where they are at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats
from ringsight_simulation.shapes import SHAPES
from ringsight_simulation.things import Annotation


@dataclass(frozen=True, eq=False)
class Placed:
    """Positions are north, east and down."""

    feet: Floats  # (things, 3)
    thing_centers: Floats  # (things, 3)
    centers: Floats  # (parts, 3)
    ned_from_part: Floats  # (parts, 3, 3): stretches and turns the unit shape


class Solids:
    def __init__(self, things: Sequence[Annotation]) -> None:
        self._things = things
        parts = [part for thing in things for part in thing.parts]
        self.owners = np.repeat(np.arange(len(things)), [len(thing.parts) for thing in things])
        self.shapes = np.array([SHAPES.index(part.shape) for part in parts], np.uint8)
        self.finishes = np.array([part.finish for part in parts], np.uint8)
        self.colors = np.array([part.color for part in parts], np.float32).reshape(-1, 3)
        self.half_sizes = np.array([part.half_size_m for part in parts], np.float32).reshape(-1, 3)
        self._centers = np.array([part.center_m for part in parts], float).reshape(-1, 3)
        self._swings = np.array([part.swing for part in parts])
        self._slopes = np.array([part.slope for part in parts])
        self._strides_hz = np.array([thing.strides_hz for thing in things])
        self._thing_centers = np.array([thing.center_m for thing in things]).reshape(-1, 3)

    def at(self, time_s: float) -> Placed:
        places = np.array([thing.motion(time_s) for thing in self._things]).reshape(-1, 4)
        feet, cosine, sine = places[:, :3], np.cos(places[:, 3]), np.sin(places[:, 3])
        turns = np.tile(np.eye(3), (len(places), 1, 1))
        turns[:, :2, :2] = np.moveaxis(np.array([[cosine, -sine], [sine, cosine]]), -1, 0)

        gaits = np.sin(2 * np.pi * self._strides_hz * time_s + np.arange(len(places)))
        thing_from_part = self.half_sizes[:, None] * np.eye(3)
        thing_from_part[:, 0, 2] = self._swings * gaits[self.owners] * self.half_sizes[:, 2]
        thing_from_part[:, 2, 0] = self._slopes * self.half_sizes[:, 0]
        centers = self._centers.copy()
        centers[:, 0] += thing_from_part[:, 0, 2]  # a limb's top stays where it is
        return Placed(
            feet=feet,
            thing_centers=feet + np.einsum("nij,nj->ni", turns, self._thing_centers),
            centers=feet[self.owners] + np.einsum("nij,nj->ni", turns[self.owners], centers),
            ned_from_part=turns[self.owners] @ thing_from_part,
        )
