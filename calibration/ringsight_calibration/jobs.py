"""The two ways to a lens file, from the input's path to the files written."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ringsight.capture.footage import Footage, open_footage
from ringsight.files import atomic_write, check_outputs
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import Ring
from ringsight.lensfiles.native import format_summary, summarize_lens, write_native
from ringsight_calibration.advice import advice_for
from ringsight_calibration.board import Board
from ringsight_calibration.calibration import calibrate
from ringsight_calibration.circles import find_circles
from ringsight_calibration.errors import CalibrationError
from ringsight_calibration.page import Page
from ringsight_calibration.report import add_board_sections, add_unfolded
from ringsight_calibration.shots import Progress, gray_frames, take_shots, usable

_RING_FRAMES = 12


@dataclass(frozen=True)
class Job:
    footage: Path
    lens_file: Path
    report_file: Path | None = None
    progress: Progress = lambda done, total: None

    @property
    def report(self) -> Path:
        is_device = self.lens_file.exists() and not self.lens_file.is_file()
        folder = Path() if is_device else self.lens_file.parent
        return self.report_file or folder / f"{self.lens_file.stem}.report.html"

    def open(self) -> Footage:
        footage = open_footage(self.footage)
        check_outputs([self.lens_file, self.report], footage.paths)
        return footage


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]  # for JSON
    lines: list[str]  # for people


def from_boards(job: Job, board: Board) -> Outcome:
    calibration = calibrate(take_shots(job.open(), board, job.progress), board)
    shots, chosen, trust = calibration.shots, calibration.chosen, calibration.trust
    figures: dict[str, Any] = {
        "rms_px": chosen.fit.rms_px,
        "held_out_px": chosen.held_out_px,
        "views_used": len(usable(shots)),
        "views_total": len(shots),
        "corners": len(chosen.fit.errors_px),
        "covered_deg": [round(float(angle), 1) for angle in trust.covered_deg],
        "ray_error_deg": trust.total_error_deg,
        "rejected": {shot.name: shot.rejection for shot in shots if shot.rejection},
        "advice": advice_for(calibration),
    }
    lines = [
        "boards reached {:.1f} to {:.1f} degrees off axis".format(*trust.covered_deg),
        "views          {views_used} of {views_total}, with {corners} corners".format(**figures),
        "RMS            {rms_px:.3f} px; {held_out_px:.3f} px on held-out views".format(**figures),
        "ray error      about {ray_error_deg:.2f} degrees where the boards were".format(**figures),
    ]
    page = _first_section(job, calibration.lens, lines, figures["advice"])
    add_board_sections(page, calibration)
    return _written(job, calibration.lens, page, Outcome(figures, lines))


def from_data_sheet(job: Job, field_deg: tuple[float, float]) -> Outcome:
    if not 0 <= field_deg[0] < field_deg[1] < 180:
        raise CalibrationError(
            "--field-deg takes two rising angles off axis, under 180; "
            "a 220-degree fisheye has 0 110"
        )
    frames = gray_frames(job.open(), _RING_FRAMES, job.progress)
    grays = [gray for _, gray in islice(frames, 3 * _RING_FRAMES)]
    if len({gray.shape for gray in grays}) != 1:
        raise CalibrationError(f"{job.footage} has no sound frames of one size; give one image")
    circles = find_circles(grays, has_hole=field_deg[0] > 0)
    height, width = grays[0].shape
    lens = Ring(
        size_px=(width, height),
        center_px=(round(circles.center_px[0], 1), round(circles.center_px[1], 1)),
        radii_px=(round(circles.radii_px[0], 1), round(circles.radii_px[1], 1)),
        field_deg=field_deg,
    )
    advice = [
        "Check in the report that the green circles lie on the picture's rims.",
        "The angle is taken to grow evenly, so rays can be degrees off; a board does better.",
    ]
    lines = [
        "radii          {:.1f} to {:.1f} px, from the rims in the image".format(*lens.radii_px)
    ]
    page = _first_section(job, lens, lines, advice)
    add_unfolded(page, lens, grays[0])
    return _written(job, lens, page, Outcome({"radii_px": lens.radii_px, "advice": advice}, lines))


def _first_section(job: Job, lens: Lens, lines: list[str], advice: list[str]) -> Page:
    page = Page(f"Calibration of {job.footage.resolve().name}")
    page.lines([*format_summary(summarize_lens(lens)), *lines])
    page.heading("What to do next")
    page.items(advice or ["Nothing: the views cover the picture and agree."])
    return page


def _written(job: Job, lens: Lens, page: Page, found: Outcome) -> Outcome:
    """The lens goes last, so that a failure leaves the old one in place."""
    with atomic_write(job.report) as draft:
        draft.write_bytes(page.encoded())
    write_native(job.lens_file, lens, "\n".join(found.lines))
    summary = summarize_lens(lens)
    return Outcome(
        summary | found.figures | {"report": str(job.report)},
        [*format_summary(summary), *found.lines, f"report         {job.report}"],
    )
