"""The ground truth of a frame: its objects, and its instance and class images."""

from dataclasses import dataclass

from ringsight.arrays import Bools, Image
from ringsight_simulation.flights import Pose

CLASSES = ("sky", "ground", "field", "track", "road", "car", "person", "tree", "building", "wire")
SKY, GROUND, FIELD, TRACK, ROAD = range(5)  # a class's id is its index
DETECTOR_CLASSES = ("car", "person")


@dataclass(frozen=True, slots=True)
class TrueObject:
    """An object with at least one visible pixel. Its mask is only what is visible of it."""

    id: int  # the same in every frame of one world
    label: str
    area_px: int
    box_px: tuple[float, ...]  # left, top, right, bottom, in the camera's image
    solid_angle_sr: float
    bearing: tuple[float, ...]  # the mask's mean direction on the sphere: forward, right, down
    bearing_ned: tuple[float, ...]
    center_ned: tuple[float, ...]  # of the whole object, in the world's metres
    foot_ned: tuple[float, ...]

    @property
    def size_px(self) -> float:
        return longer_side_px(self.box_px)


@dataclass(frozen=True, eq=False)
class GroundTruth:
    time_s: float
    pose: Pose
    objects: tuple[TrueObject, ...]
    instance_ids: Image  # (height, width) uint16; 0 where there is no object
    class_ids: Image  # (height, width) indices in CLASSES; 255 where the lens sees nothing

    def mask_of(self, obj: TrueObject) -> Bools:
        mask: Bools = self.instance_ids == obj.id
        return mask


def longer_side_px(box_px: tuple[float, ...]) -> float:
    left, top, right, bottom = box_px
    return max(right - left, bottom - top)
