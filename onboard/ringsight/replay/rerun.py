"""Runs footage through the flight pipeline, frame by frame."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ringsight.capture.footage import Footage, open_footage
from ringsight.capture.frame import Frame
from ringsight.config import build_setup, lens_hash
from ringsight.drawing.overlay import Overlay
from ringsight.drawing.previews import Previews
from ringsight.drawing.video_writer import VideoWriter, check_video_name
from ringsight.errors import ConfigError
from ringsight.recording.reader import RecordedFrames, find_recording
from ringsight.replay.job import ReplayJob, Summary, sleep_until, write_line
from ringsight.replay.overlap import ahead, behind
from ringsight.service.analyses import load_analyses
from ringsight.service.analysis import Analyser, Analysis, info_message
from ringsight.telemetry.pose import NO_POSES, Poses
from ringsight.views.layout import Layout
from ringsight.wire.framing import INFO_TOPIC
from ringsight.wire.lines import frame_json
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import ResultMessage

_INFO_PERIOD_S = 1.0

Sink = Callable[[Frame, Sequence[ResultMessage], Sequence[Layout]], None]


def rerun(job: ReplayJob, on_progress: Callable[[int, int | None], None]) -> Summary:
    ((name, camera),) = job.config.cameras.items()
    recording = find_recording(job.footage)
    footage: Footage | RecordedFrames
    footage = RecordedFrames(recording, name) if recording else open_footage(job.footage)
    job.check_outputs(footage.paths)
    if job.video:
        check_video_name(job.video)
    poses = NO_POSES
    if job.telemetry:
        poses = _read_log(job, job.telemetry)
    elif recording and recording.had_telemetry() and isinstance(footage, RecordedFrames):
        poses = footage
    setup = build_setup(camera, has_attitude=poses is not NO_POSES)
    if job.telemetry and setup.lens is None:
        raise ConfigError("telemetry turns bearings, and there are none without a lens; give one")
    frames = iter(footage)
    first = next(frames)
    summary = Summary()
    with ExitStack() as stack:
        publisher = job.open_publisher(stack)  # first, so that subscribers connect meanwhile
        analyses = load_analyses(job.config, poses)
        sizes_vary = len(footage.paths) > 1 and not recording
        analysers = [one.start(setup, first, sizes_vary=sizes_vary) for one in analyses]
        send = _sending(stack, publisher, name, lens_hash(camera), analyses, analysers)
        write = _writing(stack, job, footage.frames_per_s)
        frames = stack.enter_context(ahead(frames))

        started_ns = time.monotonic_ns()
        for index, frame in enumerate(itertools.chain([first], frames)):
            if job.realtime:  # a slow pipeline falls behind, as no frame may be skipped
                sleep_until(started_ns + frame.captured_ns)
            taken_ns, results = time.monotonic_ns(), []
            for analysis, analyser in zip(analyses, analysers, strict=True):
                results.append(analyser.analyse(name, index, frame))
                results[-1].media_ns, results[-1].header.captured_ns = frame.captured_ns, taken_ns
                send(analysis, analyser, frame, results[-1])
            write(frame, results, [analyser.layout for analyser in analysers])
            summary.count(results)
            on_progress(index + 1, footage.frame_count)
        summary.seconds = (time.monotonic_ns() - started_ns) / 1e9
    return summary


def _read_log(job: ReplayJob, path: Path) -> Poses:
    from ringsight.telemetry.tlog import TelemetryLog

    settings = job.config.telemetry
    return TelemetryLog(path, settings.system_id, settings.component_id, job.telemetry_offset_s)


def _sending(
    stack: ExitStack,
    publisher: Publisher | None,
    camera: str,
    lens_sha256: str,
    analyses: Sequence[Analysis],
    analysers: Sequence[Analyser],
) -> Callable[[Analysis, Analyser, Frame, ResultMessage], None]:
    if publisher is None:
        return lambda *_: None
    info_due_s, previews = 0.0, stack.enter_context(closing(Previews(publisher)))
    publisher.let_subscribers_join()

    def send(analysis: Analysis, analyser: Analyser, frame: Frame, message: ResultMessage) -> None:
        nonlocal info_due_s
        publisher.send(analysis.topic_prefix + camera, message)
        previews.offer(analysis.name, frame, message, analyser.layout)
        if time.monotonic() >= info_due_s:
            ready = [(camera, one) for one in analysers]
            publisher.send(INFO_TOPIC, info_message(analyses, {camera: lens_sha256}, ready))
            info_due_s = time.monotonic() + _INFO_PERIOD_S

    return send


def _writing(stack: ExitStack, job: ReplayJob, frames_per_s: float) -> Sink:
    lines, video = job.open_files(stack)
    writer = stack.enter_context(closing(VideoWriter(video, frames_per_s))) if video else None
    overlay, later = Overlay(), stack.enter_context(behind())

    def draw(frame: Frame, results: Sequence[ResultMessage], layouts: Sequence[Layout]) -> None:
        assert writer
        writer.write(overlay.draw(frame, results, layouts), frame.captured_ns)

    def write(frame: Frame, results: Sequence[ResultMessage], layouts: Sequence[Layout]) -> None:
        if lines:  # here, where Ctrl-C can end a wait for a full pipe
            named = {"file": frame.file_name} if frame.file_name else {}
            fields = frame_json(results)
            write_line(lines, named | fields | {"detections": fields.get("detections", [])})
        if writer:
            later(partial(draw, frame, results, layouts))

    return write
