"""Calibrates a lens from images of a board or from its data sheet, and writes a report."""

from ringsight.errors import RingsightError


class CalibrationError(RingsightError):
    """The images do not determine a lens."""
