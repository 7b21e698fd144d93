"""Follows a sampling table with OpenCV. `sample.cu` does the same on a GPU."""

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame, PixelFormat
from ringsight.views.layout import Layout
from ringsight.views.table import FILL_LEVEL, UNSEEN, SamplingTable, build_table


def halve(plane: Image, into: Image | None = None) -> Image:
    height, width = (side // 2 for side in plane.shape[:2])
    even = plane[: 2 * height, : 2 * width]
    return cv2.resize(even, (width, height), into, interpolation=cv2.INTER_AREA)


class _PlaneSampler:
    """The halvings of one plane lie in one atlas, so that a single remap reads them all."""

    def __init__(self, table: SamplingTable, shape: tuple[int, int, int], halved: int) -> None:
        seen = table.levels != UNSEEN
        levels = np.maximum(table.levels, halved) - halved
        counts = cv2.calcHist([levels], [0], seen.view(np.uint8), [256], [0, 256])
        used = np.flatnonzero(counts).tolist() or [0]
        height, width, channels = shape
        rows = sum(height >> level for level in used)
        self._atlas = np.zeros((rows, width >> used[0], channels), np.uint8)
        self._copies_plane = used[0] == 0 and len(used) > 1
        self._reads_plane = used == [0]
        self._pyramid = [
            np.zeros((height >> level, width >> level, channels), np.uint8)
            for level in range(used[-1] + 1)
        ]
        self._map = np.full_like(table.positions, -8)
        top = 0
        for level in used:
            level_width, level_height = width >> level, height >> level
            self._pyramid[level] = self._atlas[top : top + level_height, :level_width]
            here = (seen & (levels == level)).view(np.uint8)
            left, upper, across, down = cv2.boundingRect(here)
            box = slice(upper, upper + down), slice(left, left + across)
            for axis, (side, offset) in enumerate([(level_width, 0), (level_height, top)]):
                positions = (table.positions[box][..., axis] + 0.5) / (1 << (level + halved)) - 0.5
                np.copyto(
                    self._map[box][..., axis],
                    positions.clip(0, side - 1) + offset,
                    where=here[box] > 0,
                )
            top += level_height

    def sample(self, plane: Image, fill: float) -> Image:
        if self._copies_plane:
            np.copyto(self._pyramid[0], plane)
        larger = plane
        for smaller in self._pyramid[1:]:
            halve(larger, smaller)
            larger = smaller
        source = plane if self._reads_plane else self._atlas
        return cv2.remap(source, self._map, None, cv2.INTER_LINEAR, borderValue=(fill,) * 4)


class CpuSampler:
    def __init__(self, table: SamplingTable) -> None:
        self._table = table
        self._planes: dict[PixelFormat, list[_PlaneSampler]] = {}

    def unfold(self, frame: Frame) -> Image:
        """The network's input as a BGR picture."""
        pixel_format = frame.pixel_format
        if pixel_format not in self._planes:
            shapes = pixel_format.plane_shapes(self._table.source_px)
            kinds = [(s, halved) for s, (_, halved) in zip(shapes, pixel_format.value, strict=True)]
            shared = {kind: _PlaneSampler(self._table, *kind) for kind in set(kinds)}  # U and V
            self._planes[pixel_format] = [shared[kind] for kind in kinds]
        samplers = self._planes[pixel_format]
        if not pixel_format.is_yuv:
            return samplers[0].sample(frame.planes[0], FILL_LEVEL)[..., :3]
        matrix = frame.colors.bgr_from_yuv
        grey = np.linalg.solve(matrix[:, :3], FILL_LEVEL - matrix[:, 3])
        channels = [s.sample(p, f) for s, p, f in zip(samplers, frame.planes, grey, strict=False)]
        return cv2.transform(cv2.merge(channels), matrix)


def unfold_once(frame: Frame, layout: Layout) -> Image:
    return CpuSampler(build_table(layout)).unfold(frame)


def fill_tensor(tensor: Floats, picture: Image) -> None:
    """BGR bytes to (1, 3, height, width) RGB from 0 to 1."""
    for channel, plane in zip(tensor[0], cv2.split(picture)[::-1], strict=True):
        np.multiply(plane, np.float32(1 / 255), out=channel, casting="unsafe")
