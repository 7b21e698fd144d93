"""Where the aircraft is and how it lies, at one moment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ringsight.arrays import Floats
from ringsight.geometry.rotations import matrix_from_quaternion


@dataclass(frozen=True, eq=False)
class Pose:
    attitude: Floats  # w, x, y, z, from the body frame to north, east, down
    height_m: float | None = None  # above home
    latitude_longitude_deg: tuple[float, float] | None = None

    @cached_property
    def ned_from_body(self) -> Floats:
        return matrix_from_quaternion(self.attitude)


class Poses(Protocol):
    def pose_at(self, captured_ns: int) -> Pose | None:
        """None where telemetry does not cover that moment."""


class _NoPoses:
    def pose_at(self, captured_ns: int) -> None:
        return None


NO_POSES: Poses = _NoPoses()
