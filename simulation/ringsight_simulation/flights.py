"""A flight is a function from seconds to the aircraft's pose. It obeys no dynamics."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.mounts import Mount

_STEP_S = 1e-4


@dataclass(frozen=True)
class Pose:
    """A position and an attitude: yaw clockwise from north, then pitch up, then roll right."""

    position_ned: tuple[float, float, float]  # metres; the ground is at down = 0
    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0

    @property
    def ned_from_body(self) -> Floats:
        attitude = Mount(self.yaw_deg, self.pitch_deg, self.roll_deg)
        return attitude.body_from_camera @ Mount().body_from_camera.T


Flight = Callable[[float], Pose]


@dataclass(frozen=True, kw_only=True)
class Patrol:
    """A flight in clockwise circles. Without a yaw rate of its own, it repeats every lap."""

    center_m: tuple[float, float] = (0.0, 0.0)  # north, east
    radius_m: float = 5.0
    lap_s: float = 8.0
    height_m: float = 7.0
    climb_m: float = 0.5  # above and below that height, once a lap
    roll_deg: float = 0.0  # a steady bank
    rock_deg: float = 8.0  # roll swings by this much about it, and pitch by half
    yaw_rate_deg_s: float | None = None  # by default the nose follows the path

    def __call__(self, time_s: float) -> Pose:
        angle = 2 * math.pi * time_s / self.lap_s
        rate = 360 / self.lap_s if self.yaw_rate_deg_s is None else self.yaw_rate_deg_s
        return Pose(
            (
                self.center_m[0] + self.radius_m * math.sin(angle),
                self.center_m[1] - self.radius_m * math.cos(angle),
                -self.height_m - self.climb_m * math.sin(angle),
            ),
            yaw_deg=(rate * time_s + 180) % 360 - 180,
            pitch_deg=self.rock_deg / 2 * math.sin(3 * angle),
            roll_deg=self.roll_deg + self.rock_deg * math.sin(2 * angle),
        )


@dataclass(frozen=True)
class Straight:
    """A flight at constant attitude and velocity; without a velocity, a hover."""

    start: Pose
    velocity_ned: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __call__(self, time_s: float) -> Pose:
        position = np.add(self.start.position_ned, np.multiply(self.velocity_ned, time_s))
        return replace(self.start, position_ned=tuple(position.tolist()))


def levelled(flight: Flight) -> Flight:
    """Returns a flight with the same path and yaw, without roll and pitch."""
    return lambda time_s: replace(flight(time_s), pitch_deg=0.0, roll_deg=0.0)


def velocities(flight: Flight, time_s: float) -> tuple[Floats, Floats]:
    """Computes the NED velocity in m/s and the body's angular velocity in rad/s."""
    before, after = flight(time_s - _STEP_S / 2), flight(time_s + _STEP_S / 2)
    rotation = before.ned_from_body.T @ after.ned_from_body
    velocity = np.subtract(after.position_ned, before.position_ned) / _STEP_S
    return velocity, (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]] / (2 * _STEP_S)
