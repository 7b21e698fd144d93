"""Reads images or a video, and keeps a bounded number of views in which the board differs."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.capture.footage import Footage, VideoFile
from ringsight_calibration.board import Board, Corners
from ringsight_calibration.detection import find_corners

Progress = Callable[[int, int | None], None]  # frames done, and their total

NO_BOARD = "no board found"
_VIDEO_FRAMES = 150
_MAX_VIEWS = 80
_MAX_MISSED_VIEWS = 20  # kept to be searched again once there is a lens
_SAME_POSE_SHARE = 0.01  # of the image's diagonal
_DIRECTIONS = np.stack([f(np.arange(12) * np.pi / 6) for f in (np.cos, np.sin)])


@dataclass(eq=False)
class BoardView:
    """One image, and the corners that were found in it."""

    name: str
    size_px: Size
    gray: Image | None  # None once it is no longer needed
    corners: Corners | None = None
    rejection: str | None = None  # why it is not used

    @property
    def corner_count(self) -> int:
        return len(self.corners or ())

    def discard(self, reason: str) -> None:
        self.gray, self.rejection = None, reason


def gray_frames(footage: Footage, count: int, progress: Progress) -> Iterator[tuple[str, Image]]:
    """Yields every image with its name, or about `count` frames from all through a video."""
    total = footage.frame_count
    next_index = 0
    for index, frame in enumerate(footage):
        progress(index, total)
        if frame.damaged or index < next_index:
            continue
        if isinstance(footage, VideoFile):  # if its length is unknown, the stride keeps growing
            next_index = index + 1 + (total or 2 * index) // count
        yield frame.file_name or f"frame {index}", cv2.cvtColor(frame.to_bgr(), cv2.COLOR_BGR2GRAY)


def collect_views(footage: Footage, board: Board, progress: Progress) -> list[BoardView]:
    """Searches the footage for the board. Views that are of no use have a `rejection`."""
    views: list[BoardView] = []
    for name, gray in gray_frames(footage, _VIDEO_FRAMES, progress):
        corners = find_corners(gray, board)
        rejection = None if board.is_enough(corners) else NO_BOARD
        views.append(BoardView(name, (gray.shape[1], gray.shape[0]), gray, corners, rejection))
        _discard_surplus(views)
    sizes = Counter(view.size_px for view in usable(views) or views)
    for view in views:
        if view.size_px != sizes.most_common(1)[0][0]:
            view.discard("is {}x{}, unlike the others".format(*view.size_px))
    return views


def usable(views: list[BoardView]) -> list[BoardView]:
    return [view for view in views if view.rejection is None]


def missed(views: list[BoardView]) -> list[BoardView]:
    """Returns the views in which no board was found, and that can still be searched again."""
    return [view for view in views if view.rejection == NO_BOARD and view.gray is not None]


def usable_corners(views: list[BoardView]) -> list[Corners]:
    return [view.corners for view in usable(views) if view.corners]


def pose_groups(views: list[BoardView]) -> list[int]:
    """Numbers the usable views from 0, with one number for those where the board hardly moved."""
    is_same = _outline_distances_px(views) < _SAME_POSE_SHARE * np.hypot(*usable(views)[0].size_px)
    leaders: list[int] = []
    for index, row in enumerate(is_same):
        if not row[leaders].any():
            leaders.append(index)
    return [int(row[leaders].argmax()) for row in is_same]


def _discard_surplus(views: list[BoardView]) -> None:
    if len(misses := missed(views)) > _MAX_MISSED_VIEWS:
        min(misses, key=lambda view: view.corner_count).discard(NO_BOARD)
    if len(kept := usable(views)) > _MAX_VIEWS:
        distances = _outline_distances_px(kept) + np.diag(np.full(len(kept), np.inf))
        closest = [kept[index] for index in np.unravel_index(distances.argmin(), distances.shape)]
        worse, better = sorted(closest, key=lambda view: view.corner_count)
        worse.discard(f"adds little to {better.name}")


def _outline_distances_px(views: list[BoardView]) -> Floats:
    """Computes the distance between the boards' outlines for each pair of usable views."""
    outlines = np.array([(one.pixels @ _DIRECTIONS).max(axis=0) for one in usable_corners(views)])
    return np.asarray(np.abs(outlines[:, None] - outlines).max(axis=-1))
