"""The sections of a calibration's report."""

import cv2
import numpy as np

from ringsight.arrays import Image
from ringsight.capture.frame import Frame
from ringsight.drawing.lens_preview import marked, unfolded
from ringsight.geometry.lens import Lens
from ringsight.geometry.mounts import NAMED_PITCH_DEG, Mount
from ringsight.views.camera import Camera
from ringsight.views.planner import Planner
from ringsight_calibration.calibration import Calibration
from ringsight_calibration.charts import coverage_chart, error_chart, shrunk
from ringsight_calibration.page import Page
from ringsight_calibration.shots import usable

_THUMBNAIL_PX = 340
_MOST_THUMBNAILS = 24


def add_board_sections(page: Page, calibration: Calibration) -> None:
    views = usable(calibration.shots)
    example = max(views, key=lambda shot: len(shot.corners or ())).gray
    assert example is not None
    page.heading("Coverage and residuals")
    page.picture(
        coverage_chart(calibration, example),
        "Every corner that was used. The green circles bound the valid region.",
    )
    page.picture(
        error_chart(calibration),
        "The valid region is green. The estimate leaves out the error of the axis itself.",
    )
    add_unfolded(page, calibration.lens, example)
    _add_rejected(page, calibration)
    page.heading("Models")
    page.table(
        ("Model", "Parameters", "RMS, px", "On held-out views, px"),
        (
            (
                trial.fit.model.name + (" (chosen)" if trial is calibration.chosen else ""),
                str(len(trial.fit.parameters)),
                f"{trial.fit.rms_px:.3f}",
                f"{trial.held_out_px:.3f}" if trial.fold_lenses else "not tried",
            )
            for trial in calibration.trials
        ),
    )
    page.heading("Views used")
    fit = calibration.chosen.fit
    rows = zip(views, fit.bundle.counts, fit.views_rms_px, strict=True)
    page.table(
        ("View", "Corners", "RMS, px"),
        ((shot.name, str(count), f"{error_px:.3f}") for shot, count, error_px in rows),
    )


def add_unfolded(page: Page, lens: Lens, gray: Image) -> None:
    frame = Frame((cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR),))
    mount = "down" if lens.field_rad[0] > 0 else "forward"
    camera = Camera(frame.size_px, lens, Mount(pitch_deg=NAMED_PITCH_DEG[mount]))
    page.heading("Unfolded")
    page.picture(marked(frame, camera), "Degrees off axis. Green bounds the valid region.")
    page.picture(
        unfolded(frame, Planner(camera)),
        f"The default views for the mount {mount!r}; ringsight lens --preview shows others.",
    )


def _add_rejected(page: Page, calibration: Calibration) -> None:
    rejected = [shot for shot in calibration.shots if shot.rejection]
    page.heading(f"Views not used: {len(rejected)}")
    # Misfits first: they have corners, and say more than an empty frame.
    shown = [shot for shot in rejected if shot.gray is not None]
    shown = sorted(shown, key=lambda shot: -len(shot.corners or ()))[:_MOST_THUMBNAILS]
    for shot in shown:
        assert shot.gray is not None
        thumbnail = cv2.cvtColor(shrunk(shot.gray, _THUMBNAIL_PX), cv2.COLOR_GRAY2BGR)
        scale = thumbnail.shape[1] / shot.size_px[0]
        for x, y in (
            np.rint(shot.corners.pixels * scale).astype(int).tolist() if shot.corners else ()
        ):
            cv2.circle(thumbnail, (x, y), 1, (0, 0, 255), -1)
        page.picture(thumbnail, f"{shot.name}: {shot.rejection}")
    page.items(f"{shot.name}: {shot.rejection}" for shot in rejected if shot not in shown)
