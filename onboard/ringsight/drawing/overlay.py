"""Draws results for people: the camera's image, and below it the views as the network gets them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.drawing.segment_overlay import Tinter, draw_legend
from ringsight.runtime.cpu_sampler import CpuSampler, MeshSampler, cpu_sampler_for
from ringsight.views.camera import Camera
from ringsight.views.layout import Layout, UnfoldedView, View
from ringsight.views.views import Views
from ringsight.wire.formatting import frame_status, result_from_message
from ringsight.wire.results import ResultMessage, Seen
from ringsight.wire.segmented import Segmented

_COLORS = cv2.cvtColor(
    np.array([[(class_id * 47 % 180 + 30) % 180, 200, 255] for class_id in range(180)], np.uint8)[
        None
    ],
    cv2.COLOR_HSV2BGR,
)[0].tolist()
_SUBPIXEL_BITS = 3


class Overlay:
    def __init__(self) -> None:
        self._views: list[tuple[View, ...]] = []

    def draw(
        self, frame: Frame, results: Sequence[ResultMessage], layouts: Sequence[Layout]
    ) -> Image:
        """Draws one frame's results, each of which comes with the layout that it was found in."""
        self._use(layouts)
        found = [result_from_message(message) for message in results]
        panels = zip(self._panels, found, layouts, strict=True)
        views = [
            _at_width(panel.draw(frame, result, layout.camera), frame.size_px[0])
            for panel, result, layout in panels
            if not layout.is_raw
        ]
        return np.vstack([self._camera_image(frame, found, frame_status(results)), *views])

    def preview(self, frame: Frame, message: ResultMessage, layout: Layout, width_px: int) -> Image:
        """Draws the views alone or, if nothing is unfolded, the camera's image."""
        self._use([layout])
        result = result_from_message(message)
        if layout.is_raw:
            return _at_width(self._camera_image(frame, [result], result.status), width_px)
        return _at_width(self._panels[0].draw(frame, result, layout.camera), width_px)

    def _use(self, layouts: Sequence[Layout]) -> None:
        views = [layout.views for layout in layouts]  # a stabilizer's stay, while its camera turns
        if views != self._views:
            self._views, self._tinter = views, Tinter.of_camera(layouts[0].camera)
            self._panels = [_Panel(layout) for layout in layouts]

    def _camera_image(self, frame: Frame, found: Sequence[Seen | Segmented], status: str) -> Image:
        picture = frame.to_bgr()
        scale = max(0.4, max(frame.size_px) / 3000)
        for result in reversed(found):  # outlines lie on top of the tint
            if isinstance(result, Segmented):
                picture = self._tinter.tint(picture, result)
                draw_legend(picture, result.class_shares)
                continue
            for one in result.detections:
                color = _COLORS[one.class_id % len(_COLORS)]
                _outline(picture, one.mask.rings_px, color, round(3 * scale), closed=True)
                text = f"{one.label} {one.score:.2f}"
                if one.track_id:
                    text += f" #{one.track_id}"
                write_text(picture, text, one.center_px, color, scale)
        if status != "ok":
            write_text(picture, status.upper(), (10, 90 * scale), [0, 0, 255], 3 * scale)
        return picture


def _at_width(picture: Image, width_px: int) -> Image:
    height_px = max(1, round(len(picture) * width_px / picture.shape[1]))
    # Averaging by area is several times slower, and needed only for a large step.
    way = cv2.INTER_AREA if picture.shape[1] > 2 * width_px else cv2.INTER_LINEAR
    return cv2.resize(picture, (width_px, height_px), interpolation=way)


class _Panel:
    """One network's views."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._tinter = layout, Tinter.of_views(layout)

    @cached_property
    def _views(self) -> Views:
        return Views(self._layout, stabilized=self._layout.camera.level_from_body is not None)

    @cached_property
    def _sampler(self) -> CpuSampler | MeshSampler:
        return cpu_sampler_for(self._views.sampling)

    def draw(self, frame: Frame, result: Seen | Segmented, camera: Camera) -> Image:
        level_from_body = np.eye(3) if camera.level_from_body is None else camera.level_from_body
        self._views.aim(level_from_body)
        views = np.ascontiguousarray(self._sampler.unfold(frame))
        if isinstance(result, Segmented):
            views = self._tinter.tint(views, replace(result, grid_from_body=None))  # both are level
        else:
            self._outline(views, result, level_from_body)
        return views

    def _outline(self, picture: Image, seen: Seen, level_from_body: Floats) -> None:
        rings = [(one.class_id, ring) for one in seen.detections for ring in one.mask.ring_bearings]
        if not rings:
            return
        closed = [np.vstack([ring, ring[:1]]) for _, ring in rings]
        bearings = np.concatenate(closed) @ level_from_body.T
        owners = np.repeat(np.arange(len(rings)), [len(ring) for ring in closed])
        runs: dict[int, list[Floats]] = defaultdict(list)
        for view in self._layout.views:
            assert isinstance(view, UnfoldedView)
            for points in view.points_showing(bearings):
                # A ring falls apart where it leaves the view or jumps across the seam.
                inside = np.flatnonzero(view.rect.contains(points))
                jumps = np.abs(np.diff(points[inside, 0])) > view.rect.width / 4
                breaks = jumps | (np.diff(inside) > 1) | (np.diff(owners[inside]) > 0)
                for run in np.split(inside, np.flatnonzero(breaks) + 1) if len(inside) else ():
                    runs[rings[owners[run[0]]][0]].append(points[run])
        for class_id, lines in runs.items():
            _outline(picture, lines, _COLORS[class_id % len(_COLORS)], 2, closed=False)


def _outline(
    picture: Image, lines: list[Floats], color: list[int], width: int, *, closed: bool
) -> None:
    fixed = [np.rint(line * (1 << _SUBPIXEL_BITS)).astype(np.int32) for line in lines]
    cv2.polylines(picture, fixed, closed, color, width, cv2.LINE_AA, _SUBPIXEL_BITS)


def write_text(
    picture: Image, text: str, at: tuple[float, ...], color: list[int], scale: float
) -> int:
    """Writes on a black ground, and returns the text's width."""
    (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    x, y = max(0, min(round(at[0]), picture.shape[1] - width)), max(height, round(at[1]))
    cv2.rectangle(picture, (x, y - height), (x + width, y + below), (0, 0, 0), cv2.FILLED)
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA)
    return width
