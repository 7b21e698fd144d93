"""Many constant-velocity Kalman filters at once. Each has one covariance for all of its axes."""

from dataclasses import dataclass

import numpy as np

from ringsight.arrays import Floats, Ints


@dataclass(slots=True)
class Filters:
    values: Floats  # (N, axes)
    rates: Floats  # (N, axes)
    spreads: Floats  # (N, 3): the variance of the value, the covariance, the variance of the rate

    @classmethod
    def started(cls, values: Floats, variances: Floats, rate_variance: float) -> "Filters":
        spreads = np.zeros((len(values), 3))
        spreads[:, 0], spreads[:, 2] = variances, rate_variance
        return cls(values, np.zeros_like(values), spreads)

    def after(self, seconds: Floats, noise: Floats | float) -> "Filters":
        """`noise` is the variance that the rate gains in a second. Time may also go back."""
        value, both, rate = self.spreads.T
        gained = noise * np.abs(seconds)
        spreads = np.empty_like(self.spreads)
        spreads[:, 0] = value + seconds * (2 * both + seconds * (rate + gained / 3))
        spreads[:, 1] = both + seconds * (rate + gained / 2)
        spreads[:, 2] = rate + gained
        return Filters(self.values + self.rates * seconds[:, None], self.rates.copy(), spreads)

    def correct(self, rows: Ints, measured: Floats, variances: Floats) -> None:
        value, both, rate = self.spreads[rows].T
        total = value + variances
        surprise = (measured - self.values[rows]) / total[:, None]
        self.values[rows] += value[:, None] * surprise
        self.rates[rows] += both[:, None] * surprise
        kept = variances / total
        self.spreads[rows] = np.array([value * kept, both * kept, rate - both * both / total]).T

    def put(self, rows: Ints, other: "Filters", other_rows: Ints | slice) -> None:
        self.values[rows], self.rates[rows] = other.values[other_rows], other.rates[other_rows]
        self.spreads[rows] = other.spreads[other_rows]

    def joined(self, rows: Ints, other: "Filters") -> "Filters":
        """These rows, and then all of the other's."""
        return Filters(
            np.concatenate([self.values[rows], other.values]),
            np.concatenate([self.rates[rows], other.rates]),
            np.concatenate([self.spreads[rows], other.spreads]),
        )
