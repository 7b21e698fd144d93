"""Runs footage through the flight pipeline, frame by frame."""

import itertools
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from ringsight.capture.footage import Footage, open_footage
from ringsight.capture.frame import Frame
from ringsight.files import check_outputs, sha256_of, written_whole
from ringsight.perception.pipeline import Pipeline
from ringsight.service import messages
from ringsight.service.assembly import build_pipeline, build_rig
from ringsight.service.config import CameraConfig, DetectorConfig
from ringsight.service.overlay import Overlay
from ringsight.service.video_writer import VideoWriter, check_video_name
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import DETECTIONS_PREFIX, INFO_TOPIC
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import Seen

STANDARD_OUTPUT = Path("-")
_INFO_PERIOD_S = 1.0

Sink = Callable[[Frame, pb.DetectionList], None]


@dataclass(frozen=True, kw_only=True)
class ReplayJob:
    footage: Path
    camera_name: str = "camera"
    camera: CameraConfig = field(default_factory=CameraConfig)
    detector: DetectorConfig
    config_file: Path | None = None
    jsonl: Path | None = None
    video: Path | None = None
    endpoint: str | None = None
    realtime: bool = False

    @property
    def output_files(self) -> list[Path]:
        return [path for path in (self.jsonl, self.video) if path and path != STANDARD_OUTPUT]


@dataclass
class Summary:
    statuses: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0


def replay(job: ReplayJob, on_progress: Callable[[int, int | None], None]) -> Summary:
    footage = open_footage(job.footage)
    _check_outputs(job, footage)
    rig = build_rig(job.camera)
    frames = iter(footage)
    first = next(frames)
    summary = Summary()
    with ExitStack() as stack:
        publisher = None
        if job.endpoint:  # bound first, so that subscribers connect while the model loads
            publisher = stack.enter_context(closing(Publisher(job.endpoint, replay=True)))
        pipeline = build_pipeline(rig, job.detector, first, sizes_vary=len(footage.paths) > 1)
        sinks = [_publishing(publisher, job, pipeline)] if publisher else []
        sinks += _writing(stack, job, pipeline, footage.frames_per_s)

        started_s = time.monotonic()
        frames = itertools.chain([first], frames)
        for index, frame in enumerate(_paced(frames) if job.realtime else frames):
            taken = replace(frame, captured_ns=time.monotonic_ns())
            result = pipeline.perceive(taken)
            message = messages.detection_list(
                job.camera_name, index, taken, result, pipeline.detector.labels
            )
            message.media_ns = frame.captured_ns
            for sink in sinks:
                sink(frame, message)
            summary.statuses[result.status.name.lower()] += 1
            summary.labels.update(one.label for one in message.detections)
            on_progress(index + 1, footage.frame_count)
        summary.seconds = time.monotonic() - started_s
    return summary


def _check_outputs(job: ReplayJob, footage: Footage) -> None:
    inputs = [*footage.paths, job.config_file, job.camera.lens, job.camera.mask, job.detector.model]
    check_outputs(job.output_files, filter(None, inputs))
    if job.video:
        check_video_name(job.video)


def _paced(frames: Iterator[Frame]) -> Iterator[Frame]:
    """No frame before its time. A slow pipeline falls behind, as no frame may be skipped."""
    started_ns = time.monotonic_ns()
    for frame in frames:
        time.sleep(max(0, started_ns + frame.captured_ns - time.monotonic_ns()) / 1e9)
        yield frame


def _publishing(publisher: Publisher, job: ReplayJob, pipeline: Pipeline) -> Sink:
    lens_sha256 = sha256_of(job.camera.lens) if job.camera.lens else ""
    info_due_s = 0.0
    publisher.let_subscribers_join()

    def publish(_: Frame, message: pb.DetectionList) -> None:
        nonlocal info_due_s
        publisher.send(DETECTIONS_PREFIX + job.camera_name, message)
        if time.monotonic() >= info_due_s:
            publisher.send(
                INFO_TOPIC, messages.info(job.camera_name, lens_sha256, pipeline.detector)
            )
            info_due_s = time.monotonic() + _INFO_PERIOD_S

    return publish


def _writing(
    stack: ExitStack, job: ReplayJob, pipeline: Pipeline, frames_per_s: float
) -> list[Sink]:
    """All files are closed before any takes its name, so that a full disk leaves none."""
    drafts = {path: stack.enter_context(written_whole(path)) for path in job.output_files}
    sinks: list[Sink] = []
    if job.jsonl:
        lines = (
            stack.enter_context(drafts[job.jsonl].open("w")) if job.jsonl in drafts else sys.stdout
        )

        def write_line(frame: Frame, message: pb.DetectionList) -> None:
            named = {"file": frame.file_name} if frame.file_name else {}
            fields = named | Seen.from_message(message).as_json()
            print(json.dumps(fields, separators=(",", ":")), file=lines, flush=True)

        sinks.append(write_line)
    if job.video:
        writer = stack.enter_context(closing(VideoWriter(drafts[job.video], frames_per_s)))
        overlay = Overlay(pipeline.detector)

        def write_picture(frame: Frame, message: pb.DetectionList) -> None:
            writer.write(overlay.draw(frame, Seen.from_message(message)), frame.captured_ns)

        sinks.append(write_picture)
    return sinks
