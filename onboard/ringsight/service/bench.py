"""Times each stage on this computer, one network and camera at a time, as fast as it goes."""

import itertools
import logging
import math
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from ringsight.arrays import Size
from ringsight.capture.frame import Frame, PixelFormat
from ringsight.capture.live import LiveCamera
from ringsight.capture.source import FIRST_FRAME_TIMEOUT_S, CameraSource
from ringsight.config import Config, build_setup, build_source
from ringsight.outputs.zmq import ZmqSink
from ringsight.pipeline.pipeline import Pipeline, load_factories
from ringsight.runtime.parity import synthetic_picture
from ringsight.service.health import resident_bytes, temperatures_c
from ringsight.service.worker import Meter
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Publisher

_log = logging.getLogger(__name__)

_FRAMES = 8
_WARM_UP_RUNS = 3
_USUAL_SIZE_PX = (1280, 1280)


def bench(config: Config, seconds: float) -> dict[str, Any]:
    """Times each network on each camera for so long, and returns the report as JSON."""
    config.require_cameras()
    factories, timings = load_factories(config), []
    for name, camera in config.cameras.items():
        setup = build_setup(camera, has_attitude=bool(config.telemetry.source))
        frames = _capture(name, build_source(name, camera, setup)) if camera.source else []
        origin = "the camera" if frames else "made up"
        if not frames:
            stated_px = camera.size or (setup.lens and setup.lens.size_px)
            frames = [synthetic_frame(stated_px or _USUAL_SIZE_PX)]
        for factory in factories:
            timing = _time(factory.create(setup, frames[-1], name), frames, seconds)
            timings.append(timing | {"frames": origin, "image_px": frames[0].size_px})
    return {
        "machine": f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores",
        "memory_mb": round(resident_bytes() / 1e6),
        "temperatures_c": temperatures_c(),
        "timings": timings,
    }


def synthetic_frame(size_px: Size) -> Frame:
    """Returns a synthetic picture in a video decoder's pixel format."""
    planes = cv2.split(cv2.cvtColor(synthetic_picture(size_px), cv2.COLOR_BGR2YUV))
    subsampled = (planes[0], planes[1][::2, ::2], planes[2][::2, ::2])
    return Frame(tuple(one[..., np.newaxis].copy() for one in subsampled), PixelFormat.I420)


def _capture(name: str, source: CameraSource) -> list[Frame]:
    """Takes a few real frames, as the time depends on how many objects there are."""
    camera = LiveCamera(replace(source, detect_frozen=False))
    camera.start()
    frames: dict[int, Frame] = {}
    deadline_s = time.monotonic() + 2 * FIRST_FRAME_TIMEOUT_S
    while len(frames) < _FRAMES and not camera.fault and time.monotonic() < deadline_s:
        time.sleep(0.1)
        if (newest := camera.newest) and not newest.frame.damaged:
            frames[newest.number] = newest.frame
    camera.stop()
    camera.join(1)
    if not frames:
        _log.warning("camera %s is not used: %s", name, camera.fault or "it gives no frames")
    return list(frames.values())


def _time(pipeline: Pipeline, frames: Sequence[Frame], seconds: float) -> dict[str, Any]:
    with closing(Publisher("inproc://bench", replay=True)) as publisher:
        runs = _runs(pipeline, ZmqSink(publisher), frames)
        for _ in range(_WARM_UP_RUNS):
            next(runs)
        meter, deadline_s = Meter(window_s=math.inf), time.monotonic() + seconds
        while meter.count < _WARM_UP_RUNS or time.monotonic() < deadline_s:
            meter.add(next(runs))
        meter.fill(report := pb.NetworkHealth())
    return {
        "camera": pipeline.camera,
        "network": pipeline.network.role,
        "backend": pipeline.engine.name,
        "input_px": pipeline.network.size_px,
        "runs": report.results,
        "rate_hz": round(report.rate_hz, 2),
        "stages_ms": {
            one.stage: {p: round(getattr(one, f"{p}_ms"), 3) for p in ("p50", "p95", "p99")}
            for one in report.latencies
        },
    }


def _runs(pipeline: Pipeline, sink: ZmqSink, frames: Sequence[Frame]) -> Iterator[dict[str, int]]:
    """Processes the frames without end, and yields the nanoseconds of each run's stages."""
    for frame in itertools.cycle(frames):
        result = pipeline.process(replace(frame, captured_ns=time.monotonic_ns()))
        pipeline.watch.lap("decode")
        sink.send(result)
        pipeline.watch.lap("publish")
        yield pipeline.watch.laps_ns | {"total": sum(pipeline.watch.laps_ns.values())}
