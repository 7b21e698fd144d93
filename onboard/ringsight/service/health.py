"""The health message, and the log of what changes in it."""

import logging
import time
from collections.abc import Sequence

from ringsight.service.task import Task
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.results import status_name

_log = logging.getLogger(__name__)
_QUIET_S = 5.0  # between two lines about one camera
_DETAILS = {
    pb.STATUS_BLIND: "the picture is blank: covered, fogged or saturated",
    pb.STATUS_FROZEN: "the camera repeats one image",
    pb.STATUS_DAMAGED: "the stream is losing data",
    pb.STATUS_INFERENCE_FAILED: "the network gives NaN, or hangs",
}


def camera_health(tasks: Sequence[Task]) -> pb.CameraHealth:
    """Of the tasks of one camera."""
    camera = tasks[0].camera
    health = pb.CameraHealth(
        name=tasks[0].camera_name,
        status=pb.STATUS_OK,
        rate_hz=camera.rate_hz,
        frames=camera.frame_count,
        reconnects=camera.reconnects,
    )
    if newest := camera.newest:
        health.image_width, health.image_height = newest.frame.size_px
        health.time_source = pb.TimeSource.Value(f"TIME_SOURCE_{newest.frame.time_source.name}")  # type: ignore[assignment]
    for task in tasks:
        status, detail = task.fault() or (task.status, _DETAILS.get(task.status, ""))
        network = health.networks.add(name=task.analysis.name, status=status, dropped=task.dropped)
        task.meter.fill(network)
        if analyser := task.analyser:
            network.backend = analyser.engine.name
            network.input_width, network.input_height = analyser.layout.size_px
        if health.status == pb.STATUS_OK:
            health.status, health.detail = status, detail
    return health


def overall_status(cameras: Sequence[pb.CameraHealth]) -> pb.Status:
    return next((one.status for one in cameras if one.status != pb.STATUS_OK), pb.STATUS_OK)


class ChangeLog:
    """However a camera flickers, the log grows slowly."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, float]] = {}

    def note(self, camera: pb.CameraHealth) -> None:
        line = ": ".join(filter(None, [status_name(camera.status), camera.detail]))
        last_line, said_s = self._said.get(camera.name, ("", -_QUIET_S))
        if camera.status == pb.STATUS_STARTING or line == last_line:
            return
        if time.monotonic() - said_s >= _QUIET_S:
            level = logging.INFO if camera.status == pb.STATUS_OK else logging.WARNING
            _log.log(level, "camera %s is %s", camera.name, line)
            self._said[camera.name] = line, time.monotonic()
