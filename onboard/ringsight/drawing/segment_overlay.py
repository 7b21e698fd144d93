"""Tints pictures with a label map, read as a subscriber reads it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.geometry.lens import pixel_grid
from ringsight.views.camera import Camera
from ringsight.views.layout import Layout
from ringsight.wire.segmented import NOT_SEEN, LabelMap

_OPACITY = 0.45
_IDS = np.arange(256)
# Hues a golden angle apart, in three shades.
_HSV = np.column_stack([(105 + _IDS * 68.75) % 180, 240 - _IDS % 2 * 70, 255 - _IDS % 3 * 45])
PALETTE = cv2.cvtColor(_HSV.astype(np.uint8)[:, None], cv2.COLOR_HSV2BGR)


def tinted(picture: Image, class_ids: Image) -> Image:
    """Returns a tinted copy, in which what is not seen keeps its colours."""
    colors = cv2.applyColorMap(class_ids, PALETTE)
    blend = cv2.addWeighted(picture, 1 - _OPACITY, colors, _OPACITY, 0)
    return cv2.copyTo(picture, (class_ids == NOT_SEEN).view(np.uint8), blend)


def draw_legend(picture: Image, class_shares: dict[str, float]) -> None:
    """Lists the classes that are there in the top right corner. The shares are in id order."""
    scale, font = max(0.35, picture.shape[1] / 2400), cv2.FONT_HERSHEY_SIMPLEX
    lines = [
        (class_id, f"{label} {share:.0%}")
        for class_id, (label, share) in enumerate(class_shares.items())
        if share > 0
    ]
    pitch = round(34 * scale)
    width = max((cv2.getTextSize(text, font, scale, 1)[0][0] for _, text in lines), default=0)
    left = max(0, picture.shape[1] - width - 2 * pitch)
    picture[: pitch * len(lines), left:] //= 4
    for row, (class_id, text) in enumerate(lines):
        picture[row * pitch + 1 : (row + 1) * pitch, left : left + pitch] = PALETTE[class_id]
        at = (left + pitch * 3 // 2, (row + 1) * pitch - pitch // 4)
        cv2.putText(picture, text, at, font, scale, (255, 255, 255), 1, cv2.LINE_AA)


class Tinter:
    """Tints pictures of one geometry. It remembers each pixel's cell until the grid changes."""

    def __init__(self, size_px: Size, bearings: Callable[[], Floats]) -> None:
        self._size_px, self._bearings = size_px, bearings
        self._made_for: object = None

    @classmethod
    def of_camera(cls, camera: Camera) -> "Tinter":
        fixed = replace(camera, level_from_body=None)
        return cls(camera.size_px, cache(lambda: fixed.bearings_of(pixel_grid(camera.size_px))))

    @classmethod
    def of_views(cls, layout: Layout) -> "Tinter":
        """Makes one for any network's views, of a camera with a lens."""

        def bearings() -> Floats:
            points = pixel_grid(layout.size_px)
            found = np.full((*points.shape[:2], 3), np.nan)
            for view in layout.views:
                found[view.rect.slices] = view.locate(points[view.rect.slices], layout.camera)[1]
            return found

        return cls(layout.size_px, bearings)

    def class_ids(self, labels: LabelMap) -> Image:
        """Returns the class of each pixel of the picture."""
        if not labels.class_ids.size:
            return np.full(self._size_px[::-1], NOT_SEEN, np.uint8)
        if labels.grid is None:
            return cv2.resize(
                labels.class_ids, self._size_px, interpolation=cv2.INTER_NEAREST_EXACT
            )
        tilt = None if labels.grid_from_body is None else labels.grid_from_body.tobytes()
        if (labels.grid, labels.class_ids.shape, tilt) != self._made_for:
            self._made_for = labels.grid, labels.class_ids.shape, tilt
            self._cells = labels.cells_toward(self._bearings()).astype(np.int16)
        return cv2.remap(
            labels.class_ids, self._cells, None, cv2.INTER_NEAREST, borderValue=(NOT_SEEN,)
        )

    def tint(self, picture: Image, labels: LabelMap) -> Image:
        return tinted(picture, self.class_ids(labels))
