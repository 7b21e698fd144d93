"""Cars, people, trees, buildings and power lines, each as a few solids in its own frame.

That frame is forward, right and down from the thing's foot, in metres. Colours are BGR, 0 to 1.
"""

import colorsys
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from ringsight.arrays import Floats
from ringsight_simulation.motions import Motion
from ringsight_simulation.shapes import BALL, BEVELLED_BOX, BOX, CABIN, GABLE, Shape

Triple = tuple[float, float, float]
_SPAN_PIECES = 6


class Finish(IntEnum):
    PLAIN = 0
    GLAZED = 1  # glass on all sides but the top
    WINDOWS = 2
    LEAVES = 3


@dataclass(frozen=True)
class Part:
    shape: Shape
    center_m: Triple
    half_size_m: Triple
    color: Triple
    finish: Finish = Finish.PLAIN
    swing: float = 0.0  # a limb's greatest slant, about its top
    slope: float = 0.0  # metres down for each metre forward


@dataclass(frozen=True, eq=False)
class Annotation:
    label: str
    parts: tuple[Part, ...]
    motion: Motion
    strides_hz: float = 0.0

    @cached_property
    def center_m(self) -> Floats:
        """The middle of the box around it, in its own frame."""
        centers = np.array([part.center_m for part in self.parts])
        halves = np.array([part.half_size_m for part in self.parts])
        return np.asarray(((centers - halves).min(axis=0) + (centers + halves).max(axis=0)) / 2)


def random_color(
    random: Generator,
    hue: tuple[float, float] = (0, 1),
    saturation: tuple[float, float] = (0, 0.9),
    value: tuple[float, float] = (0.15, 0.95),
) -> Triple:
    ranges = (hue, saturation, value)
    turn, strength, level = (random.uniform(*one) for one in ranges)
    return colorsys.hsv_to_rgb(turn % 1, strength, level)[::-1]


def car(random: Generator, motion: Motion) -> Annotation:
    length, width = random.uniform(1.9, 2.4), random.uniform(0.85, 0.95)  # halves, as all below
    body, cabin = random.uniform(0.3, 0.4), random.uniform(0.25, 0.36)
    paint = random_color(random, saturation=(0, 0.1) if random.random() < 0.35 else (0.5, 0.9))
    waist = -0.22 - 2 * body
    cabin_size = (length * random.uniform(0.55, 0.75), width * 0.9, cabin)
    parts = [
        Part(BEVELLED_BOX, (0, 0, waist + body), (length, width, body), paint),
        Part(CABIN, (-0.14 * length, 0, waist - cabin), cabin_size, paint, Finish.GLAZED),
    ]
    for end, lamp in ((1, (0.85, 0.95, 1.0)), (-1, (0.1, 0.1, 0.75))):
        for side in (1, -1):
            wheel_at = (end * 0.62 * length, side * (width - 0.05), -0.34)
            lamp_at = (end * (length - 0.07), side * 0.6 * width, waist + body)
            parts.append(Part(BALL, wheel_at, (0.36, 0.15, 0.34), (0.07, 0.07, 0.07)))
            parts.append(Part(BOX, lamp_at, (0.08, 0.17, 0.07), lamp))
    return Annotation("car", tuple(parts), motion)


