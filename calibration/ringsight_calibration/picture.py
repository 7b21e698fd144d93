"""The angles off axis at which a calibrated camera shows the world."""

from contextlib import suppress

import numpy as np

from ringsight.geometry.lens import Lens, field_on_image, off_axis
from ringsight_calibration.circles import find_circles
from ringsight_calibration.errors import CalibrationError
from ringsight_calibration.shots import Shot

_SHOTS = 5
_MOST_ECCENTRICITY = 0.05  # of the outer radius
_MARGIN_DEG = 2
_MAY_HIDE_A_HOLE_DEG = 10


def pictured_deg(
    shots: list[Shot], lens: Lens, covered_deg: tuple[float, float]
) -> tuple[float, float]:
    """From just inside the inner rim to just outside the outer; without rims, the whole image."""
    most = float(np.ceil(field_on_image(lens, shots[0].size_px).off_axis_deg[1]))
    grays = [s.gray for s in shots[:: len(shots) // _SHOTS + 1] if s.gray is not None]
    for has_hole in (True, False) if covered_deg[0] > _MAY_HIDE_A_HOLE_DEG else (False,):
        with suppress(CalibrationError):
            circles = find_circles(grays, has_hole=has_hole)
            offset_px = np.hypot(*np.subtract(circles.center_px, lens.center_px))
            if offset_px > _MOST_ECCENTRICITY * circles.radii_px[1]:
                continue
            sides = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
            rims = circles.center_px + np.reshape(circles.radii_px, (2, 1, 1)) * sides
            inner, outer = np.degrees(off_axis(lens.unproject(rims)))
            low, high = np.floor(inner.min() - _MARGIN_DEG), np.ceil(outer.max() + _MARGIN_DEG)
            return (
                max(float(low), 0.0) if has_hole and low < covered_deg[0] else 0.0,
                min(float(high), most) if high > covered_deg[1] else most,
            )
    return 0.0, most
