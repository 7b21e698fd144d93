"""Tracks objects on the sphere, where there is no seam and all cameras meet.

Each track has two Kalman filters: one for its direction, and one for the logarithm of its size,
whose rate is one over the time to contact.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import lap
import numpy as np

from ringsight.arrays import Bools, Floats, Ints
from ringsight.geometry.lens import normalized
from ringsight.world.kalman import KalmanFilter

_CENTRE_NOISE, _MIN_NOISE_RAD = 0.4, 0.002  # of a radius; and about a pixel
_SIZE_NOISE = 0.04
_MEMORY_S, _MEMORY_FRAMES = 2.0, 3  # how long a track outlives its object; whichever is longer
_MAX_MEMORY_S = 5.0
_TENTATIVE_MEMORY_SHARE = 0.125  # for a track that was seen only once
_LOW_SCORE_NOISE = 4.0  # times the variance: a box's middle is not its mask's
_INITIAL_RATE_RAD_S = 0.5
_TURNING_RATE_RAD_S = 1.5  # the initial rate if the aircraft's rotation is unknown
_INITIAL_GROWTH_PER_S, _GROWTH_NOISE = 1.0, 0.005
_MAX_GROWTH_PER_S = 5.0
_GATE, _LOW_SCORE_GATE = 16.0, 9.0  # squared standard deviations
_SIZE_SIGMA, _MAX_SIZE_STEP = 0.3, 1.2  # natural logarithms
_OTHER_CLASS_COST, _MAX_VOTES = 6.0, 10
_AGE_BONUS, _MATURE_FRAMES = 4.0, 30  # a young track is more often a false start
_MIN_NOISE, _NOISE_BY_SPEED, _NOISE_BY_RADIUS = 0.1, 0.25, 0.3  # rad/s in a second
_TURNING_NOISE = 0.25
_PART_NOISE, _CUT_FOR_S = 1.5, 0.3
_SIZE_JUMP = 16.0  # squared standard deviations: it was hidden, or merged with another


@dataclass(frozen=True, slots=True)
class Measurements:
    """Detections as the tracker takes them: circles on the sphere."""

    directions: Floats  # (N, 3), unit length
    radii_rad: Floats
    class_ids: Ints
    is_cut: Bools  # by the edge of the picture: its size says little, and its centre is off

    def __len__(self) -> int:
        return len(self.radii_rad)

    @property
    def variances(self) -> Floats:
        return (_CENTRE_NOISE * self.radii_rad + _MIN_NOISE_RAD) ** 2

    @property
    def size_variances(self) -> Floats:
        return (_SIZE_NOISE + 0.25 * _MIN_NOISE_RAD / self.radii_rad) ** 2

    def take(self, rows: Ints) -> "Measurements":
        return Measurements(*(getattr(self, name)[rows] for name in self.__slots__))


@dataclass(frozen=True, slots=True)
class Tracks:
    rows: Ints  # the first measurement of each group
    ids: Ints
    frames: Ints  # in how many each track was seen
    rates_rad_s: Floats  # (N, 3): how its direction moves
    growth_rates_per_s: Floats  # of its size, relative
    growth_sigmas: Floats


_TRACK_DTYPE = np.dtype(
    [(name, "i8") for name in ("id", "class_id", "votes", "frames")]
    + [("seen_s", "f8"), ("whole_s", "f8")]  # when it was last seen, and last seen uncut
)


class Tracker:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._table = np.empty(0, _TRACK_DTYPE)
        self._directions = KalmanFilter.initial(np.empty((0, 3)), np.empty(0), 0)
        self._sizes = KalmanFilter.initial(np.empty((0, 1)), np.empty(0), 0)

    def __len__(self) -> int:
        return len(self._table)

    def rotate(self, new_from_old: Floats) -> None:
        """Moves the tracks to another frame of reference, in which their rates are less certain."""
        directions = self._directions
        directions.values = directions.values @ new_from_old.T
        directions.rates = directions.rates @ new_from_old.T
        directions.covariance[:, 2] += _TURNING_RATE_RAD_S**2

    def update(
        self,
        time_s: float,
        interval_s: float,
        seen: Measurements,
        groups: Ints,
        low_score: Measurements,
        *,
        stabilized: bool,
    ) -> Tracks:
        """Predicts the tracks, matches them to a frame's detections, and starts and ends tracks.

        Measurements in one group are one object, and a track follows the one that fits it best.
        `stabilized` says that the aircraft's own rotation has been taken out of the directions.
        """
        waited_s = time_s - self._table["seen_s"]
        directions, sizes = self._predict(waited_s, stabilized)
        memory_s = np.where(self._table["frames"] > 1, 1, _TENTATIVE_MEMORY_SHARE) * _MEMORY_S
        memory_s = np.clip(_MEMORY_FRAMES * interval_s, memory_s, _MAX_MEMORY_S)
        free = np.abs(waited_s) <= memory_s
        alive = np.flatnonzero(free)

        rows, found = self._match(directions, sizes, free, seen, groups, _GATE)
        matched = seen.take(found)
        radii = np.exp(sizes.values[rows, 0])
        offsets = _offset_sigma_rad(radii, matched.radii_rad, matched.is_cut)
        directions.update(rows, matched.directions, matched.variances + offsets**2)
        self._update_sizes(sizes, rows, matched, time_s)
        self._vote(rows, matched.class_ids)
        self._table["frames"][rows] += 1

        # As in ByteTrack, what scored too low to be reported still carries a known object on.
        free[rows] = False
        low_score = _not_overlapping(low_score, seen)
        free &= self._table["frames"] > 1
        ungrouped = np.arange(len(low_score))
        held, kept = self._match(directions, sizes, free, low_score, ungrouped, _LOW_SCORE_GATE)
        low_score = low_score.take(kept)
        directions.update(held, low_score.directions, _LOW_SCORE_NOISE * low_score.variances)

        updated = np.concatenate([rows, held])
        self._directions.put(updated, _on_sphere(directions), updated)
        self._sizes.put(rows, sizes, rows)
        # Nothing measured these, so their growth must not be carried on.
        self._sizes.rates[held] = 0
        self._sizes.covariance[held, 1:] = 0, _INITIAL_GROWTH_PER_S**2
        self._table["seen_s"][updated] = time_s

        slots = np.full(len(seen), -1)
        slots[groups[found]] = np.searchsorted(alive, rows)
        leaders = np.flatnonzero(groups == np.arange(len(seen)))
        new = leaders[slots[leaders] < 0]
        slots[new] = len(alive) + np.arange(len(new))
        if len(new) or len(alive) < len(self._table):
            self._replace_tracks(alive, seen.take(new), time_s, stabilized)
        slots = slots[leaders]
        table = self._table[slots]
        return Tracks(
            leaders,
            table["id"],
            table["frames"],
            self._directions.rates[slots],
            self._sizes.rates[slots, 0],
            np.sqrt(self._sizes.covariance[slots, 2]),
        )

    def _predict(self, seconds: Floats, stabilized: bool) -> tuple[KalmanFilter, KalmanFilter]:
        speeds = np.sqrt((self._directions.rates**2).sum(axis=1))
        radii = np.exp(self._sizes.values[:, 0])
        # What is near or passes quickly also changes its pace quickly.
        noise = _MIN_NOISE + _NOISE_BY_SPEED * speeds + _NOISE_BY_RADIUS * radii
        if not stabilized:
            noise += _TURNING_NOISE
        growths = self._sizes.rates[:, 0].clip(-_MAX_GROWTH_PER_S, _MAX_GROWTH_PER_S)
        sizes = self._sizes.predict(seconds, _GROWTH_NOISE + 0.1 * growths**4)
        last = self._sizes.values
        sizes.values = sizes.values.clip(
            last - _MAX_SIZE_STEP, np.minimum(last + _MAX_SIZE_STEP, 0.5)
        )
        sizes.rates[:, 0] /= np.maximum(1 - growths * seconds, 0.5)  # time to contact shrinks
        return _on_sphere(self._directions.predict(seconds, noise**2)), sizes

    def _match(
        self,
        directions: KalmanFilter,
        sizes: KalmanFilter,
        free: Bools,
        seen: Measurements,
        groups: Ints,
        gate: float,
    ) -> tuple[Ints, Ints]:
        """Returns the rows of the free tracks that found a match, and of their measurements."""
        rows = np.flatnonzero(free)
        if not (len(rows) and len(seen)):
            return rows[:0], rows[:0]
        squared = 2 - 2 * directions.values[rows] @ seen.directions.T
        # Either may be only a part of the object.
        radii = np.exp(sizes.values[rows])
        was_cut = (self._table["whole_s"] < self._table["seen_s"] - _CUT_FOR_S)[rows, None]
        offsets = _offset_sigma_rad(radii, seen.radii_rad, seen.is_cut)
        offsets += _offset_sigma_rad(seen.radii_rad, radii, was_cut)
        variances = directions.covariance[rows, :1] + seen.variances + offsets**2
        touching = (radii + seen.radii_rad) ** 2
        tracks, found = np.nonzero(squared < np.maximum(gate * variances, touching))
        steps = np.abs(np.log(radii[tracks, 0] / seen.radii_rad[found]))
        steps[offsets[tracks, found] > 0] = _SIZE_SIGMA
        touch = squared[tracks, found] < touching[tracks, found]  # as when it is half hidden
        squared, variances, tracks = squared[tracks, found], variances[tracks, found], rows[tracks]
        differs = self._table["class_id"][tracks] != seen.class_ids[found]
        costs = squared / variances + 2 * np.log(variances) + (steps / _SIZE_SIGMA) ** 2
        costs -= _AGE_BONUS * np.log(np.minimum(self._table["frames"][tracks], _MATURE_FRAMES))
        # A car that is now called a truck is where the car was; a person beside it is not.
        overlaps = (squared < seen.radii_rad[found] ** 2 / 2) & (steps < _SIZE_SIGMA)
        possible = np.flatnonzero(np.where(differs, overlaps, touch | (steps < _MAX_SIZE_STEP)))
        costs = (costs + _OTHER_CLASS_COST * differs)[possible]
        chosen = possible[_assign(tracks[possible], groups[found[possible]], costs)]
        return tracks[chosen], found[chosen]

    def _vote(self, rows: Ints, class_ids: Ints) -> None:
        """Changes a track's class once another class has been seen more often."""
        table = self._table
        votes = table["votes"][rows] + np.where(table["class_id"][rows] == class_ids, 1, -1)
        table["class_id"][rows[votes <= 0]] = class_ids[votes <= 0]
        table["votes"][rows] = votes.clip(1, _MAX_VOTES)

    def _update_sizes(
        self, sizes: KalmanFilter, rows: Ints, seen: Measurements, time_s: float
    ) -> None:
        """Updates the size filters, and restarts those whose object was cut or jumped in size."""
        fresh, whole = _initial_sizes(seen), ~seen.is_cut
        innovation = fresh.values[:, 0] - sizes.values[rows, 0]
        jumped = innovation**2 > _SIZE_JUMP * (sizes.covariance[rows, 0] + seen.size_variances)
        long_cut = self._table["whole_s"][rows] < time_s - _CUT_FOR_S  # in every camera
        broken = np.where(whole, jumped, long_cut)
        sizes.update(rows[whole], fresh.values[whole], seen.size_variances[whole])
        sizes.put(rows[broken], fresh, np.flatnonzero(broken))
        self._table["whole_s"][rows[whole]] = time_s

    def _replace_tracks(
        self, alive: Ints, new: Measurements, time_s: float, stabilized: bool
    ) -> None:
        entries = [
            (next(self._ids), class_id, 1, 1, time_s, -np.inf if is_cut else time_s)
            for class_id, is_cut in zip(new.class_ids.tolist(), new.is_cut.tolist(), strict=True)
        ]
        self._table = np.concatenate([self._table[alive], np.array(entries, _TRACK_DTYPE)])
        rate = _INITIAL_RATE_RAD_S if stabilized else _TURNING_RATE_RAD_S
        fresh = KalmanFilter.initial(new.directions, new.variances, rate**2)
        self._directions = self._directions.select_and_append(alive, fresh)
        self._sizes = self._sizes.select_and_append(alive, _initial_sizes(new))