def person(random: Generator, motion: Motion, speed_m_s: float = 1.4) -> Annotation:
    """The speed sets the gait; `motion` does the moving."""
    scale, speed_m_s = random.uniform(0.9, 1.1), abs(speed_m_s)
    shirt, trousers = random_color(random), random_color(random, value=(0.1, 0.6))
    skin = random_color(random, (0.04, 0.09), (0.3, 0.6), (0.35, 0.95))
    hair = random_color(random, (0.05, 0.12), (0.2, 0.7), (0.08, 0.45))
    swing = min(0.22 * speed_m_s, 0.45)

    def part(at: Triple, size: Triple, color: Triple, swing: float = 0.0) -> Part:
        center, half = (tuple(np.multiply(one, scale).tolist()) for one in (at, size))
        return Part(BALL, center, half, color, swing=swing)

    parts = [
        part((0, 0, -1.2), (0.17, 0.24, 0.34), shirt),
        part((0, 0, -0.9), (0.16, 0.21, 0.18), trousers),
        part((0.02, 0, -1.62), (0.11, 0.1, 0.13), skin),
        part((-0.02, 0, -1.67), (0.11, 0.11, 0.11), hair),
    ]
    for side in (1, -1):
        parts.append(part((0, side * 0.1, -0.5), (0.11, 0.11, 0.5), trousers, side * swing))
        parts.append(part((0, side * 0.26, -1.14), (0.075, 0.075, 0.33), shirt, -side * swing))
    return Annotation("person", tuple(parts), motion, random.uniform(0.7, 0.9) + 0.15 * speed_m_s)


def tree(random: Generator, motion: Motion) -> Annotation:
    crown, trunk = random.uniform(1.2, 2.0), random.uniform(1.8, 3.0)
    bark = random_color(random, (0.06, 0.1), (0.3, 0.6), (0.2, 0.4))
    leaves = random_color(random, (0.17, 0.38), (0.5, 0.85), (0.3, 0.55))
    tall = crown * random.uniform(0.9, 1.5)
    middle = np.array([0, 0, -trunk - 0.8 * tall])
    parts = [
        Part(BEVELLED_BOX, (0, 0, -trunk * 0.6), (0.16, 0.16, trunk * 0.6), bark),
        Part(BALL, tuple(middle), (crown, crown, tall), leaves, Finish.LEAVES),
    ]
    for toward in random.normal(size=(6, 3)):
        at = middle + 0.7 * toward / np.linalg.norm(toward) * (crown, crown, tall)
        size = crown * random.uniform(0.4, 0.6)
        parts.append(Part(BALL, tuple(at), (size, size, size), leaves, Finish.LEAVES))
    return Annotation("tree", tuple(parts), motion)


def building(random: Generator, motion: Motion, half_sides_m: tuple[float, float]) -> Annotation:
    (length, width), storeys = half_sides_m, int(random.integers(1, 6))
    half = 1.5 * storeys
    walls = random_color(random, (0.0, 0.16), (0.0, 0.45), (0.55, 0.95))
    roofing = random_color(random, (-0.02, 0.08), (0.0, 0.65), (0.3, 0.6))
    shape, rise = (GABLE, 0.3 * width) if storeys < 3 else (BOX, 0.2)
    parts = (
        Part(BOX, (0, 0, -half), (length, width, half), walls, Finish.WINDOWS),
        Part(shape, (0, 0, -2 * half - rise), (length + 0.3, width + 0.3, rise), roofing),
    )
    return Annotation("building", parts, motion)


def power_line(random: Generator, motion: Motion, span_m: float, spans: int) -> Annotation:
    """Poles and their sagging cables, forward from the first pole."""
    height, sag, radius = random.uniform(7, 9), random.uniform(0.4, 1), random.uniform(0.02, 0.04)
    wood = random_color(random, (0.06, 0.1), (0.0, 0.5), (0.25, 0.6))
    parts = []
    for forward in np.arange(spans + 1) * span_m:
        parts.append(Part(BOX, (forward, 0, -height / 2), (0.1, 0.1, height / 2), wood))
        parts.append(Part(BOX, (forward, 0, -height), (0.05, 0.8, 0.05), wood))
    along = np.linspace(0, spans, spans * _SPAN_PIECES + 1)
    knots = zip(along * span_m, 4 * sag * (along % 1) * (1 - along % 1) - height, strict=True)
    for (x0, z0), (x1, z1) in pairwise(knots):
        size, slope = ((x1 - x0) / 2, radius, radius), (z1 - z0) / (x1 - x0)
        for right in (-0.7, 0.7):
            at = ((x0 + x1) / 2, right, (z0 + z1) / 2)
            parts.append(Part(BOX, at, size, (0.1, 0.1, 0.1), slope=slope))
    return Annotation("wire", tuple(parts), motion)
