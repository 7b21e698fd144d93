"""Boards seen through lenses that are known exactly, drawn without Ringsight's geometry."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

COLUMNS, ROWS = 9, 6  # inner corners
BOARD = f"{COLUMNS}x{ROWS}"
BAD_VIEW = "view05.png"
_TEXELS = 64  # a square
_SUBSAMPLES = 3


@dataclass(frozen=True)
class TrueLens:
    angle_at: Callable[[np.ndarray], np.ndarray]  # radians off axis, from the radius in pixels
    field_deg: tuple[float, float]
    size_px: tuple[int, int] = (1024, 1000)
    center_px: tuple[float, float] = (519.3, 492.6)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """NaN outside the field."""
        x, y = pixels[..., 0] - self.center_px[0], pixels[..., 1] - self.center_px[1]
        radius = np.sqrt(x * x + y * y) + 1e-9
        with np.errstate(invalid="ignore"):
            angle = self.angle_at(radius)
        low, high = np.radians(self.field_deg)
        angle[(angle < low) | (angle > high)] = np.nan
        gain = np.sin(angle) / radius
        return np.stack([x * gain, y * gain, np.cos(angle)], axis=-1)

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.dstack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in self.size_px)))

    @cached_property
    def all_rays(self) -> np.ndarray:
        return self.rays(self.pixels)


# Neither is exactly one of the calibrator's models.
FISHEYE = TrueLens(lambda r: 3 * np.arcsin(r / 810), (0, 110))
RING = TrueLens(lambda r: (r - 12) / 205 - 0.25 * (r / 450) ** 3, (40, 115))


def checkerboard() -> np.ndarray:
    squares = np.indices((ROWS + 1, COLUMNS + 1)).sum(axis=0) % 2 * 255
    return np.kron(squares, np.ones((_TEXELS, _TEXELS))).astype(np.uint8)


def charuco(dictionary: int = cv2.aruco.DICT_5X5_100) -> np.ndarray:
    markers = cv2.aruco.getPredefinedDictionary(dictionary)
    board = cv2.aruco.CharucoBoard((COLUMNS + 1, ROWS + 1), 1.0, 0.75, markers)
    return board.generateImage(((COLUMNS + 1) * _TEXELS, (ROWS + 1) * _TEXELS))


def pose(off_axis_deg, around_deg, distance, tilt=(0.0, 0.0), spin=0.0):
    """The board's axes as columns, and its middle, in squares."""
    angle, around = np.radians([off_axis_deg, around_deg])
    axes = cv2.Rodrigues(angle * np.array([-np.sin(around), np.cos(around), 0]))[0]
    turned = cv2.Rodrigues(np.array([*tilt, 0.0]))[0] @ cv2.Rodrigues(np.array([0.0, 0, spin]))[0]
    return axes @ turned, distance * axes[:, 2]


def poses(lens: TrueLens, count: int, random: np.random.Generator) -> list:
    low, high = lens.field_deg
    angles = random.permutation(np.linspace(low + (22 if low else 5), high - 20, count))
    return [
        pose(
            angle,
            137.5 * i,
            random.uniform(6, 9),
            random.uniform(-0.5, 0.5, 2),
            random.uniform(0, 3),
        )
        for i, angle in enumerate(angles)
    ]


def render(lens, board_pose, pattern, random, *, noise=3.0, blur_px=0.8, wave=0.0) -> np.ndarray:
    """`wave` ripples the pattern by that many squares, as on a sheet that is not flat."""
    axes, middle = (part.astype(np.float32) for part in board_pose)
    sheet = np.pad(pattern, _TEXELS // 2, constant_values=255).astype(np.float32) * 0.7 + 30
    half = np.array(sheet.shape[::-1], np.float32) / 2

    def texels(rays):
        along, origin = rays @ axes, middle @ axes
        with np.errstate(all="ignore"):
            reach = origin[2] / along[..., 2:]
            places = np.where(reach > 0, along[..., :2] * reach - origin[:2], np.nan)
            return (
                (places + wave * np.sin(places[..., ::-1])) * _TEXELS if wave else places * _TEXELS
            )

    clutter = random.uniform(50, 170, (40, 40)).astype(np.float32)
    picture = cv2.resize(clutter, lens.size_px, interpolation=cv2.INTER_NEAREST)
    on_sheet = (np.abs(texels(lens.all_rays.astype(np.float32))) < half).all(axis=-1)
    offsets = (np.dstack(np.mgrid[:_SUBSAMPLES, :_SUBSAMPLES]) + 0.5) / _SUBSAMPLES - 0.5
    fine = lens.pixels[on_sheet][:, None] + offsets.reshape(-1, 2).astype(np.float32)
    positions = np.nan_to_num(texels(lens.rays(fine)) + half - 0.5).astype(np.float32)
    picture[on_sheet] = np.concatenate(
        [
            cv2.remap(sheet, part, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).mean(1)
            for part in np.array_split(positions, len(positions) // 30000 + 1)
        ]
    )
    picture[np.isnan(lens.all_rays[..., 2])] = 8
    picture = cv2.GaussianBlur(picture, (0, 0), blur_px)
    picture += noise * random.standard_normal(picture.shape, np.float32)
    return picture.clip(0, 255).round().astype(np.uint8)


def write_views(folder: Path, lens: TrueLens, pattern: np.ndarray, count=16, seed=0) -> Path:
    """One of them, BAD_VIEW, is of a rippled board."""
    random = np.random.default_rng(seed)
    folder.mkdir()
    for index, board_pose in enumerate(poses(lens, count, random)):
        name = f"view{index:02}.png"
        picture = render(lens, board_pose, pattern, random, wave=0.08 * (name == BAD_VIEW))
        cv2.imwrite(str(folder / name), picture)
    return folder


def ray_errors_deg(truth: TrueLens, lens, covered_deg) -> np.ndarray:
    """At every eighth pixel between those angles, with no turn taken out; NaN for no ray."""
    pixels = truth.pixels[::8, ::8].astype(np.float64)
    rays = truth.rays(pixels)
    angles = np.degrees(np.arccos(rays[..., 2]))
    covered = (angles >= covered_deg[0]) & (angles <= covered_deg[1])
    return np.degrees(np.linalg.norm(lens.unproject(pixels[covered]) - rays[covered], axis=-1))
