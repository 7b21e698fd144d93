"""The errors of the data set and training commands."""

from ringsight.errors import RingsightError


class DataError(RingsightError):
    """Images, labels or their class list are unusable."""


class TrainingError(RingsightError):
    """A training run cannot start or continue."""
