"""A world, and how a seed makes one: a sports ground with traffic, in a small town."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.random import Generator

from ringsight_simulation.flights import Flight
from ringsight_simulation.light import Light
from ringsight_simulation.motions import Circuit, Place, Steady
from ringsight_simulation.sensor import Sensor
from ringsight_simulation.solids import Solids
from ringsight_simulation.terrain import HALF_ROAD_M, LANE_M, PAVEMENT_M, Terrain
from ringsight_simulation.things import Annotation, Triple, building, car, person, power_line, tree

_KERB_M = HALF_ROAD_M + PAVEMENT_M  # from the middle of a road to the earth


@dataclass(frozen=True, eq=False)
class World:
    seed: int
    terrain: Terrain
    light: Light
    sensor: Sensor
    things: tuple[Annotation, ...]  # an instance id is a position in here, plus 1

    @cached_property
    def solids(self) -> Solids:
        return Solids(self.things)

    def with_things(self, *things: Annotation) -> "World":
        """The others keep their ids, so the last one's is `len(world.things)`."""
        return replace(self, things=(*self.things, *things))


def make_world(seed: int) -> World:
    """Nothing taller than a person stands on the field or the track, so a flight there is free."""
    random = np.random.default_rng(seed)
    terrain, light, sensor = Terrain.random(random), Light.random(random), Sensor.random(random)
    makers = (_cars, _people, _trees, _buildings, _power_lines)
    things = tuple(thing for make in makers for thing in make(random, terrain))
    return World(seed, terrain, light, sensor, things)


def on_collision_course(
    thing: Annotation,
    flight: Flight,
    contact_s: float,
    velocity_ned: Triple,
    *,
    on_ground: bool = False,
) -> Annotation:
    """Moves it in a straight line, so that its centre is at the camera at `contact_s`.

    With `on_ground` it stays on the ground, and is right below the camera then.
    """
    north, east, down = velocity_ned
    heading, (forward, right, below) = math.atan2(east, north), thing.center_m
    ahead = complex(forward, right) * complex(math.cos(heading), math.sin(heading))
    velocity = (north, east, 0.0 if on_ground else down)
    foot = np.subtract(flight(contact_s).position_ned, (ahead.real, ahead.imag, below))
    start = foot - np.multiply(velocity, contact_s)
    place = Place(start[0], start[1], 0.0 if on_ground else start[2], heading)
    return replace(thing, motion=Steady(place, velocity))


def _round_the_block(terrain: Terrain, inward_m: float, speed_m_s: float, laps: float) -> Circuit:
    """At a distance from the middle of the four roads."""
    radius_m = max(1.0, 4.5 - inward_m)
    north, east = (half - inward_m - radius_m for half in terrain.half_block_m)
    return Circuit(
        radius_m=radius_m, speed_m_s=speed_m_s, half_sides_m=(north, east), start_laps=laps
    )


def _spread(random: Generator, least: int, most: int) -> list[float]:
    """Shares of a lap, uneven but apart."""
    count = int(random.integers(least, most + 1))
    shares = (np.arange(count) + random.uniform(0, 0.6, count)) / count + random.random()
    return list(shares.tolist())


def _cars(random: Generator, terrain: Terrain) -> Iterator[Annotation]:
    for clockwise in (1, -1):  # one speed a lane, so that none drives through another
        speed_m_s = clockwise * random.uniform(4, 9)
        for laps in _spread(random, 5, 8):
            yield car(
                random, _round_the_block(terrain, clockwise * HALF_ROAD_M / 2, speed_m_s, laps)
            )
    for laps in _spread(random, 2, 5):
        yield car(random, _round_the_block(terrain, -HALF_ROAD_M - 1, 0, laps))


def _people(random: Generator, terrain: Terrain) -> Iterator[Annotation]:
    straight_m, radius_m = terrain.half_straight_m, terrain.field_radius_m
    circuits = [
        Circuit(
            radius_m=radius_m + LANE_M * (int(random.integers(terrain.lanes)) + 0.5),
            speed_m_s=-random.uniform(1.5, 4),
            half_sides_m=(straight_m, 0),
            start_laps=laps,
        )
        for laps in _spread(random, 6, 10)
    ]
    circuits += [
        Circuit(
            radius_m=random.uniform(1.5, 3),
            speed_m_s=random.choice([-1, 0, 1]) * random.uniform(0.8, 1.8),
            center_m=(
                random.uniform(-1, 1) * (straight_m + 2),
                random.uniform(-0.7, 0.7) * radius_m,
            ),
            start_laps=laps,
        )
        for laps in _spread(random, 4, 7)
    ]
    circuits += [
        _round_the_block(terrain, HALF_ROAD_M + 1 + way / 2, way * random.uniform(1, 1.7), laps)
        for way in (1, -1)
        for laps in _spread(random, 2, 4)
    ]
    return (person(random, circuit, circuit.speed_m_s) for circuit in circuits)


def _trees(random: Generator, terrain: Terrain) -> Iterator[Annotation]:
    for inward_m, counts in ((_KERB_M + 0.5, (4, 8)), (-_KERB_M - 3.5, (12, 20))):
        for laps in _spread(random, *counts):
            place = _round_the_block(terrain, inward_m, 0, laps)(0)
            from_roads = np.abs(np.abs(place[:2]) - terrain.half_block_m)
            if from_roads.min() > _KERB_M:
                yield tree(random, Steady(place))


def _buildings(random: Generator, terrain: Terrain) -> Iterator[Annotation]:
    half_block = np.array(terrain.half_block_m)
    half_plot = (half_block - _KERB_M - 5) / 2
    for block, plot in product(product((-1, 0, 1), repeat=2), product((-1, 1), repeat=2)):
        if any(block) and random.random() < 0.65:
            north, east = 2 * half_block * block + half_plot * plot
            half_sides_m = tuple(half_plot * random.uniform(0.55, 0.9, 2))
            yield building(random, Steady(Place(north, east)), half_sides_m)


def _power_lines(random: Generator, terrain: Terrain) -> Iterator[Annotation]:
    north, east = (half - HALF_ROAD_M - 0.15 for half in terrain.half_block_m)
    side = random.choice([-1, 1])
    yield power_line(random, Steady(Place(-north, side * east)), north, spans=2)
    yield power_line(random, Steady(Place(side * north, -east, 0, math.pi / 2)), east, spans=2)
