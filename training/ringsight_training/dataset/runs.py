"""Finds videos that were saved as plainly numbered images, by their frames' likeness."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ringsight.arrays import Floats
from ringsight.capture.footage import natural_sort_key, read_image
from ringsight.errors import SourceError
from ringsight_training.dataset.things import Item
from ringsight_training.progress import in_parallel

# A video's neighbouring frames correlate by over 0.95, and separate photos rarely by 0.8.
_ALIKE = 0.85
_SIDE_PX = 12


class _Likeness(NamedTuple):
    shape: tuple[int, ...]
    thumbnail: Floats  # of mean 0 and length 1

    def resembles(self, other: "_Likeness") -> bool:
        return self.shape == other.shape and bool(self.thumbnail @ other.thumbnail > _ALIKE)


def with_runs(items: Sequence[Item], doubtful: Collection[Path]) -> list[Item]:
    """A doubtful still that looks like its neighbour gets its run's first name as its video."""
    stills = {item.origin: item for item in items if not item.video and item.image in doubtful}
    ordered = sorted(stills.values(), key=lambda item: natural_sort_key(item.name))
    looks = zip(ordered, in_parallel(_likeness, ordered, "comparing"), strict=True)
    videos: dict[str, str] = {}  # by origin, so that an image's variants go with it
    for (last, before), (item, now) in pairwise(looks):
        if before and now and now.resembles(before):
            videos[item.origin] = videos.setdefault(last.origin, last.origin)
    return [replace(item, video=item.video or videos.get(item.origin, "")) for item in items]


def _likeness(item: Item) -> _Likeness | None:
    try:
        image = read_image(item.image, cv2.IMREAD_REDUCED_COLOR_4)
    except SourceError:  # the check names all such files
        return None
    small = cv2.resize(image, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA)
    centred = (small - small.mean(axis=(0, 1))).ravel()
    return _Likeness(image.shape, centred / (np.linalg.norm(centred) + 1e-9))
