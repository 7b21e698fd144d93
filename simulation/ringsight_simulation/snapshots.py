"""Single frames of many worlds, from varied places, heights and banks: to train and to test on."""

import numpy as np
from numpy.random import Generator

from ringsight_simulation.flights import Pose
from ringsight_simulation.world import World

HEIGHTS_M = (3.5, 13.0)
STEEPEST_DEG = 35.0
_BANKED_SHARE = 0.35
_USUAL_TILT_DEG = 6.0


def random_pose(world: World, random: Generator) -> Pose:
    """Over the field or the track. Low flights are the more common."""
    terrain = world.terrain
    out_m, around = terrain.track_radius_m * np.sqrt(random.random()), random.uniform(0, 2 * np.pi)
    north_m = out_m * np.cos(around) + terrain.half_straight_m * random.uniform(-1, 1)
    height_m = np.exp(random.uniform(*np.log(HEIGHTS_M)))
    tilt_deg = random.normal(0, _USUAL_TILT_DEG)
    if random.random() < _BANKED_SHARE:
        tilt_deg = random.uniform(0, STEEPEST_DEG)
    toward, yaw = random.uniform(-np.pi, np.pi, 2)
    return Pose(
        (north_m, out_m * np.sin(around), -height_m),
        yaw_deg=np.degrees(yaw),
        pitch_deg=tilt_deg * np.sin(toward),
        roll_deg=tilt_deg * np.cos(toward),
    )


def random_moment(world: World) -> tuple[Pose, float]:
    """A pose and a time that depend only on the world's seed."""
    random = np.random.default_rng([world.seed, 1])
    return random_pose(world, random), random.uniform(0, 60)
