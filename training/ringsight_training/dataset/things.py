"""What every format is read into. Boxes and polygons count pixels from the image's corner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ringsight.arrays import Bools, Floats, Image, Size
from ringsight.config import CameraConfig
from ringsight.geometry.outlines import rasterize

Box = tuple[float, float, float, float]  # left, top, right, bottom
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".ts", ".m4v", ".webm", ".mts", ".h264")
MERGED_KEY = "merged_classes"
ANY_CLASS = ""  # the label of a region in which nothing was labelled


@dataclass(frozen=True, slots=True)
class Patch:
    """A mask, cut to its box."""

    x: int
    y: int
    mask: Bools

    @classmethod
    def around(cls, mask: Bools, x: int = 0, y: int = 0) -> Patch | None:
        """`mask` has its corner at x, y."""
        if not mask.any():
            return None
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        return cls(x + left, y + top, mask[top : top + height, left : left + width].copy())

    @classmethod
    def inside(cls, rings: Sequence[Floats], size_px: Size) -> Patch | None:
        points = np.concatenate(rings)
        low = np.floor(points.min(axis=0)).clip(0, size_px).astype(int)
        high = np.ceil(points.max(axis=0)).clip(0, size_px).astype(int)
        mask = rasterize([ring - low - 0.5 for ring in rings], tuple((high - low).tolist()))
        return cls.around(mask, *low.tolist())

    @property
    def box(self) -> Box:
        return self.x, self.y, self.x + self.mask.shape[1], self.y + self.mask.shape[0]

    @property
    def slices(self) -> tuple[slice, slice]:
        height, width = self.mask.shape
        return slice(self.y, self.y + height), slice(self.x, self.x + width)


@dataclass(frozen=True, slots=True)
class Annotation:
    label: str
    box: Box
    patch: Patch | None = None
    crowd: bool = False  # scoring ignores what is found here, and training is not given it
    score: float | None = None  # a model's opinion of it

    @classmethod
    def outlined(cls, label: str, ring: Floats, size_px: Size) -> Annotation:
        box = box_around(ring)
        return cls(label, box, Patch.inside([ring], size_px) or speck(box, size_px))

    @property
    def shape(self) -> Patch:
        """Its mask, or else its box, filled."""
        if self.patch:
            return self.patch
        left, top, right, bottom = map(round, self.box)
        left, top = max(min(left, right - 1), 0), max(min(top, bottom - 1), 0)
        return Patch(left, top, np.ones((max(bottom - top, 1), max(right - left, 1)), bool))


def box_around(points: Floats) -> Box:
    left, top, right, bottom = np.ravel([points.min(axis=0), points.max(axis=0)]).tolist()
    return left, top, right, bottom


def speck(box: Box, size_px: Size) -> Patch:
    """Stands for a shape that holds no pixel's centre."""
    middle = np.reshape(box, (2, 2)).mean(axis=0).clip(0, np.subtract(size_px, 1)).astype(int)
    return Patch(int(middle[0]), int(middle[1]), np.ones((1, 1), bool))


def clipped(box: Box, size_px: Size) -> Box:
    left, top, right, bottom = np.clip(box, 0, size_px * 2).tolist()
    return left, top, right, bottom


@dataclass(frozen=True, slots=True)
class ClassMap:
    names: Sequence[str]
    ids: Image


@dataclass(frozen=True, kw_only=True)
class Item:
    """An image, whose labels are read when they are asked for."""

    image: Path
    things: Callable[[Size], list[Annotation]] | None = None  # None: no one has labelled it
    class_map: Callable[[], ClassMap] | None = None
    split: str = ""  # train, val, test, or "" where its source does not say
    video: str | None = None  # "" for a still; None leaves it to the file's name
    origin: str = ""  # the still that it is a variant of
    name: str = ""  # unique among all sources


@dataclass(frozen=True)
class DataSet:
    names: list[str]
    items: list[Item]
    map_names: Sequence[str] = ()  # the classes of the class maps
    camera: CameraConfig | None = None  # if the images are known to be its frames
    labelled_by: str = ""  # the models that made the labels
    other_names: Sequence[str] = ()  # of its source, before they were merged or left out
    merged: Mapping[str, str] = field(default_factory=dict)  # the class that took in each other
