"""Finds the nearest solid along every ray."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats, Ints
from ringsight.geometry.lens import normalized
from ringsight.geometry.outlines import concatenated_ranges
from ringsight_simulation.rays import BUNDLE
from ringsight_simulation.shapes import SHAPES
from ringsight_simulation.solids import Placed, Solids

_PAIRS_AT_ONCE = 512  # keeps the intermediate arrays in the cache
_GROUP = 8  # neighbouring parts of a thing share one cone


@dataclass(frozen=True, eq=False)
class Bundles:
    """Rays from one eye, as north, east and down."""

    eye: Floats  # (3,)
    directions: Floats  # (bundles, 3, BUNDLE)
    axes: Floats  # (bundles, 3)
    spreads: Floats  # (bundles,): the longest chord from the axis to a ray


@dataclass(frozen=True, eq=False)
class Hits:
    """The rays that meet a solid before the ground."""

    rays: Ints
    parts: Ints
    distances_m: Floats
    points: Floats  # (N, 3) on the part's unit shape
    normals: Floats  # (N, 3) north, east and down; unit length


def cast(bundles: Bundles, solids: Solids, placed: Placed, limits_m: Floats) -> Hits:
    """`limits_m` is how far each ray goes if nothing is in its way."""
    part_from_ned = np.linalg.inv(placed.ned_from_part)
    eyes = np.einsum("nij,nj->ni", part_from_ned, bundles.eye - placed.centers).astype(np.float32)
    part_from_ned = part_from_ned.astype(np.float32)
    parts, near = _candidates(bundles, solids, placed, part_from_ned, eyes)

    # A positive float's bits sort as it does, so one minimum gives the distance and the part.
    nearest = limits_m.view(np.int32).astype(np.int64) << 32
    for shape_id, shape in enumerate(SHAPES):
        pairs = np.flatnonzero(solids.shapes[parts] == shape_id)
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = pairs[start : start + _PAIRS_AT_ONCE]
            part, bundle = parts[some], near[some]
            found = shape.distances(eyes[part], part_from_ned[part] @ bundles.directions[bundle])
            pair, ray = np.nonzero(found > 0)
            keys = found[pair, ray].view(np.int32).astype(np.int64) << 32 | part[pair] + 1
            np.minimum.at(nearest, bundle[pair] * BUNDLE + ray, keys)

    rays = np.flatnonzero(nearest.astype(np.int32))
    parts = nearest[rays].astype(np.int32) - 1
    distances = (nearest[rays] >> 32).astype(np.int32).view(np.float32)
    matrices = part_from_ned.take(parts, axis=0)
    offsets = bundles.directions[rays // BUNDLE, :, rays % BUNDLE] * distances[:, None]
    points = eyes.take(parts, axis=0) + np.einsum("nij,nj->ni", matrices, offsets)
    normals = np.empty_like(points)
    for shape_id, shape in enumerate(SHAPES):
        here = np.flatnonzero(solids.shapes[parts] == shape_id)
        normals[here] = shape.normals(points.take(here, axis=0))
    return Hits(
        rays, parts, distances, points, normalized(np.einsum("nji,nj->ni", matrices, normals))
    )


def _candidates(
    bundles: Bundles, solids: Solids, placed: Placed, part_from_ned: Floats, eyes: Floats
) -> tuple[Ints, Ints]:
    """Pairs of a part and a bundle that may meet: by cones, then by the part's box."""
    offsets = placed.centers - bundles.eye
    radii = np.linalg.norm(np.abs(placed.ned_from_part).sum(axis=2), axis=1)
    parts, near = _in_cones(bundles, solids.owners, offsets, radii)

    # Grown by as much as a ray can stray from its bundle's axis, the box must meet that axis.
    reach = (np.linalg.norm(offsets, axis=1) + radii)[:, None]
    growth = (reach * np.linalg.norm(part_from_ned, axis=2)).astype(np.float32)
    half = 1.001 + growth.take(parts, axis=0) * bundles.spreads[near, None]
    axes = np.einsum("nij,nj->ni", part_from_ned.take(parts, 0), bundles.axes.take(near, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        middle, span = -eyes.take(parts, axis=0) / axes, half / np.abs(axes)
        entry, leaving = (middle - span).T, (middle + span).T
    meets = ~(np.fmax.reduce([*entry]).clip(0) > np.fmin.reduce([*leaving]))
    return parts[meets], near[meets]


def _in_cones(bundles: Bundles, owners: Ints, offsets: Floats, radii: Floats) -> tuple[Ints, Ints]:
    if not len(owners):
        return owners, owners
    starts = np.flatnonzero(
        (np.arange(len(owners)) - np.searchsorted(owners, owners)) % _GROUP == 0
    )
    sizes = np.diff(starts, append=len(owners))
    centers = np.add.reduceat(offsets, starts) / sizes[:, None]
    reaches = np.linalg.norm(offsets - np.repeat(centers, sizes, axis=0), axis=1) + radii
    ranges_m = np.maximum(np.linalg.norm(centers, axis=1), 1e-9)
    sines = np.maximum.reduceat(reaches, starts) / ranges_m
    spread_rad = 2 * np.arcsin(min(bundles.spreads.max() / 2, 1))
    angles = np.where(sines < 1, np.arcsin(sines.clip(0, 1)) + spread_rad, np.pi)
    least = np.cos(angles.clip(0, np.pi)).astype(np.float32) - 1e-6
    cosines = (centers / ranges_m[:, None]).astype(np.float32) @ bundles.axes.T
    groups, near = np.divmod(np.flatnonzero(cosines >= least[:, None]), len(bundles.axes))
    return concatenated_ranges(starts[groups], sizes[groups]), np.repeat(near, sizes[groups])
