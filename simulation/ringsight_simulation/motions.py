"""How things move: each is a function of time. Headings are clockwise from north."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    """Of a thing's foot: the middle of its underside. The ground is at `down_m` = 0."""

    north_m: float
    east_m: float
    down_m: float = 0.0
    heading_rad: float = 0.0


Motion = Callable[[float], Place]


@dataclass(frozen=True)
class Steady:
    """At rest, or in a straight line."""

    start: Place
    velocity_ned: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __call__(self, time_s: float) -> Place:
        north, east, down = (
            at + v * time_s for at, v in zip(self.start, self.velocity_ned, strict=False)
        )
        return Place(north, east, down, self.start.heading_rad)


@dataclass(frozen=True, kw_only=True)
class Circuit:
    """Laps at `radius_m` around a rectangle. That is a block, a running track or a circle."""

    radius_m: float
    speed_m_s: float  # clockwise, seen from above
    half_sides_m: tuple[float, float] = (0.0, 0.0)  # north, east
    center_m: tuple[float, float] = (0.0, 0.0)
    start_laps: float = 0.0

    def __call__(self, time_s: float) -> Place:
        ahead, aside = self.half_sides_m
        bend_m = math.pi / 2 * self.radius_m
        lap_m = 4 * (ahead + aside + bend_m)
        gone_m = (self.start_laps * lap_m + self.speed_m_s * time_s) % lap_m
        side = 0
        while gone_m > 2 * ahead + bend_m:
            gone_m -= 2 * ahead + bend_m
            ahead, aside, side = aside, ahead, side + 1
        turned = max(gone_m - 2 * ahead, 0) / self.radius_m
        forward = min(gone_m - ahead, ahead) + self.radius_m * math.sin(turned)
        right = -aside - self.radius_m * math.cos(turned)
        at = complex(*self.center_m) + complex(forward, right) * 1j**side
        return Place(
            at.real, at.imag, 0, side * math.pi / 2 + turned + math.pi * (self.speed_m_s < 0)
        )
