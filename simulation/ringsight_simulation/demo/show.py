"""The demo from start to end, and what it says."""

import itertools
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ringsight import bundled
from ringsight.capture.footage import VideoFile
from ringsight.drawing.video_writer import check_video_name
from ringsight.errors import OutputError, ServiceError
from ringsight.files import atomic_write, check_outputs
from ringsight.outputs.files import STANDARD_OUTPUT
from ringsight.wire.sockets import Connection
from ringsight_simulation.demo.journal import Journal
from ringsight_simulation.demo.listening import Heard, listen
from ringsight_simulation.demo.review import Review
from ringsight_simulation.demo.service import running_service
from ringsight_simulation.grading import SMALL_PX, Grades
from ringsight_simulation.truth_file import TruthFile

_OPENING = """\
The service is starting on a simulated flight, seen through a panoramic annular lens.
To watch it in a browser (--seconds 300 leaves time): {program} view {endpoint}

A subscriber receives, of which twice a second is shown (frame, age, objects, directions):"""
_CLOSING = """
These models know only the simulator, and will fail on real footage. For yours, with the
export extra (pip install '.[export]') and Ultralytics' COCO checkpoint, which is AGPL-3.0:
  {program} replay VIDEO --lens LENS --mount down --detector yolov8n-seg.pt --video seen.mp4"""


@dataclass(frozen=True, kw_only=True)
class Demo:
    seconds: float
    video: Path | None = None
    jsonl: Path | None = None
    picture: Path | None = None

    def run(self) -> None:
        self._check_outputs()
        truths, takes_stdout = TruthFile(bundled.TRUTH), self.jsonl == STANDARD_OUTPUT
        say = partial(print, file=sys.stderr if takes_stdout else sys.stdout, flush=True)
        with ExitStack() as files:
            video = self.video or files.enter_context(_unused_name())
            draft = files.enter_context(atomic_write(video))
            lines = sys.stdout if takes_stdout else None
            if self.jsonl and not takes_stdout:
                lines = files.enter_context(files.enter_context(atomic_write(self.jsonl)).open("w"))
            with running_service() as service, closing(Connection(service.endpoint)) as link:
                say(_OPENING.format(program=_program(), endpoint=service.endpoint))
                journal = Journal(link, len(truths), lines)
                heard = listen(service, journal, self.seconds, say)
            _tell_speed(heard, VideoFile(bundled.CLIP).frames_per_s, say)
            if not heard.in_step:
                raise ServiceError(
                    "the service stalled, so its results cannot be matched to the clip's frames; "
                    "try again on a quieter machine"
                )
            review = Review(journal.lap, truths)
            _tell_accuracy(review.grades(), len(journal.lap), say)
            review.write_video(draft)
            if self.picture:
                jpeg = cv2.imencode(".jpg", review.picture(), [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
                files.enter_context(atomic_write(self.picture)).write_bytes(jpeg.tobytes())
        say(f"Video     {video}\n{_CLOSING.format(program=_program())}")

    def _check_outputs(self) -> None:
        named = [
            path
            for path in (self.video, self.jsonl, self.picture)
            if path and path != STANDARD_OUTPUT
        ]
        check_outputs(named, [])
        for path in named:
            if path.is_file() and path.stat().st_size:
                raise OutputError(
                    f"{path} exists, and the demo replaces nothing; choose another name"
                )
        if self.video:
            check_video_name(self.video)
        if self.picture and self.picture.suffix.lower() not in (".jpg", ".jpeg"):
            raise OutputError(f"cannot write a picture as {self.picture}; end it in .jpg")


def _program() -> str:
    """After `make demo` it is not on the user's PATH."""
    ours = Path(sys.executable).with_name("ringsight")
    is_hidden = ours.exists() and shutil.which("ringsight") != str(ours)
    return shlex.quote(str(ours)) if is_hidden else "ringsight"


@contextmanager
def _unused_name() -> Iterator[Path]:
    """Held by an empty file, so that two demos at once do not choose the same."""
    for number in itertools.count(1):
        path = Path(f"ringsight-demo{f'-{number}' * (number > 1)}.mp4")
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    try:
        yield path
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _tell_speed(heard: Heard, camera_hz: float, say: Callable[[str], None]) -> None:
    holds = "".join(f", {count} holds ({reason})" for reason, count in heard.holds.items())
    median_ms, high_ms = np.percentile(heard.ages_s, [50, 95]) * 1e3
    rate_hz = len(heard.ages_s) / heard.seconds
    say(f"\nRate      {rate_hz:.1f} results a second, of the camera's {camera_hz:g}{holds}")
    say(f"Latency   {median_ms:.0f} ms from capture to subscriber; 95% within {high_ms:.0f} ms")


def _tell_accuracy(grades: Grades, frames: int, say: Callable[[str], None]) -> None:
    say(
        f"Objects   {grades.found / grades.objects:.0%} found of {grades.objects} cars and people "
        f"over {SMALL_PX} px in {frames} frames; {grades.false_alarms} false alarms"
    )
    if grades.found:
        median, high = np.percentile(grades.bearing_errors_deg, [50, 95])
        say(f"Bearings  {median:.2f} degrees from the truth (median); 95% within {high:.2f}")
    say(f"Labels    mIoU {grades.miou_without_wires:.2f} without the wires")
