"""Finds the nearest part along every pixel's ray.

Rays are grouped in packets of 8x8 pixels, so that one cone test can cull a whole packet.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ringsight.arrays import Floats, Image, Ints
from ringsight.errors import LensError
from ringsight.geometry.lens import Lens, normalized, pixel_grid
from ringsight.geometry.mounts import Mount
from ringsight.geometry.outlines import concatenated_ranges
from ringsight_simulation.scene import SHAPES, PosedGeometry, SceneGeometry

_PACKET_SIDE = 8
PACKET_SIZE = _PACKET_SIDE**2
_DIFFERENCE_PX = 0.01
_BATCH_PAIRS = 512  # keeps the intermediate arrays in the cache
_PARTS_PER_CONE = 8  # neighbouring parts of an object share one cone


class CameraRays:
    """A camera's rays in the body frame. Flat arrays have one entry per ray, packet by packet."""

    def __init__(self, lens: Lens, mount: Mount) -> None:
        if lens.size_px is None:
            raise LensError("the lens states no image size; add image_width and image_height to it")
        width, height = self.size_px = lens.size_px
        rows, columns = -(-height // _PACKET_SIDE), -(-width // _PACKET_SIDE)
        grid = pixel_grid((columns * _PACKET_SIDE, rows * _PACKET_SIDE))
        pixels = grid.reshape(rows, _PACKET_SIDE, columns, _PACKET_SIDE, 2).swapaxes(1, 2)
        pixels = pixels.reshape(-1, PACKET_SIZE, 2)
        rays = lens.unproject(pixels)
        lit = np.isfinite(rays[..., 0]) & (pixels < (width, height)).all(axis=-1)
        if not lit.any():
            raise LensError("the lens sees nothing in its own image; check its centre and field")
        used = lit.any(axis=1)
        pixels, rays, lit = pixels[used], rays[used], lit[used]

        across, down = (lens.unproject(pixels + step) - rays for step in np.eye(2) * _DIFFERENCE_PX)
        solid_angles = np.linalg.norm(np.cross(across, down), axis=-1).ravel() / _DIFFERENCE_PX**2
        median = np.nanmedian(solid_angles)
        self.solid_angles_sr = np.nan_to_num(solid_angles, nan=median) * lit.ravel()
        self.pixel_rad = float(np.sqrt(median))

        rays = np.nan_to_num(rays) @ mount.body_from_camera.T
        axes = normalized((rays * lit[..., None]).sum(axis=1))
        rays = np.where(lit[..., None], rays, axes[:, None])  # keeps NaN out of later steps
        self.axes = axes.astype(np.float32)  # (packets, 3)
        self.chords = np.linalg.norm(rays - axes[:, None], axis=-1).max(axis=1).astype(np.float32)
        self.directions = np.ascontiguousarray(rays.swapaxes(1, 2), np.float32)  # (packets, 3, 64)
        self.lit = lit.ravel()
        self.pixels = pixels.reshape(-1, 2).astype(np.intp)
        x, y = self.pixels[self.lit].T
        self._order = np.full((height, width), self.lit.size, np.intp)
        self._order[y, x] = np.flatnonzero(lit)

    def to_image(self, values: Image, unlit: int) -> Image:
        """Arranges one value per ray as an image, with `unlit` where the lens sees nothing."""
        padded = np.concatenate([values, np.full((1, *values.shape[1:]), unlit, values.dtype)])
        return padded.take(self._order, axis=0)


@lru_cache(maxsize=4)
def camera_rays(lens: Lens, mount: Mount) -> CameraRays:
    return CameraRays(lens, mount)


@dataclass(frozen=True, eq=False)
class RayPackets:
    """A camera's rays at one pose, as north, east and down."""

    origin: Floats  # (3,)
    directions: Floats  # (packets, 3, PACKET_SIZE)
    axes: Floats  # (packets, 3)
    chords: Floats  # (packets,): the longest chord from the axis to a ray


@dataclass(frozen=True, eq=False)
class RayHits:
    """The rays that hit a part before the ground."""

    rays: Ints
    parts: Ints
    distances_m: Floats
    points: Floats  # (N, 3) on the part's unit shape
    normals: Floats  # (N, 3) north, east and down; unit length


def cast_rays(
    packets: RayPackets, geometry: SceneGeometry, posed: PosedGeometry, limits_m: Floats
) -> RayHits:
    """Finds each ray's nearest hit. `limits_m` is how far the ray goes if nothing is in its way."""
    part_from_ned = np.linalg.inv(posed.ned_from_part)
    origins = np.einsum("nij,nj->ni", part_from_ned, packets.origin - posed.centers)
    origins, part_from_ned = origins.astype(np.float32), part_from_ned.astype(np.float32)
    parts, packet_ids = _candidates(packets, geometry, posed, part_from_ned, origins)

    # A positive float's bits sort as it does, so one minimum gives the distance and the part.
    nearest = limits_m.view(np.int32).astype(np.int64) << 32
    for shape_id, shape in enumerate(SHAPES):
        pairs = np.flatnonzero(geometry.shapes[parts] == shape_id)
        for start in range(0, len(pairs), _BATCH_PAIRS):
            batch = pairs[start : start + _BATCH_PAIRS]
            part, packet = parts[batch], packet_ids[batch]
            found = shape.distances(origins[part], part_from_ned[part] @ packets.directions[packet])
            pair, ray = np.nonzero(found > 0)
            keys = found[pair, ray].view(np.int32).astype(np.int64) << 32 | part[pair] + 1
            np.minimum.at(nearest, packet[pair] * PACKET_SIZE + ray, keys)

    rays = np.flatnonzero(nearest.astype(np.int32))
    parts = nearest[rays].astype(np.int32) - 1
    distances = (nearest[rays] >> 32).astype(np.int32).view(np.float32)
    matrices = part_from_ned.take(parts, axis=0)
    offsets = packets.directions[rays // PACKET_SIZE, :, rays % PACKET_SIZE] * distances[:, None]
    points = origins.take(parts, axis=0) + np.einsum("nij,nj->ni", matrices, offsets)
    normals = np.empty_like(points)
    for shape_id, shape in enumerate(SHAPES):
        selected = np.flatnonzero(geometry.shapes[parts] == shape_id)
        normals[selected] = shape.normals(points.take(selected, axis=0))
    normals_ned = normalized(np.einsum("nji,nj->ni", matrices, normals))
    return RayHits(rays, parts, distances, points, normals_ned)


def _candidates(
    packets: RayPackets,
    geometry: SceneGeometry,
    posed: PosedGeometry,
    part_from_ned: Floats,
    origins: Floats,
) -> tuple[Ints, Ints]:
    """Finds the pairs of a part and a packet that may intersect, by cones and then by boxes."""
    offsets = posed.centers - packets.origin
    radii = np.linalg.norm(np.abs(posed.ned_from_part).sum(axis=2), axis=1)
    parts, packet_ids = _cone_candidates(packets, geometry.owners, offsets, radii)

    # Grown by as much as a ray can stray from its packet's axis, the box must meet that axis.
    reach = (np.linalg.norm(offsets, axis=1) + radii)[:, None]
    growth = (reach * np.linalg.norm(part_from_ned, axis=2)).astype(np.float32)
    half = 1.001 + growth.take(parts, axis=0) * packets.chords[packet_ids, None]
    axes = np.einsum("nij,nj->ni", part_from_ned.take(parts, 0), packets.axes.take(packet_ids, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        middle, span = -origins.take(parts, axis=0) / axes, half / np.abs(axes)
        entry, leaving = (middle - span).T, (middle + span).T
    intersects = ~(np.fmax.reduce([*entry]).clip(0) > np.fmin.reduce([*leaving]))
    return parts[intersects], packet_ids[intersects]


def _cone_candidates(
    packets: RayPackets, owners: Ints, offsets: Floats, radii: Floats
) -> tuple[Ints, Ints]:
    """Culls by the bounding cones of the packets and of groups of parts."""
    if not len(owners):
        return owners, owners
    index_in_object = np.arange(len(owners)) - np.searchsorted(owners, owners)
    starts = np.flatnonzero(index_in_object % _PARTS_PER_CONE == 0)
    sizes = np.diff(starts, append=len(owners))
    centers = np.add.reduceat(offsets, starts) / sizes[:, None]
    reaches = np.linalg.norm(offsets - np.repeat(centers, sizes, axis=0), axis=1) + radii
    ranges_m = np.maximum(np.linalg.norm(centers, axis=1), 1e-9)
    sines = np.maximum.reduceat(reaches, starts) / ranges_m
    packet_rad = 2 * np.arcsin(min(packets.chords.max() / 2, 1))
    angles = np.where(sines < 1, np.arcsin(sines.clip(0, 1)) + packet_rad, np.pi)
    min_cosines = np.cos(angles.clip(0, np.pi)).astype(np.float32) - 1e-6
    cosines = (centers / ranges_m[:, None]).astype(np.float32) @ packets.axes.T
    pairs = np.flatnonzero(cosines >= min_cosines[:, None])
    groups, packet_ids = np.divmod(pairs, len(packets.axes))
    return concatenated_ranges(starts[groups], sizes[groups]), np.repeat(packet_ids, sizes[groups])
