"""Decides which instances are one object, found twice, or in parts across a seam or two views."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Bools, Ints
from ringsight.perception.cells import CellGrid
from ringsight.perception.instances import Instances

_AGREE_ONE_WAY, _AGREE_BOTH_WAYS = 0.5, 0.25
_AGREE_WELL = 0.6
_NESTED = 0.7
_WHOLLY_VISIBLE = 0.97


@dataclass(frozen=True, slots=True)
class _Overlap:
    """How one instance's cells fall into another's view and mask."""

    cells: int
    visible: int
    shared: int
    is_cut: bool  # by the edge of its own view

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
        is_cut = bool(grid.seams[cells][logits > 0].any())
        twin_views = grid.views.ravel()[twins]
        rows, columns = np.divmod(twins[:, None], grid.views.shape[1])
        rows, columns = rows - y, columns - x
        near = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        for other in np.flatnonzero(near.any(axis=0)).tolist():
            at = near[:, other] & (twin_views == instances.views[other])
            there = instances.atlas[rows[at, other] + top[other], columns[at, other] + left[other]]
            if other != index and (shared := np.count_nonzero(there > 0)):
                visible = np.count_nonzero(twin_views == instances.views[other])
                found[index, other] = _Overlap(cell_count, int(visible), int(shared), is_cut)
    return found


def _same_object(a: _Overlap, b: _Overlap, same_class: bool) -> bool:
    weaker, stronger = sorted([a.agreement, b.agreement])
    if not same_class:  # half a car is often called a truck
        return weaker >= _AGREE_WELL
    a_fragment = any(side.shared >= _AGREE_ONE_WAY * side.cells for side in (a, b))
    return a_fragment or (stronger >= _AGREE_ONE_WAY and weaker >= _AGREE_BOTH_WAYS)


def _nested(instances: Instances, kept: Bools, alone: Bools) -> list[int]:
    """Those whose mask mostly lies in a better one's of their class, in the same view."""
    x, y, width, height = instances.windows.rows[:, :4].T
    across, down = (
        np.minimum.outer(start + length, start + length) - np.maximum.outer(start, start)
        for start, length in ((x, width), (y, height))
    )
    close = (across > 0) & (across * down >= _AGREE_BOTH_WAYS * (width * height)[:, None])
    close &= np.equal.outer(instances.class_ids, instances.class_ids) & np.outer(alone, kept)
    nested: list[int] = []
    for worse, better in np.argwhere(np.tril(close, -1)).tolist():
        if worse in nested or better in nested:
            continue
        inner, outer = instances.logits_of(worse)[0] > 0, instances.logits_of(better)[0] > 0
        right, below = x[worse] - x[better], y[worse] - y[better]
        size = down[worse, better], across[worse, better]
        shared = (
            inner[max(-below, 0) :, max(-right, 0) :][: size[0], : size[1]]
            & outer[max(below, 0) :, max(right, 0) :][: size[0], : size[1]]
        )
        if np.count_nonzero(shared) > _NESTED * np.count_nonzero(inner):
            nested.append(worse)
    return nested


def find_objects(instances: Instances, grid: CellGrid) -> Ints:
    """For each instance the best-scored part of its object, or -1 if it only repeats another."""
    leaders = np.arange(len(instances.scores))
    if grid.layout.is_raw:  # then the results are Ultralytics' own
        return leaders
    overlaps = _overlaps(instances, grid) if len(grid.twins) else {}
    halves = []
    for a, b in sorted(overlaps):
        if a > b or (b, a) not in overlaps or leaders[a] < 0 or leaders[b] < 0:
            continue
        there, back = overlaps[a, b], overlaps[b, a]
        if not _same_object(there, back, instances.class_ids[a] == instances.class_ids[b]):
            continue
        if back.is_repeated:
            leaders[b] = -1
        elif there.is_repeated:
            leaders[a] = -1
        elif (there.is_cut and back.is_cut) or min(there.agreement, back.agreement) >= _AGREE_WELL:
            halves.append((a, b))
    for a, b in halves:
        better, worse = sorted([leaders[a], leaders[b]])
        if better >= 0:
            leaders[leaders == worse] = better
    alone = np.bincount(leaders + 1, minlength=len(leaders) + 1)[1:] == 1
    leaders[_nested(instances, leaders >= 0, alone)] = -1
    return leaders
