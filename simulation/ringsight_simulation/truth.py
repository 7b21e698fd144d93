"""What a frame really shows."""

from dataclasses import dataclass
from typing import Any

from ringsight.arrays import Bools, Image
from ringsight_simulation.flights import Pose


@dataclass(frozen=True, slots=True)
class Sighting:
    """A thing with at least one visible pixel. Its mask is only what is visible of it."""

    id: int  # the same in every frame of one world
    label: str
    area_px: int
    box_px: tuple[float, ...]  # left, top, right, bottom, in the camera's image
    solid_angle_sr: float
    bearing: tuple[float, ...]  # the mask's mean direction on the sphere: forward, right, down
    bearing_ned: tuple[float, ...]
    center_ned: tuple[float, ...]  # of the whole thing, in the world's metres
    foot_ned: tuple[float, ...]

    @property
    def size_px(self) -> float:
        return longer_side_px(self.box_px)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Sighting":
        return cls(**with_tuples(fields))


@dataclass(frozen=True, eq=False)
class Truth:
    time_s: float
    pose: Pose
    objects: tuple[Sighting, ...]
    instance_ids: Image  # (height, width) uint16; 0 where there is no thing
    class_ids: Image  # (height, width) positions in CLASSES; 255 where the lens sees nothing

    def mask_of(self, one: Sighting) -> Bools:
        mask: Bools = self.instance_ids == one.id
        return mask


def longer_side_px(box_px: tuple[float, ...]) -> float:
    left, top, right, bottom = box_px
    return max(right - left, bottom - top)


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(one) if isinstance(one, list) else one for name, one in fields.items()}
