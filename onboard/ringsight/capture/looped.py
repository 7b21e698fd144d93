"""A video file that stands in for a camera: at its own pace, for ever."""

import time
from dataclasses import replace
from pathlib import Path

from ringsight.capture.source import Feed, Source
from ringsight.capture.video import VideoFile
from ringsight.errors import SourceError
from ringsight.files import require_file

_LONGEST_SLEEP_NS = 10**8
_FRAMES_TO_CATCH_UP = 25


def looped_feed(source: Source) -> Feed:
    path = Path(source.text)
    require_file(path, "video", SourceError)
    video = VideoFile(path)
    period_ns = round(1e9 / video.frames_per_s)
    started_ns = due_ns = time.monotonic_ns()
    late_frames = 0
    while True:
        for frame in video.frames(warn=False):
            late_ns = time.monotonic_ns() - started_ns - frame.captured_ns
            late_frames = late_frames + 1 if late_ns > 0 else 0
            # A decoder that cannot catch up slows the film down, and does not age it.
            if late_frames > _FRAMES_TO_CATCH_UP or late_ns > source.stall_s / 2 * 1e9:
                started_ns += late_ns
            due_ns = started_ns + frame.captured_ns
            while (wait_ns := due_ns - time.monotonic_ns()) > _LONGEST_SLEEP_NS:
                time.sleep(_LONGEST_SLEEP_NS / 1e9)
                yield None
            time.sleep(max(0, wait_ns) / 1e9)
            yield replace(frame, captured_ns=due_ns)
        started_ns = due_ns + period_ns
