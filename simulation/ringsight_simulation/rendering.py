"""A picture of a world through any lens, with the exact truth about it."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats, Image, Ints
from ringsight.errors import ConfigError
from ringsight.geometry.lens import Lens, normalized
from ringsight.geometry.mounts import Mount
from ringsight.wire.segmented import NOT_SEEN
from ringsight_simulation.casting import Bundles, cast
from ringsight_simulation.classes import CLASSES, SKY
from ringsight_simulation.flights import Pose
from ringsight_simulation.light import unshaded
from ringsight_simulation.rays import BUNDLE, Rays, rays_of
from ringsight_simulation.solids import Placed
from ringsight_simulation.truth import Sighting, Truth
from ringsight_simulation.world import World

_HORIZON_M = 1e5
_RAYS_AT_ONCE = 1 << 15  # keeps the intermediate arrays in the cache


@dataclass(frozen=True, eq=False)
class Shot:
    picture: Image  # BGR
    truth: Truth


def render(world: World, lens: Lens, mount: Mount, pose: Pose, time_s: float = 0.0) -> Shot:
    """The same arguments give the same shot. Noise differs from one time to the next."""
    eye = np.array(pose.position_ned, float)
    if not (np.isfinite([*eye, *pose.ned_from_body.flat, time_s]).all() and eye[2] < 0):
        raise ConfigError(f"the aircraft is not above the ground at {time_s:g} s; fly higher")
    rays, placed = rays_of(lens, mount), world.solids.at(time_s)
    ned_from_body = pose.ned_from_body.astype(np.float32)
    bundles = Bundles(
        eye, ned_from_body @ rays.directions, rays.axes @ ned_from_body.T, rays.spreads
    )
    directions = bundles.directions.swapaxes(0, 1).reshape(3, -1)
    height_m = float(-eye[2])
    to_ground_m = height_m / np.maximum(directions[2], height_m / _HORIZON_M)
    hits = cast(bundles, world.solids, placed, to_ground_m)

    levels, class_ids = (
        np.empty((len(rays.lit), 3), np.uint8),
        np.full(len(rays.lit), SKY, np.uint8),
    )
    is_open = np.ones(len(rays.lit), bool)
    is_open[hits.rays] = False
    is_down = directions[2] > height_m / _HORIZON_M
    shadows = world.light.shadow_map(world.solids, placed, eye)
    below = np.flatnonzero(is_open & is_down)
    for start in range(0, len(below), _RAYS_AT_ONCE):
        some = below[start : start + _RAYS_AT_ONCE]
        distances_m = to_ground_m[some]
        north, east, down = directions.take(some, axis=1)
        north, east = north * distances_m, east * distances_m
        blur_m = rays.pixel_rad * distances_m / np.sqrt(down)
        class_ids[some], colors = world.terrain.surface(
            north + float(eye[0]), east + float(eye[1]), blur_m
        )
        colors = world.light.through_air(colors * unshaded(shadows, north, east), distances_m)
        levels[some] = world.sensor.levels(colors)
    if len(above := np.flatnonzero(is_open & ~is_down)):
        levels[above] = world.sensor.levels(world.light.sky(*directions.take(above, axis=1)))
    instance_ids = np.zeros(len(rays.lit), np.uint16)
    if len(hits.rays):
        colors = world.light.through_air(
            world.light.on_solids(hits, world.solids), hits.distances_m
        )
        levels[hits.rays] = world.sensor.levels(colors)
        owners = world.solids.owners[hits.parts]
        instance_ids[hits.rays] = owners + 1
        class_ids[hits.rays] = np.array([CLASSES.index(one.label) for one in world.things])[owners]

    noise = np.random.default_rng([world.seed, int(np.float64(time_s).view(np.uint64))])
    truth = Truth(
        time_s=time_s,
        pose=pose,
        objects=_sightings(world, placed, rays, instance_ids, pose),
        instance_ids=rays.to_image(instance_ids, 0),
        class_ids=rays.to_image(class_ids, NOT_SEEN),
    )
    return Shot(world.sensor.expose(rays.to_image(levels, 0), noise), truth)


def _sightings(
    world: World, placed: Placed, rays: Rays, instance_ids: Ints, pose: Pose
) -> tuple[Sighting, ...]:
    seen = np.flatnonzero((instance_ids > 0) & rays.lit)
    if not len(seen):
        return ()
    seen = seen[np.argsort(instance_ids[seen], kind="stable")]
    starts = np.flatnonzero(np.diff(instance_ids[seen], prepend=0))
    weights, pixels = rays.solid_angles_sr[seen], rays.pixels.take(seen, axis=0)
    weighted = rays.directions[seen // BUNDLE, :, seen % BUNDLE] * weights[:, None]
    bearings = normalized(np.add.reduceat(weighted, starts))
    ids = instance_ids[seen[starts]].astype(int)
    corners = np.minimum.reduceat(pixels, starts) - 0.5, np.maximum.reduceat(pixels, starts) + 0.5
    columns: dict[str, Floats | Ints] = {
        "id": ids,
        "area_px": np.diff(starts, append=len(seen)),
        "box_px": np.hstack(corners),
        "solid_angle_sr": np.add.reduceat(weights, starts),
        "bearing": bearings,
        "bearing_ned": bearings @ pose.ned_from_body.T,
        "center_ned": placed.thing_centers[ids - 1],
        "foot_ned": placed.feet[ids - 1],
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return tuple(
        Sighting.from_json(
            dict(zip(columns, row, strict=True), label=world.things[row[0] - 1].label)
        )
        for row in rows
    )
