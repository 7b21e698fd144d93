"""Faults in what a user trains on, or with."""

from ringsight.errors import RingsightError


class DataError(RingsightError):
    """Images, labels or their class list are unusable."""


class TrainingError(RingsightError):
    """A run cannot start or go on."""