def _initial_sizes(seen: Measurements) -> KalmanFilter:
    logarithms = np.log(seen.radii_rad)[:, None]
    return KalmanFilter.initial(logarithms, seen.size_variances, _INITIAL_GROWTH_PER_S**2)


def _offset_sigma_rad(whole_rad: Floats, part_rad: Floats, is_part: Bools) -> Floats:
    """Estimates how far a part's centre is from the whole object's, as a standard deviation."""
    return np.asarray(_PART_NOISE * is_part * np.maximum(whole_rad - part_rad, 0))


def _on_sphere(directions: KalmanFilter) -> KalmanFilter:
    directions.values = normalized(directions.values)
    outwards = (directions.rates * directions.values).sum(axis=1, keepdims=True)
    directions.rates -= outwards * directions.values
    return directions


def _not_overlapping(low_score: Measurements, seen: Measurements) -> Measurements:
    """Drops the low-score candidates that lie on a detection, as most of them do."""
    if not (len(low_score) and len(seen)):
        return low_score
    squared = 2 - 2 * low_score.directions @ seen.directions.T
    return low_score.take(np.flatnonzero((squared > seen.radii_rad**2).all(axis=1)))


def _assign(rows: Ints, columns: Ints, costs: Floats) -> Ints:
    """Solves the assignment problem for candidate pairs, and returns the chosen pairs' indices.

    Staying unmatched costs 0. A pair that costs more is taken only if both would be left over.
    """
    if len(set(rows.tolist())) == len(set(columns.tolist())) == len(costs):
        return np.arange(len(costs))  # no two pairs compete
    rows, columns = (np.unique(one, return_inverse=True)[1] for one in (rows, columns))
    pairs = np.full((rows.max() + 1, columns.max() + 1), -1)
    order = np.argsort(-costs)  # of a repeated pair, the cheapest is written last
    pairs[rows[order], columns[order]] = order
    matrix = np.where(pairs < 0, 0, np.minimum(costs, -1e-6)[pairs])
    _, matches, _ = lap.lapjv(matrix, extend_cost=True)
    matched = np.flatnonzero(matches >= 0)
    chosen: Ints = pairs[matched, matches[matched]]
    return chosen[chosen >= 0]
