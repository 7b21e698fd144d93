"""Decides which instances are one object, seen on both sides of a seam or in two views."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Ints
from ringsight.perception.cells import CellGrid
from ringsight.perception.instances import Instances

_AGREE_ONE_WAY, _AGREE_BOTH_WAYS = 0.5, 0.25
_AGREE_ACROSS_CLASSES = 0.6  # half a car is often called a truck
_WHOLLY_VISIBLE = 0.97


@dataclass(frozen=True, slots=True)
class _Overlap:
    """How one instance's cells fall into another's view and mask."""

    cells: int
    visible: int
    shared: int

    @property
    def agreement(self) -> float:
        return self.shared / self.visible

    @property
    def is_repeated(self) -> bool:
        """The other's view shows all of it, so it adds nothing."""
        return self.visible >= _WHOLLY_VISIBLE * self.cells


def _overlaps(instances: Instances, grid: CellGrid) -> dict[tuple[int, int], _Overlap]:
    found = {}
    x, y, width, height, left, top = instances.windows.rows.T
    for index in range(len(instances.scores)):
        logits, cells = instances.logits_of(index)
        if grid.twins[0][cells].max() < 0:
            continue
        twins = grid.twins[:, cells[0], cells[1]][:, logits > 0]
        twins, cell_count = twins[twins >= 0], twins.shape[1]
        twin_views = grid.views.ravel()[twins]
        rows, columns = np.divmod(twins[:, None], grid.views.shape[1])
        rows, columns = rows - y, columns - x
        near = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        for other in np.flatnonzero(near.any(axis=0)).tolist():
            at = near[:, other] & (twin_views == instances.views[other])
            there = instances.atlas[rows[at, other] + top[other], columns[at, other] + left[other]]
            if other != index and (shared := np.count_nonzero(there > 0)):
                visible = np.count_nonzero(twin_views == instances.views[other])
                found[index, other] = _Overlap(cell_count, int(visible), int(shared))
    return found


def _same_object(a: _Overlap, b: _Overlap, same_class: bool) -> bool:
    weaker, stronger = sorted([a.agreement, b.agreement])
    if not same_class:
        return weaker >= _AGREE_ACROSS_CLASSES
    a_fragment = any(side.shared >= _AGREE_ONE_WAY * side.cells for side in (a, b))
    return a_fragment or (stronger >= _AGREE_ONE_WAY and weaker >= _AGREE_BOTH_WAYS)


def find_objects(instances: Instances, grid: CellGrid) -> Ints:
    """For each instance the best-scored part of its object, or -1 if it only repeats another."""
    leaders = np.arange(len(instances.scores))
    if not len(grid.twins):
        return leaders
    overlaps = _overlaps(instances, grid)
    class_ids = instances.class_ids
    pairs = [
        (a, b)
        for a, b in overlaps
        if a < b
        and (b, a) in overlaps
        and _same_object(overlaps[a, b], overlaps[b, a], class_ids[a] == class_ids[b])
    ]
    halves = []
    for a, b in sorted(pairs):
        if leaders[a] < 0 or leaders[b] < 0:
            continue
        if overlaps[b, a].is_repeated:
            leaders[b] = -1
        elif overlaps[a, b].is_repeated:
            leaders[a] = -1
        else:
            halves.append((a, b))
    for a, b in halves:
        better, worse = sorted([leaders[a], leaders[b]])
        if better >= 0:
            leaders[leaders == worse] = better
    return leaders
