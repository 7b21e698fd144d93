"""Why a calibration is refused."""

from ringsight.errors import RingsightError


class CalibrationError(RingsightError):
    """The images do not settle a lens."""
