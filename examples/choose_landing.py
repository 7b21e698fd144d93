"""Picks the largest clear patch of one class: python choose_landing.py CAMERA CLASS [ENDPOINT]

It lays a map over flat ground, asks the label map about each square, and finds the widest circle.
The ground is taken to be level with home.
"""

import sys
import time

import cv2
import numpy as np

from ringsight import Client, Unavailable
from ringsight.wire.segmented import Segmented

SQUARES_A_SIDE = 161
REACH_IN_HEIGHTS = 3.0  # farther out, one cell of the label map covers too much ground


def widest_patch(ground: Segmented, label: str) -> tuple[float, float, float]:
    """Metres north and east of the aircraft, and the radius. What is not seen is not clear."""
    pose = ground.pose
    if pose is None or pose.height_m is None or pose.height_m <= 0:
        raise Unavailable("absent", "there is no attitude and height")
    offsets_m = np.linspace(-1, 1, SQUARES_A_SIDE) * REACH_IN_HEIGHTS * pose.height_m
    north, east = np.meshgrid(offsets_m, offsets_m, indexing="ij")
    bearings_ned = np.dstack([north, east, np.full_like(north, pose.height_m)])
    class_ids = ground.class_ids_toward(bearings_ned @ pose.ned_from_body)
    clear = np.pad(class_ids == ground.labels.index(label), 1).astype(np.uint8)
    room = cv2.distanceTransform(clear, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    best = np.unravel_index(room.argmax(), room.shape)
    if not room[best]:
        raise Unavailable("absent", f"no {label} is in sight")
    return north[best], east[best], (room[best] - 0.5) * (offsets_m[1] - offsets_m[0])


def main(camera: str, label: str, endpoint: str = "tcp://127.0.0.1:5590") -> None:
    with Client(endpoint, max_age_s=1) as eyes:
        while True:
            try:
                ground = eyes.segments(camera, timeout_s=1)
                if label not in ground.labels:
                    sys.exit(f"the segmenter knows only {', '.join(ground.labels)}")
                line = "land {:.1f} m north, {:.1f} m east: clear for {:.1f} m around"
                print(line.format(*widest_patch(ground, label)), flush=True)
            except Unavailable as why:
                print(f"hold: {why}", flush=True)
            time.sleep(0.25)


if __name__ == "__main__":
    main(*sys.argv[1:])
