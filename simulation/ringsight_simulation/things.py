"""Builds random cars, people, trees, buildings and power lines, each from a few parts."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from ringsight_simulation.scene import (
    BEVELLED_BOX,
    BOX,
    CABIN,
    GABLE,
    SPHERE,
    Material,
    Motion,
    Part,
    SceneObject,
    Triple,
)
from ringsight_simulation.shading import random_color

_SEGMENTS_PER_SPAN = 6


def car(random: Generator, motion: Motion) -> SceneObject:
    length, width = random.uniform(1.9, 2.4), random.uniform(0.85, 0.95)  # sizes are half sizes
    body, cabin = random.uniform(0.3, 0.4), random.uniform(0.25, 0.36)
    paint = random_color(random, saturation=(0, 0.1) if random.random() < 0.35 else (0.5, 0.9))
    waist = -0.22 - 2 * body
    cabin_size = (length * random.uniform(0.55, 0.75), width * 0.9, cabin)
    parts = [
        Part(BEVELLED_BOX, (0, 0, waist + body), (length, width, body), paint),
        Part(CABIN, (-0.14 * length, 0, waist - cabin), cabin_size, paint, Material.GLAZED),
    ]
    for end, lamp in ((1, (0.85, 0.95, 1.0)), (-1, (0.1, 0.1, 0.75))):
        for side in (1, -1):
            wheel_at = (end * 0.62 * length, side * (width - 0.05), -0.34)
            lamp_at = (end * (length - 0.07), side * 0.6 * width, waist + body)
            parts.append(Part(SPHERE, wheel_at, (0.36, 0.15, 0.34), (0.07, 0.07, 0.07)))
            parts.append(Part(BOX, lamp_at, (0.08, 0.17, 0.07), lamp))
    return SceneObject("car", tuple(parts), motion)


def person(random: Generator, motion: Motion, speed_m_s: float = 1.4) -> SceneObject:
    """Builds a person. The speed only sets the gait; `motion` moves them."""
    scale, speed_m_s = random.uniform(0.9, 1.1), abs(speed_m_s)
    shirt, trousers = random_color(random), random_color(random, value=(0.1, 0.6))
    skin = random_color(random, (0.04, 0.09), (0.3, 0.6), (0.35, 0.95))
    hair = random_color(random, (0.05, 0.12), (0.2, 0.7), (0.08, 0.45))
    swing = min(0.22 * speed_m_s, 0.45)

    def part(at: Triple, size: Triple, color: Triple, swing: float = 0.0) -> Part:
        center, half = (tuple(np.multiply(one, scale).tolist()) for one in (at, size))
        return Part(SPHERE, center, half, color, swing=swing)

    parts = [
        part((0, 0, -1.2), (0.17, 0.24, 0.34), shirt),
        part((0, 0, -0.9), (0.16, 0.21, 0.18), trousers),
        part((0.02, 0, -1.62), (0.11, 0.1, 0.13), skin),
        part((-0.02, 0, -1.67), (0.11, 0.11, 0.11), hair),
    ]
    for side in (1, -1):
        parts.append(part((0, side * 0.1, -0.5), (0.11, 0.11, 0.5), trousers, side * swing))
        parts.append(part((0, side * 0.26, -1.14), (0.075, 0.075, 0.33), shirt, -side * swing))
    return SceneObject("person", tuple(parts), motion, random.uniform(0.7, 0.9) + 0.15 * speed_m_s)


def tree(random: Generator, motion: Motion) -> SceneObject:
    crown, trunk = random.uniform(1.2, 2.0), random.uniform(1.8, 3.0)
    bark = random_color(random, (0.06, 0.1), (0.3, 0.6), (0.2, 0.4))
    leaves = random_color(random, (0.17, 0.38), (0.5, 0.85), (0.3, 0.55))
    tall = crown * random.uniform(0.9, 1.5)
    middle = np.array([0, 0, -trunk - 0.8 * tall])
    parts = [
        Part(BEVELLED_BOX, (0, 0, -trunk * 0.6), (0.16, 0.16, trunk * 0.6), bark),
        Part(SPHERE, tuple(middle), (crown, crown, tall), leaves, Material.LEAVES),
    ]
    for direction in random.normal(size=(6, 3)):
        at = middle + 0.7 * direction / np.linalg.norm(direction) * (crown, crown, tall)
        size = crown * random.uniform(0.4, 0.6)
        parts.append(Part(SPHERE, tuple(at), (size, size, size), leaves, Material.LEAVES))
    return SceneObject("tree", tuple(parts), motion)


def building(random: Generator, motion: Motion, half_sides_m: tuple[float, float]) -> SceneObject:
    (length, width), storeys = half_sides_m, int(random.integers(1, 6))
    half = 1.5 * storeys
    walls = random_color(random, (0.0, 0.16), (0.0, 0.45), (0.55, 0.95))
    roofing = random_color(random, (-0.02, 0.08), (0.0, 0.65), (0.3, 0.6))
    shape, rise = (GABLE, 0.3 * width) if storeys < 3 else (BOX, 0.2)
    parts = (
        Part(BOX, (0, 0, -half), (length, width, half), walls, Material.WINDOWS),
        Part(shape, (0, 0, -2 * half - rise), (length + 0.3, width + 0.3, rise), roofing),
    )
    return SceneObject("building", parts, motion)


def power_line(random: Generator, motion: Motion, span_m: float, spans: int) -> SceneObject:
    """Builds poles and their sagging cables, forward from the first pole."""
    height, sag, radius = random.uniform(7, 9), random.uniform(0.4, 1), random.uniform(0.02, 0.04)
    wood = random_color(random, (0.06, 0.1), (0.0, 0.5), (0.25, 0.6))
    parts = []
    for forward in np.arange(spans + 1) * span_m:
        parts.append(Part(BOX, (forward, 0, -height / 2), (0.1, 0.1, height / 2), wood))
        parts.append(Part(BOX, (forward, 0, -height), (0.05, 0.8, 0.05), wood))
    along = np.linspace(0, spans, spans * _SEGMENTS_PER_SPAN + 1)
    knots = zip(along * span_m, 4 * sag * (along % 1) * (1 - along % 1) - height, strict=True)
    for (x0, z0), (x1, z1) in pairwise(knots):
        size, slope = ((x1 - x0) / 2, radius, radius), (z1 - z0) / (x1 - x0)
        for right in (-0.7, 0.7):
            at = ((x0 + x1) / 2, right, (z0 + z1) / 2)
            parts.append(Part(BOX, at, size, (0.1, 0.1, 0.1), slope=slope))
    return SceneObject("wire", tuple(parts), motion)
