"""Fills the wire's fields about the world, and reads a pose back."""

import numpy as np

from ringsight.telemetry.pose import Pose
from ringsight.wire import ringsight_pb2 as pb
from ringsight.world.ground import Footing, on_earth
from ringsight.world.tracker import Tracked
from ringsight.world.world import InWorld

_FRAMES_FOR_RATES = 3
_SURE_SIGMAS = 3.0
_LONGEST_CONTACT_S = 60.0


def fill_pose(message: pb.DetectionList | pb.LabelMap, pose: Pose | None) -> None:
    if pose is None:
        return
    message.pose.attitude[:] = pose.attitude.tolist()
    if pose.height_m is not None:
        message.pose.height_m = pose.height_m
    if pose.latitude_longitude_deg:
        message.pose.latitude_deg, message.pose.longitude_deg = pose.latitude_longitude_deg


def read_pose(message: pb.Pose) -> Pose | None:
    if len(message.attitude) != 4:
        return None
    has_place = message.HasField("latitude_deg")
    return Pose(
        np.array(message.attitude),
        message.height_m if message.HasField("height_m") else None,
        (message.latitude_deg, message.longitude_deg) if has_place else None,
    )


def fill_world(message: pb.DetectionList, placed: InWorld, pose: Pose | None) -> None:
    detections = list(message.detections)
    if placed.bearings_ned is not None:
        for one, bearing in zip(detections, placed.bearings_ned.tolist(), strict=True):
            one.bearing_ned.extend(bearing)
    if placed.tracked:
        _fill_tracks(
            [detections[row] for row in placed.tracked.rows.tolist()], placed, placed.tracked
        )
    if placed.footing and pose:
        _fill_ground(detections, placed.footing, pose)


def _fill_tracks(detections: list[pb.Detection], placed: InWorld, tracked: Tracked) -> None:
    for one, track_id in zip(detections, tracked.ids.tolist(), strict=True):
        one.track_id = track_id
    known = tracked.frames >= _FRAMES_FOR_RATES
    if placed.rates_rad_s is not None:
        rates = placed.rates_rad_s[known].tolist()
        for row, rate in zip(np.flatnonzero(known).tolist(), rates, strict=True):
            detections[row].bearing_rate.extend(rate)
    growths, sigmas = tracked.growths_per_s, tracked.growth_sigmas
    grows = known & (growths > np.maximum(_SURE_SIGMAS * sigmas, 1 / _LONGEST_CONTACT_S))
    for row in np.flatnonzero(grows).tolist():
        detections[row].time_to_contact_s = 1 / growths[row]
        detections[row].time_to_contact_sigma_s = sigmas[row] / growths[row] ** 2


def _fill_ground(detections: list[pb.Detection], footing: Footing, pose: Pose) -> None:
    offsets = footing.offsets_ned_m
    columns = (footing.rows, offsets, np.linalg.norm(offsets, axis=1), footing.sigmas_m)
    for row, offset, range_m, sigma_m in zip(*(one.tolist() for one in columns), strict=True):
        ground = detections[row].ground
        ground.offset_ned_m.extend(offset)
        ground.range_m, ground.sigma_m = range_m, sigma_m
    if pose.latitude_longitude_deg:
        places = on_earth(pose.latitude_longitude_deg, offsets).tolist()
        for row, place in zip(footing.rows.tolist(), places, strict=True):
            ground = detections[row].ground
            ground.latitude_deg, ground.longitude_deg = place
