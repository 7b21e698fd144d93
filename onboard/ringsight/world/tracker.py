"""Follows objects on the sphere, where there is no seam and all cameras meet.

Each track has two filters: one for its direction, and one for the logarithm of its size, whose rate
is one over the time to contact.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Bools, Floats, Ints
from ringsight.geometry.lens import normalized
from ringsight.world.assignment import assign
from ringsight.world.filters import Filters
from ringsight.world.sightings import Sightings

_MEMORY_S, _MEMORY_FRAMES = 2.0, 3  # how long a track outlives its object; whichever is longer
_LONGEST_MEMORY_S = 5.0
_UNPROVEN_MEMORY_SHARE = 0.125  # for what was seen once
_FAINT_NOISE = 4.0  # times the variance: a box's middle is not its mask's
_FIRST_RATE_RAD_S, _TURNING_RATE_RAD_S = (
    0.5,
    1.5,
)  # the second, while the aircraft's turn is unknown
_FIRST_GROWTH_PER_S, _GROWTH_NOISE = 1.0, 0.005
_MOST_GROWTH_PER_S = 5.0
_GATE, _FAINT_GATE = 16.0, 9.0  # squared standard deviations
_SIZE_SPREAD, _MOST_SIZE_STEP = 0.3, 1.2  # natural logarithms
_OTHER_CLASS_COST, _MOST_VOTES = 6.0, 10
_SENIORITY, _SENIOR_FRAMES = 1.5, 30  # a young track is more often a false start
_TURNING_NOISE = 0.25
_CUT_FOR_S = 0.3
_SIZE_JUMP = 16.0  # squared standard deviations: it was hidden, or merged with another


@dataclass(frozen=True, slots=True)
class Tracked:
    rows: Ints  # the sightings that lead their groups
    ids: Ints
    frames: Ints  # in which it has been seen
    rates_rad_s: Floats  # (N, 3): how its direction moves
    growths_per_s: Floats  # of its size, relative
    growth_sigmas: Floats


_BOOK = np.dtype(
    [
        ("id", "i8"),
        ("class_id", "i8"),
        ("votes", "i8"),
        ("frames", "i8"),
        ("seen_s", "f8"),
        ("whole_s", "f8"),
    ]
)


class Tracker:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._book = np.empty(0, _BOOK)
        self._directions = Filters.started(np.empty((0, 3)), np.empty(0), 0)
        self._sizes = Filters.started(np.empty((0, 1)), np.empty(0), 0)

    def __len__(self) -> int:
        return len(self._book)

    def turn(self, new_from_old: Floats) -> None:
        """The frame of reference changes, and with it what is known about motion."""
        directions = self._directions
        directions.values = directions.values @ new_from_old.T
        directions.rates = directions.rates @ new_from_old.T
        directions.spreads[:, 2] += _TURNING_RATE_RAD_S**2

    def update(
        self,
        time_s: float,
        interval_s: float,
        seen: Sightings,
        groups: Ints,
        faint: Sightings,
        *,
        steady: bool,
    ) -> Tracked:
        """Sightings in one group are one object, and a track follows the one that fits it best.

        `steady` says that the aircraft's own turning has been taken out of the directions.
        """
        waited_s = time_s - self._book["seen_s"]
        directions, sizes = self._predicted(waited_s, steady)
        memory_s = np.where(self._book["frames"] > 1, 1, _UNPROVEN_MEMORY_SHARE) * _MEMORY_S
        memory_s = np.clip(_MEMORY_FRAMES * interval_s, memory_s, _LONGEST_MEMORY_S)
        free = np.abs(waited_s) <= memory_s
        alive = np.flatnonzero(free)

        rows, found = self._match(directions, sizes, free, seen, groups, _GATE)
        matched = seen.take(found)
        missing = _missing_rad(np.exp(sizes.values[rows, 0]), matched.radii_rad, matched.is_cut)
        directions.correct(rows, matched.directions, matched.variances + missing**2)
        self._correct_sizes(sizes, rows, matched, time_s)
        self._vote(rows, matched.class_ids)
        self._book["frames"][rows] += 1

        # As in ByteTrack, what scored too low to be reported still carries a known object on.
        free[rows] = False
        faint = _apart_from(faint, seen)
        held, found_faint = self._match(
            directions,
            sizes,
            free & (self._book["frames"] > 1),
            faint,
            np.arange(len(faint)),
            _FAINT_GATE,
        )
        faint = faint.take(found_faint)
        directions.correct(held, faint.directions, _FAINT_NOISE * faint.variances)

        renewed = np.concatenate([rows, held])
        self._directions.put(renewed, _on_sphere(directions), renewed)
        self._sizes.put(rows, sizes, rows)
        # Nothing measured these, so their growth must not be carried on.
        self._sizes.rates[held], self._sizes.spreads[held, 1:] = 0, (0, _FIRST_GROWTH_PER_S**2)
        self._book["seen_s"][renewed] = time_s

        places = np.full(len(seen), -1)
        places[groups[found]] = np.searchsorted(alive, rows)
        leaders = np.flatnonzero(groups == np.arange(len(seen)))
        new = leaders[places[leaders] < 0]
        places[new] = len(alive) + np.arange(len(new))
        if len(new) or len(alive) < len(self._book):
            self._renew(alive, seen.take(new), time_s, steady)
        places = places[leaders]
        book = self._book[places]
        return Tracked(
            leaders,
            book["id"],
            book["frames"],
            self._directions.rates[places],
            self._sizes.rates[places, 0],
            np.sqrt(self._sizes.spreads[places, 2]),
        )

    def _predicted(self, seconds: Floats, steady: bool) -> tuple[Filters, Filters]:
        speeds = np.sqrt((self._directions.rates**2).sum(axis=1))
        radii = np.exp(self._sizes.values[:, 0])
        # What is near or passes quickly also changes its pace quickly.
        noise = (0.1 + 0.5 * speeds + 2 * radii + _TURNING_NOISE * (not steady)) ** 2
        growths = self._sizes.rates[:, 0].clip(-_MOST_GROWTH_PER_S, _MOST_GROWTH_PER_S)
        sizes = self._sizes.after(seconds, _GROWTH_NOISE + 0.1 * growths**4)
        last = self._sizes.values
        sizes.values = sizes.values.clip(
            last - _MOST_SIZE_STEP, np.minimum(last + _MOST_SIZE_STEP, 0.5)
        )
        sizes.rates[:, 0] /= np.maximum(1 - growths * seconds, 0.5)  # contact draws nearer
        return _on_sphere(self._directions.after(seconds, noise)), sizes

    def _match(
        self,
        directions: Filters,
        sizes: Filters,
        free: Bools,
        seen: Sightings,
        groups: Ints,
        gate: float,
    ) -> tuple[Ints, Ints]:
        """Tracks and their sightings."""
        rows = np.flatnonzero(free)
        if not (len(rows) and len(seen)):
            return rows[:0], rows[:0]
        squared = 2 - 2 * directions.values[rows] @ seen.directions.T
        # Either may be only a part of the object.
        radii = np.exp(sizes.values[rows])
        was_cut = (self._book["whole_s"] < self._book["seen_s"] - _CUT_FOR_S)[rows, None]
        missing = _missing_rad(radii, seen.radii_rad, seen.is_cut)
        missing += _missing_rad(seen.radii_rad, radii, was_cut)
        variances = directions.spreads[rows, :1] + seen.variances + missing**2
        touching = (radii + seen.radii_rad) ** 2
        tracks, found = np.nonzero(squared < np.maximum(gate * variances, touching))
        steps = np.abs(np.log(radii[tracks, 0] / seen.radii_rad[found]))
        steps[missing[tracks, found] > 0] = _SIZE_SPREAD
        touch = squared[tracks, found] < touching[tracks, found]  # as when it is half hidden
        squared, variances, tracks = squared[tracks, found], variances[tracks, found], rows[tracks]
        differs = self._book["class_id"][tracks] != seen.class_ids[found]
        costs = squared / variances + 2 * np.log(variances) + (steps / _SIZE_SPREAD) ** 2
        costs -= _SENIORITY * np.log(np.minimum(self._book["frames"][tracks], _SENIOR_FRAMES))
        # A car that is now called a truck is where the car was; a person beside it is not.
        overlaps = (squared < seen.radii_rad[found] ** 2 / 2) & (steps < _SIZE_SPREAD)
        possible = np.flatnonzero(np.where(differs, overlaps, touch | (steps < _MOST_SIZE_STEP)))
        costs = (costs + _OTHER_CLASS_COST * differs)[possible]
        chosen = possible[assign(tracks[possible], groups[found[possible]], costs)]
        return tracks[chosen], found[chosen]

    def _vote(self, rows: Ints, class_ids: Ints) -> None:
        """A track keeps its class until another has mostly been seen."""
        book = self._book
        votes = book["votes"][rows] + np.where(book["class_id"][rows] == class_ids, 1, -1)
        book["class_id"][rows[votes <= 0]] = class_ids[votes <= 0]
        book["votes"][rows] = votes.clip(1, _MOST_VOTES)

    def _correct_sizes(self, sizes: Filters, rows: Ints, seen: Sightings, time_s: float) -> None:
        """An object that comes into view grows too, so then its growth is learnt anew."""
        fresh, whole = _started_sizes(seen), ~seen.is_cut
        surprise = (fresh.values[:, 0] - sizes.values[rows, 0]) ** 2
        jumped = surprise > _SIZE_JUMP * (sizes.spreads[rows, 0] + seen.size_variances)
        long_cut = self._book["whole_s"][rows] < time_s - _CUT_FOR_S  # in every camera
        broken = np.where(whole, jumped, long_cut)
        sizes.correct(rows[whole], fresh.values[whole], seen.size_variances[whole])
        sizes.put(rows[broken], fresh, np.flatnonzero(broken))
        self._book["whole_s"][rows[whole]] = time_s

    def _renew(self, alive: Ints, new: Sightings, time_s: float, steady: bool) -> None:
        kinds = zip(new.class_ids.tolist(), np.where(new.is_cut, -np.inf, time_s), strict=True)
        entries = [
            (next(self._ids), class_id, 1, 1, time_s, whole_s) for class_id, whole_s in kinds
        ]
        self._book = np.concatenate([self._book[alive], np.array(entries, _BOOK)])
        rate = _FIRST_RATE_RAD_S if steady else _TURNING_RATE_RAD_S
        started = Filters.started(new.directions, new.variances, rate**2)
        self._directions = self._directions.joined(alive, started)
        self._sizes = self._sizes.joined(alive, _started_sizes(new))


def _started_sizes(seen: Sightings) -> Filters:
    logarithms = np.log(seen.radii_rad)[:, None]
    return Filters.started(logarithms, seen.size_variances, _FIRST_GROWTH_PER_S**2)


def _missing_rad(whole_rad: Floats, part_rad: Floats, is_part: Bools) -> Floats:
    """How far the centre of a part may be from that of the whole, as a standard deviation."""
    return np.asarray(0.6 * is_part * np.maximum(whole_rad - part_rad, 0))


def _on_sphere(directions: Filters) -> Filters:
    directions.values = normalized(directions.values)
    outwards = (directions.rates * directions.values).sum(axis=1, keepdims=True)
    directions.rates -= outwards * directions.values
    return directions


def _apart_from(faint: Sightings, seen: Sightings) -> Sightings:
    """Most faint candidates are second looks at an object that was seen well."""
    if not (len(faint) and len(seen)):
        return faint
    squared = 2 - 2 * faint.directions @ seen.directions.T
    return faint.take(np.flatnonzero((squared > seen.radii_rad**2).all(axis=1)))
