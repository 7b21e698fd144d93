"""The classes of public data sets that come without a class list."""

import re
from dataclasses import dataclass

from ringsight_training.segmenter.classes import Entry
from ringsight_training.segmenter.folders import Pair


@dataclass(frozen=True)
class KnownSet:
    name: str
    mask_path: str  # a pattern for the end of each mask's path
    entries: list[Entry]
    blank_split: str | None = None  # its masks are placeholders

    def holds(self, pairs: list[Pair]) -> bool:
        return all(re.search(self.mask_path, pair.mask.absolute().as_posix()) for pair in pairs)


_CAMVID = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist,void"
_CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"},
    **{19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"},
    **{24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"},
    **{32: "motorcycle", 33: "bicycle"},
}
_UAVID = {
    **{"clutter": "#000000", "building": "#800000", "road": "#804080", "tree": "#008000"},
    **{"low vegetation": "#808000", "moving car": "#400080", "static car": "#C000C0"},
    "human": "#404000",
}
_DDOS = {
    **{"background": 0, "other": 80, "animals": 100, "vehicles": 140, "buildings": 160},
    **{"trees": 180, "large mesh": 200, "small mesh": 220, "thin structures": 240},
    "ultra thin": 255,
}
_KNOWN_SETS = [
    KnownSet(
        "CamVid",
        r"/(0001TP|0006R0|0016E5|Seq05VD)_f?\d+\.png$",
        [(name, index) for index, name in enumerate(_CAMVID.split(","))],
    ),
    KnownSet(
        "Cityscapes",
        r"_gtFine_labelIds\.png$",
        [(_CITYSCAPES.get(index, "void"), index) for index in range(34)],
        blank_split="test",
    ),
    KnownSet("UAVid", r"/seq\d+/Labels/\d+\.png$", list(_UAVID.items())),
    KnownSet("DDOS", r"/\d+/segmentation/\d+\.png$", list(_DDOS.items())),
]


def known_set(pairs: list[Pair]) -> KnownSet | None:
    return next((known for known in _KNOWN_SETS if known.holds(pairs)), None)
