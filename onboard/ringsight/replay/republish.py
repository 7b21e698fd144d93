"""Sends a recording's messages again, at their own pace and marked as replay."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from ringsight.errors import ConfigError
from ringsight.recording.reader import Recording
from ringsight.replay.job import ReplayJob, Summary, sleep_until, write_line
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.lines import frame_json
from ringsight.wire.results import ResultMessage


def republish(
    job: ReplayJob, recording: Recording, on_progress: Callable[[int, int | None], None]
) -> Summary:
    if job.video:
        raise ConfigError("--video needs the frames to be run again; pass a model, not --republish")
    job.check_outputs(recording.paths)
    cameras, summary = job.config.cameras or recording.cameras(), Summary()
    with ExitStack() as stack:
        publisher = job.open_publisher(stack)
        lines, _ = job.open_files(stack)
        if publisher:
            publisher.let_subscribers_join()
        started_ns, first_ns = time.monotonic_ns(), None
        for topic, message in recording.messages():
            header = message.header
            first_ns = header.published_ns if first_ns is None else first_ns
            if isinstance(message, pb.CameraFrame):
                continue
            if isinstance(message, ResultMessage) and message.camera not in cameras:
                continue
            if publisher or job.realtime:
                sleep_until(started_ns + header.published_ns - first_ns)
            if isinstance(message, ResultMessage):
                message.media_ns, header.origin = header.captured_ns - first_ns, pb.ORIGIN_REPLAY
                summary.count([message])
                on_progress(summary.statuses.total(), None)
                if lines:
                    write_line(lines, frame_json([message]))
            if publisher:
                if header.captured_ns:  # as old now as it was then
                    header.captured_ns += time.monotonic_ns() - header.published_ns
                publisher.send(topic, message)
        summary.seconds = (time.monotonic_ns() - started_ns) / 1e9
    return summary
