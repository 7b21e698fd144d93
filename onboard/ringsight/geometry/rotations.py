"""Rotations, as unit quaternions (w, x, y, z) and as matrices."""

import math

import numpy as np

from ringsight.arrays import Floats


def matrix_from_quaternion(quaternion: Floats) -> Floats:
    w, x, y, z = quaternion.tolist()
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def quaternion_from_euler(roll_rad: float, pitch_rad: float, yaw_rad: float) -> Floats:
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


def slerp(start: Floats, end: Floats, fraction: float) -> Floats:
    """Interpolates two quaternions along the shorter arc. A fraction above 1 extrapolates."""
    cosine = float(start @ end)
    angle = math.acos(min(abs(cosine), 1))
    if angle < 1e-6:
        return start
    weights = (
        math.sin((1 - fraction) * angle),
        math.copysign(1, cosine) * math.sin(fraction * angle),
    )
    return (weights[0] * start + weights[1] * end) / math.sin(angle)


def levelling_rotation(ned_from_body: Floats, max_rad: float) -> Floats:
    """Computes level_from_body: the smallest rotation that undoes the tilt, up to `max_rad`."""
    down = ned_from_body[2]
    axis = np.array([down[1], -down[0], 0])
    sine = float(np.linalg.norm(axis))
    angle = min(math.atan2(sine, down[2]), max_rad)
    return matrix_from_rotation_vector(axis / sine * angle) if sine > 1e-9 else np.eye(3)


def matrix_from_rotation_vector(axis_rad: Floats) -> Floats:
    """Converts an axis whose length is the angle of rotation to a matrix."""
    angle = float(np.linalg.norm(axis_rad))
    half = np.array([math.cos(angle / 2), *(axis_rad * (np.sinc(angle / 2 / np.pi) / 2))])
    return matrix_from_quaternion(half)
