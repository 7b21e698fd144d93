"""Runs the real service for a moment, and judges what it reports."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from ringsight.config import Config
from ringsight.errors import first_line
from ringsight.service.analysis import Analysis
from ringsight.service.bench import made_up_frame
from ringsight.service.findings import Finding, Row, tried
from ringsight.service.service import Service
from ringsight.views.camera_setup import CameraSetup
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import status_name, time_source_name

if TYPE_CHECKING:
    from ringsight.telemetry.link import TelemetryLink

_CLIENT_DEFAULT_AGE_S = 0.15
_LEAST_ATTITUDE_HZ = 25
_HUNG_S = 3.0
_REMEDIES = {
    pb.STATUS_BLIND: "; uncover the lens, and check the exposure",
    pb.STATUS_FROZEN: "; power-cycle it, or for a simulator set detect_frozen = false",
    pb.STATUS_DAMAGED: "; lower the bit rate, or use TCP",
    pb.STATUS_INFERENCE_FAILED: '; try precision = "fp32"',
}


def run_trial(
    config: Config,
    analyses: Sequence[Analysis],
    link: "TelemetryLink | None",
    seconds: float,
    max_age_s: float,
) -> Iterator[Row]:
    """The real service, where no subscriber can take it for a flight."""
    with closing(Publisher("inproc://preflight", replay=True)) as publisher:
        service = Service(config, analyses, publisher, link)
        service.start()
        try:
            _wait_for_start(service)
            time.sleep(seconds)
            _wait_for_start(service)  # of a camera that came late
            health, hung = service.health(), _hung(service, max_age_s)
        finally:
            service.stop()
    if service.crash or hung:
        yield Row("inference", "FAIL", first_line(service.crash) if service.crash else hung)
        return
    if link:
        yield Row("telemetry", *_telemetry(health.telemetry))
    for camera in health.cameras:
        yield Row(f"{camera.name}: frames", *_frames(camera))
        for network in camera.networks:
            if network.latencies:
                yield Row(f"{camera.name}: {network.name}", *_latency(network, max_age_s))
    if not any(camera.frames for camera in health.cameras):
        yield from engines_without_a_camera(analyses)


def _telemetry(health: pb.TelemetryHealth) -> Finding:
    if not health.ok:
        return "FAIL", f"{health.detail}; check the source, baud and system_id"
    detail = f"{health.attitude_rate_hz:.0f} attitudes a second"
    if not health.HasField("round_trip_ms"):
        return (
            "warn",
            f"{detail}, but no answer to TIMESYNC; connect the autopilot's receiving wire",
        )
    if health.attitude_rate_hz < _LEAST_ATTITUDE_HZ:
        return "warn", f"{detail}, which misses quick turns; raise the link's rate"
    if not health.has_height:
        return "warn", f"{detail}, but no height, so no ground positions"
    return "pass", f"{detail}; TIMESYNC takes {health.round_trip_ms:.1f} ms"


def _wait_for_start(service: Service) -> None:
    while service.is_starting and not (service.crash or any(w.is_lost for w in service.workers)):
        time.sleep(0.05)


def _hung(service: Service, max_age_s: float) -> str:
    """Latencies tell only of inferences that have ended, so those that are running must too."""
    asked_s = time.monotonic()
    while waiting := [one for one in service.workers if one.progress_s < asked_s]:
        if service.crash or time.monotonic() > asked_s + max_age_s + _HUNG_S:
            return f"the {waiting[0].tasks[0].analysis.name} hangs; try another backend"
        time.sleep(0.02)
    return ""


def _frames(camera: pb.CameraHealth) -> Finding:
    if camera.status != pb.STATUS_OK:
        remedy = _REMEDIES.get(camera.status, "")
        return "FAIL", f"{status_name(camera.status)}: {camera.detail}{remedy}"
    detail = (
        f"{camera.image_width}x{camera.image_height} at {camera.rate_hz:.1f} a second; "
        f"times from the {time_source_name(camera.time_source)}"
    )
    if camera.reconnects:
        return "warn", f"{detail}; but it needed {camera.reconnects} more tries: check the link"
    return "pass", detail


def _latency(network: pb.NetworkHealth, max_age_s: float) -> Finding:
    age = next(one for one in network.latencies if one.stage == "total")
    detail = (
        f"{network.backend} at {network.input_width}x{network.input_height}: {network.rate_hz:.1f} "
        f"a second, {age.p50_ms:.0f} ms old, at worst {age.p99_ms:.0f}"
    )
    remedy = "use a smaller input_size or model"
    if age.p99_ms > 1000 * max_age_s:
        return "FAIL", f"{detail}, which is over --max-age; {remedy}"
    if age.p99_ms > 1000 * _CLIENT_DEFAULT_AGE_S:
        return "warn", f"{detail}, which is stale for a Client by default; {remedy}"
    return "pass", detail


def engines_without_a_camera(analyses: Sequence[Analysis]) -> Iterator[Row]:
    def run(analysis: Analysis) -> Finding:
        frame = made_up_frame((1280, 960))
        analyser = analysis.start(CameraSetup(), frame)
        analyser.analyse("", 0, frame)
        return "pass", f"runs on {analyser.engine.name}; its latency needs a camera"

    for analysis in analyses:
        yield tried(analysis.name, partial(run, analysis))
