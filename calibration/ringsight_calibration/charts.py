"""The report's charts, as BGR pictures."""

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ringsight.arrays import Image
from ringsight.geometry.lens import off_axis, ray_rings
from ringsight_calibration.calibration import Calibration
from ringsight_calibration.trust import ANGLES_DEG, TOLERANCE_DEG

_BACKDROP_PX = 800


def coverage_chart(calibration: Calibration, backdrop: Image) -> Image:
    fit = calibration.chosen.fit
    height, width = backdrop.shape
    figure = Figure(figsize=(10, np.clip(8.6 * height / width, 3, 10)), layout="constrained")
    axes = figure.subplots()
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(shrunk(backdrop, _BACKDROP_PX), "gray", vmin=0, vmax=500, extent=extent)
    worst_px = float(np.percentile(fit.errors_px, 99))
    x, y = fit.bundle.pixels.T
    dots = axes.scatter(x, y, s=9, c=fit.errors_px, cmap="plasma", vmin=0, vmax=worst_px)
    for ring in calibration.lens.project(ray_rings(np.array(calibration.lens.field_rad), 360)):
        axes.plot(*ring.T, color="lime", linewidth=1)
    axes.set(xlim=extent[:2], ylim=extent[2:])
    figure.colorbar(dots, label="error, px", extend="max")
    return _drawn(figure)


def error_chart(calibration: Calibration) -> Image:
    fit = calibration.chosen.fit
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    corners, rays = figure.subplots(1, 2, sharex=True)
    angles_deg = np.degrees(off_axis(fit.bundle.in_camera(fit.poses)))
    corners.scatter(angles_deg, fit.errors_px, s=4, alpha=0.5)
    corners.set(
        ylabel="corner error, px", xlim=(0, calibration.pictured_deg[1] + 5), ylim=(0, None)
    )
    rays.plot(ANGLES_DEG, calibration.trust.errors_deg)
    rays.axhline(TOLERANCE_DEG, color="grey", linestyle=":")
    rays.set(ylabel="estimated ray error, degrees", ylim=(0, 1.5 * TOLERANCE_DEG))
    for axes in (corners, rays):
        axes.axvspan(*calibration.valid_deg, color="lime", alpha=0.12, zorder=0)
        axes.set(xlabel="degrees off axis")
    return _drawn(figure)


def shrunk(picture: Image, side_px: int) -> Image:
    scale = min(1, side_px / max(picture.shape))
    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _drawn(figure: Figure) -> Image:
    rgba, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return cv2.cvtColor(np.frombuffer(rgba, np.uint8).reshape(height, width, 4), cv2.COLOR_RGBA2BGR)
