"""Trees and buildings, which detectors miss: SAM draws the shapes and a segmenter names them."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ringsight.arrays import Bools, Floats, Image
from ringsight.geometry.lens import pixel_grid
from ringsight.views.camera import Camera
from ringsight_training.dataset.things import Annotation, Patch, box_around
from ringsight_training.teacher.masks import carried_back
from ringsight_training.teacher.sam import PROMPTS_AT_ONCE, Sam
from ringsight_training.teacher.windows import Crop

_POINTS_A_SIDE, _GRID = 16, 256
_LEAST_VOTE = 0.7
_MOST_TAKEN = 0.5
_FEWEST_CELLS = 24


def voted(
    image: Image,
    votes: Image,
    names: Sequence[str],
    camera: Camera,
    windows: Sequence[Crop],
    sam: Sam,
    least_quality: float,
) -> list[Annotation]:
    """`votes` holds, for each pixel, 1 + an index into `names`, or 0."""
    candidates = [
        thing
        for window in windows
        if not window.is_tile
        for thing in _in_window(image, votes, names, camera, window, sam, least_quality)
    ]
    things, taken = [], np.zeros(votes.shape, bool)
    for thing in sorted(candidates, key=lambda thing: -int(thing.shape.mask.sum())):
        patch = thing.shape
        own = patch.mask & ~taken[patch.slices]
        if own.sum() > (1 - _MOST_TAKEN) * patch.mask.sum() and (
            rest := Patch.around(own, patch.x, patch.y)
        ):
            taken[patch.slices] |= own
            things.append(Annotation(thing.label, rest.box, rest, score=thing.score))
    return things


def _in_window(
    image: Image,
    votes: Image,
    names: Sequence[str],
    camera: Camera,
    window: Crop,
    sam: Sam,
    least_quality: float,
) -> Iterator[Annotation]:
    points = (pixel_grid((_GRID, _GRID)) + 0.5) * window.size_px / _GRID
    pixels = window.pixels_of(points)
    ballots = _sampled(votes, pixels - 0.5, cv2.INTER_NEAREST)
    step = _GRID // _POINTS_A_SIDE
    is_open = np.zeros(ballots.shape, bool)
    is_open[step // 2 :: step, step // 2 :: step] = True
    is_open &= ballots > 0
    if is_open.any():
        sam.look_at(window.picture(image))
    random = np.random.default_rng(0)
    while is_open.any():
        asked = tuple(random.permutation(np.argwhere(is_open))[:PROMPTS_AT_ONCE].T)
        is_open[asked] = False
        for point, answer, quality in sam.at_points(points[asked]):
            scale = sam.cells_per_px(answer)
            logits = _piece_at(answer, point * scale)
            inside: Bools = _sampled(logits, points * scale - 0.5, cv2.INTER_LINEAR) > 0
            counts = np.bincount(ballots[inside], minlength=len(names) + 1)
            winner = int(counts[1:].argmax())
            if quality < least_quality or counts[winner + 1] < max(
                _LEAST_VOTE * counts.sum(), _FEWEST_CELLS
            ):
                continue
            is_open &= ~inside
            near = pixels[cv2.dilate(inside.view(np.uint8), np.ones((5, 5), np.uint8)) > 0]
            within = box_around(
                np.array([np.nanmin(near, axis=0) - 8, np.nanmax(near, axis=0) + 8])
            )
            if patch := carried_back(logits, scale, window, within, camera):
                yield Annotation(names[winner], patch.box, patch, score=float(quality))


def _piece_at(logits: Floats, cell: Floats) -> Floats:
    """SAM joins things that look alike, however far apart."""
    pieces = cv2.connectedComponents((logits > 0).view(np.uint8))[1]
    own = pieces[int(cell[1]), int(cell[0])]
    return np.where(pieces == own, logits, -np.abs(logits))


def _sampled(values: Image | Floats, places: Floats, smoothing: int) -> Image:
    return cv2.remap(values, np.nan_to_num(places, nan=-8).astype(np.float32), None, smoothing)
