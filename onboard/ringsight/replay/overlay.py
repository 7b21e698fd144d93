"""Draws results for people: the camera's image, and below it the views as the network gets them."""

from collections.abc import Sequence

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.compute.cpu_sampler import CpuSampler
from ringsight.views.layout import Layout, UnfoldedView
from ringsight.views.table import build_table
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.results import ResultMessage, Seen

_COLORS = cv2.cvtColor(
    np.array([[(class_id * 47 % 180 + 30) % 180, 200, 255] for class_id in range(180)], np.uint8)[
        None
    ],
    cv2.COLOR_HSV2BGR,
)[0].tolist()
_SUBPIXEL_BITS = 3


class Overlay:
    def __init__(self) -> None:
        self._layout: Layout | None = None

    def draw(
        self, frame: Frame, results: Sequence[ResultMessage], layouts: Sequence[Layout]
    ) -> Image:
        (message,), (layout,) = results, layouts
        assert isinstance(message, pb.DetectionList)
        seen = Seen.from_message(message)
        picture = frame.to_bgr()
        scale = max(0.4, max(frame.size_px) / 3000)
        for one in seen.detections:
            color = _COLORS[one.class_id % len(_COLORS)]
            _outline(picture, one.mask.rings_px, color, round(3 * scale), closed=True)
            _write(picture, f"{one.label} {one.score:.2f}", one.center_px, color, scale)
        if seen.status != "ok":
            _write(picture, seen.status.upper(), (10, 90 * scale), [0, 0, 255], 3 * scale)
        if layout.is_raw:
            return picture
        views = self._draw_views(frame, seen, layout)
        height = round(views.shape[0] * frame.size_px[0] / views.shape[1])
        shrunk = cv2.resize(views, (frame.size_px[0], height), interpolation=cv2.INTER_AREA)
        return np.vstack([picture, shrunk])

    def _draw_views(self, frame: Frame, seen: Seen, layout: Layout) -> Image:
        if layout is not self._layout:
            self._layout, self._sampler = layout, CpuSampler(build_table(layout))
        picture = np.ascontiguousarray(self._sampler.unfold(frame))
        rings = [(one.class_id, ring) for one in seen.detections for ring in one.mask.ring_bearings]
        if not rings:
            return picture
        closed = [np.vstack([ring, ring[:1]]) for _, ring in rings]
        ends = np.cumsum([len(ring) for ring in closed])[:-1]
        for view in layout.views:
            assert isinstance(view, UnfoldedView)
            for points in view.points_showing(np.concatenate(closed)):
                points[~view.rect.contains(points)] = np.nan
                for (class_id, _), ring in zip(rings, np.split(points, ends), strict=True):
                    color = _COLORS[class_id % len(_COLORS)]
                    _outline(
                        picture, _unbroken_runs(ring, view.rect.width / 4), color, 2, closed=False
                    )
        return picture


def _unbroken_runs(points: Floats, longest_step_px: float) -> list[Floats]:
    """A ring falls apart where it leaves the view or jumps across the seam."""
    inside = np.flatnonzero(np.isfinite(points[:, 0]))
    if not len(inside):
        return []
    breaks = (np.diff(inside) > 1) | (np.abs(np.diff(points[inside, 0])) > longest_step_px)
    return np.split(points[inside], np.flatnonzero(breaks) + 1)


def _outline(
    picture: Image, lines: list[Floats], color: list[int], width: int, *, closed: bool
) -> None:
    fixed = [np.rint(line * (1 << _SUBPIXEL_BITS)).astype(np.int32) for line in lines]
    cv2.polylines(picture, fixed, closed, color, width, cv2.LINE_AA, _SUBPIXEL_BITS)


def _write(
    picture: Image, text: str, at: tuple[float, ...], color: list[int], scale: float
) -> None:
    (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    x, y = max(0, min(round(at[0]), picture.shape[1] - width)), max(height, round(at[1]))
    cv2.rectangle(picture, (x, y - height), (x + width, y + below), (0, 0, 0), cv2.FILLED)
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA)
