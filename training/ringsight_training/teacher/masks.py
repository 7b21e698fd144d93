"""Asks the teacher for each prompt's mask, in as few windows as will do, and carries it back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.geometry.lens import pixel_grid
from ringsight.views.camera import Camera
from ringsight_training.dataset.things import Annotation, Box, Patch
from ringsight_training.teacher.prompts import Prompt
from ringsight_training.teacher.sam import PROMPTS_AT_ONCE, Sam
from ringsight_training.teacher.windows import TEACHER_PX, Crop, whole_frame

_SMALL_PX = 64  # in the teacher's input. It draws masks on a grid of four
_MARGIN = 0.1  # of its size, by which a mask may leave a detector's box


def masks_for(
    prompts: Sequence[Prompt],
    image: Image,
    camera: Camera,
    windows: Sequence[Crop],
    sam: Sam,
    *,
    exact: bool,
) -> list[Annotation]:
    """In the prompts' order, each with the teacher's score. `exact` boxes hold all of a mask."""
    things = [prompt.thing for prompt in prompts]
    for window, boxes in _share_out(prompts, [*windows, whole_frame(camera)]):
        sam.look_at(window.picture(image))
        for start in range(0, len(boxes), PROMPTS_AT_ONCE):
            batch = list(boxes)[start : start + PROMPTS_AT_ONCE]
            answers = sam.in_boxes(np.array([boxes[index] for index in batch]))
            for index, logits, quality in zip(batch, *answers, strict=True):
                box = things[index].box if exact else _grown(things[index].box)
                patch = carried_back(logits, sam.cells_per_px(logits), window, box, camera)
                things[index] = replace(things[index], patch=patch, score=float(quality))
    return things


def _grown(box: Box) -> Box:
    x, y = _MARGIN * (box[2] - box[0]), _MARGIN * (box[3] - box[1])
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def _share_out(
    prompts: Sequence[Prompt], windows: Sequence[Crop]
) -> Iterator[tuple[Crop, dict[int, Floats]]]:
    """Windows, each with the boxes of its prompts. The last window is for what no other holds."""
    if not prompts:
        return
    boxes = np.array([[_box_in(window, prompt.ring) for prompt in prompts] for window in windows])
    sizes = np.array([window.size_px for window in windows])[:, None]
    room = np.minimum(boxes[:, :, 0], sizes - boxes[:, :, 1]).min(axis=2) / sizes.max(axis=2)
    holds = room > -1e-6
    holds[-1] = ~holds[:-1].any(axis=0)
    shown_px = np.ptp(boxes, axis=2).max(axis=2) / sizes.max(axis=2) * TEACHER_PX
    is_tile = np.array([[window.is_tile] for window in windows])
    is_small = ~(holds & ~is_tile & (shown_px >= _SMALL_PX)).any(axis=0)
    suits = holds & (is_tile | ~(is_small & (holds & is_tile).any(axis=0)))
    chosen, waiting = [], np.ones(len(prompts), bool)
    while waiting.any():
        chosen.append(int((suits & waiting).sum(axis=1).argmax()))
        waiting &= ~suits[chosen[-1]]
    best = np.where(suits, np.nan_to_num(room) + is_tile, -np.inf)[chosen].argmax(axis=0)
    for place, index in enumerate(chosen):
        if own := np.flatnonzero(best == place).tolist():
            yield windows[index], {prompt: boxes[index, prompt] for prompt in own}


def _box_in(window: Crop, ring: Floats) -> Floats:
    """NaN unless most of it is in sight; some may lie beyond the lens's field."""
    points = window.points_of(ring)
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < 0.75 * len(ring):
        return np.full((2, 2), np.nan)
    return np.array([points.min(axis=0), points.max(axis=0)])


def carried_back(
    logits: Floats, cells_per_px: Floats, window: Crop, within: Box, camera: Camera
) -> Patch | None:
    low, high = np.reshape(within, (2, 2)).round().clip(0, camera.size_px).astype(int)
    if (high <= low).any():
        return None
    pixels = pixel_grid(tuple((high - low).tolist())) + low
    points = np.nan_to_num(window.points_of(pixels + 0.5), nan=-1).clip(-1, 1e4)
    cells = (points * cells_per_px - 0.5).astype(np.float32)
    sampled = cv2.remap(logits, cells, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    shown = ((points >= 0) & (points <= window.size_px)).all(axis=2) & camera.is_usable(pixels)
    return Patch.around((sampled > 0) & shown, *low.tolist())
