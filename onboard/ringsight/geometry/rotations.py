"""Attitudes, as unit quaternions w, x, y, z and as matrices."""

import math

import numpy as np

from ringsight.arrays import Floats


def matrix_of(quaternion: Floats) -> Floats:
    w, x, y, z = quaternion.tolist()
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def quaternion_of(roll_rad: float, pitch_rad: float, yaw_rad: float) -> Floats:
    halves = np.array([roll_rad, pitch_rad, yaw_rad]) / 2
    (cr, cp, cy), (sr, sp, sy) = np.cos(halves), np.sin(halves)
    return np.array(
        [
            cr * cp * cy + sr * sp * sy,
            sr * cp * cy - cr * sp * sy,
            cr * sp * cy + sr * cp * sy,
            cr * cp * sy - sr * sp * cy,
        ]
    )


def slerp(start: Floats, end: Floats, share: float) -> Floats:
    """The short way round, at a steady rate; a share above 1 goes on past the end."""
    cosine = float(start @ end)
    angle = math.acos(min(abs(cosine), 1))
    if angle < 1e-6:
        return start
    weights = math.sin((1 - share) * angle), math.copysign(1, cosine) * math.sin(share * angle)
    return (weights[0] * start + weights[1] * end) / math.sin(angle)


def levelling(ned_from_body: Floats, most_rad: float) -> Floats:
    """level_from_body: the smallest turn that stands things upright, but at most `most_rad`."""
    down = ned_from_body[2]
    axis = np.array([down[1], -down[0], 0])
    sine = float(np.linalg.norm(axis))
    angle = min(math.atan2(sine, down[2]), most_rad)
    return turn_about(axis / sine * angle) if sine > 1e-9 else np.eye(3)


def turn_about(axis_rad: Floats) -> Floats:
    """The vector's length is the angle."""
    angle = float(np.linalg.norm(axis_rad))
    half = np.array([math.cos(angle / 2), *(axis_rad * (np.sinc(angle / 2 / np.pi) / 2))])
    return matrix_of(half)
