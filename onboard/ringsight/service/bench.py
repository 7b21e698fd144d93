"""Times each stage on this computer, one network and camera at a time, as fast as it goes."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ringsight.arrays import Size
from ringsight.capture.frame import Frame, PixelFormat
from ringsight.capture.live import LiveCamera
from ringsight.capture.source import FIRST_FRAME_S
from ringsight.config import CameraConfig, build_setup, build_source
from ringsight.perception.parity import synthetic_picture
from ringsight.service.analysis import Analyser, Analysis
from ringsight.service.meter import Meter
from ringsight.stopwatch import Stopwatch
from ringsight.views.camera_setup import CameraSetup
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Publisher

_log = logging.getLogger(__name__)

_FRAMES = 8
_WARM_UP_RUNS = 3
_USUAL_SIDE_PX = 1280


@dataclass(frozen=True)
class Timing:
    camera: str
    frames: str  # where they came from
    image_px: Size
    network: pb.NetworkHealth


def made_up_frame(size_px: Size) -> Frame:
    """In a decoder's layout."""
    planes = cv2.split(cv2.cvtColor(synthetic_picture(size_px), cv2.COLOR_BGR2YUV))
    thinned = (planes[0], planes[1][::2, ::2], planes[2][::2, ::2])
    return Frame(tuple(one[..., np.newaxis].copy() for one in thinned), PixelFormat.I420)


def bench(
    name: str,
    camera: CameraConfig,
    analyses: Sequence[Analysis],
    seconds: float,
    *,
    has_attitude: bool,
) -> Iterator[Timing]:
    setup = build_setup(camera, has_attitude=has_attitude)
    frames = _filmed(name, camera, setup) if camera.source else []
    origin = "the camera" if frames else "made up"
    if not frames:
        stated_px = camera.size or (setup.lens and setup.lens.size_px)
        frames = [made_up_frame(stated_px or (_USUAL_SIDE_PX, _USUAL_SIDE_PX))]
    for analysis in analyses:
        report = _time_network(analysis, analysis.start(setup, frames[-1]), frames, seconds)
        yield Timing(name, origin, frames[0].size_px, report)


def _filmed(name: str, config: CameraConfig, setup: CameraSetup) -> list[Frame]:
    """What the network's time depends on: a real picture, with its real number of objects."""
    camera = LiveCamera(replace(build_source(name, config, setup), detect_frozen=False))
    camera.start()
    frames: dict[int, Frame] = {}
    deadline_s = time.monotonic() + 2 * FIRST_FRAME_S
    while len(frames) < _FRAMES and not camera.fault and time.monotonic() < deadline_s:
        time.sleep(0.1)
        if (newest := camera.newest) and not newest.frame.damaged:
            frames[newest.number] = newest.frame
    camera.stop()
    camera.join(1)
    if not frames:
        _log.warning("camera %s is not used: %s", name, camera.fault or "it gives no frames")
    return list(frames.values())


def _timed(
    step: Callable[[Frame], Stopwatch], frames: Sequence[Frame], seconds: float
) -> pb.NetworkHealth:
    endless = itertools.cycle(frames)
    for frame in itertools.islice(endless, _WARM_UP_RUNS):
        step(frame)
    meter, deadline_s = Meter(window_s=math.inf), time.monotonic() + seconds
    while meter.count < _WARM_UP_RUNS or time.monotonic() < deadline_s:
        laps_ns = step(next(endless)).laps_ns
        meter.add(laps_ns | {"total": sum(laps_ns.values())})
    report = pb.NetworkHealth()
    meter.fill(report)
    return report


def _time_network(
    analysis: Analysis, analyser: Analyser, frames: Sequence[Frame], seconds: float
) -> pb.NetworkHealth:
    def step(frame: Frame) -> Stopwatch:
        message = analyser.analyse("bench", 0, replace(frame, captured_ns=time.monotonic_ns()))
        analyser.watch.lap("decode")
        publisher.send(analysis.topic_prefix + "bench", message)
        analyser.watch.lap("publish")
        return analyser.watch

    with closing(Publisher("inproc://bench", replay=True)) as publisher:
        report = _timed(step, frames, seconds)
    report.name, report.backend = analysis.name, analyser.engine.name
    report.input_width, report.input_height = analyser.layout.size_px
    return report
