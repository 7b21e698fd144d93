"""Takes from images or a video a bounded number of shots that differ."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ringsight.arrays import Floats, Image, Size
from ringsight.capture.footage import Footage, VideoFile
from ringsight_calibration.board import Board, Corners
from ringsight_calibration.lattice import find_lattice

Progress = Callable[[int, int | None], None]  # frames done, of how many

NO_BOARD = "no board found"
_VIDEO_FRAMES = 150
_MOST_VIEWS = 80
_MOST_MISSES = 20  # kept for a second look
_SAME_SHARE = 0.01  # of the image's diagonal
_DIRECTIONS = np.stack([f(np.arange(12) * np.pi / 6) for f in (np.cos, np.sin)])


@dataclass(eq=False)
class Shot:
    name: str
    size_px: Size
    gray: Image | None  # None once it is no longer needed
    corners: Corners | None = None
    rejection: str | None = None  # why it is not used

    def discard(self, reason: str) -> None:
        self.gray, self.rejection = None, reason


def gray_frames(footage: Footage, about: int, progress: Progress) -> Iterator[tuple[str, Image]]:
    """Every image, or `about` so many frames from all through a video."""
    count = footage.frame_count
    due = 0
    for index, frame in enumerate(footage):
        progress(index, count)
        if frame.damaged or index < due:
            continue
        if isinstance(footage, VideoFile):  # if its length is unknown, ever more thinly
            due = index + 1 + (count or 2 * index) // about
        yield frame.file_name or f"frame {index}", cv2.cvtColor(frame.to_bgr(), cv2.COLOR_BGR2GRAY)


def take_shots(footage: Footage, board: Board, progress: Progress) -> list[Shot]:
    shots: list[Shot] = []
    for name, gray in gray_frames(footage, _VIDEO_FRAMES, progress):
        shot = Shot(name, (gray.shape[1], gray.shape[0]), gray, find_lattice(gray, board))
        if not (shot.corners and board.is_enough(shot.corners)):
            shot.rejection = NO_BOARD
        shots.append(shot)
        _thin(shots)
    sizes = Counter(shot.size_px for shot in usable(shots) or shots)
    for shot in shots:
        if shot.size_px != sizes.most_common(1)[0][0]:
            shot.discard("is {}x{}, unlike the others".format(*shot.size_px))
    return shots


def usable(shots: list[Shot]) -> list[Shot]:
    return [shot for shot in shots if shot.rejection is None]


def missed(shots: list[Shot]) -> list[Shot]:
    return [shot for shot in shots if shot.rejection == NO_BOARD and shot.gray is not None]


def corners_of(shots: list[Shot]) -> list[Corners]:
    return [shot.corners for shot in shots if shot.corners]


def _thin(shots: list[Shot]) -> None:
    if len(misses := missed(shots)) > _MOST_MISSES:
        min(misses, key=lambda shot: len(shot.corners or ())).discard(NO_BOARD)
    if len(views := usable(shots)) > _MOST_VIEWS:
        gaps = _gaps_px(views) + np.diag(np.full(len(views), np.inf))
        twins = [views[index] for index in np.unravel_index(gaps.argmin(), gaps.shape)]
        poorer, better = sorted(twins, key=lambda shot: len(shot.corners or ()))
        poorer.discard(f"adds little to {better.name}")


def _gaps_px(shots: list[Shot]) -> Floats:
    """How far each board's outline lies from each other's."""
    outlines = np.array([(view.pixels @ _DIRECTIONS).max(axis=0) for view in corners_of(shots)])
    return np.asarray(np.abs(outlines[:, None] - outlines).max(axis=-1))


def pose_groups(shots: list[Shot]) -> list[int]:
    """A number from 0 for each shot, shared by those in which the board has hardly moved."""
    same = _gaps_px(shots) < _SAME_SHARE * np.hypot(*shots[0].size_px)
    leaders: list[int] = []
    for index in range(len(shots)):
        if not same[index, leaders].any():
            leaders.append(index)
    return [int(row[leaders].argmax()) for row in same]
