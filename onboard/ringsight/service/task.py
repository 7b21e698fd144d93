"""One network's work on one camera: getting ready, taking frames, and saying why it has none."""

import threading
import time

import numpy as np

from ringsight.capture.frame import Frame
from ringsight.capture.live import LiveCamera, Numbered
from ringsight.errors import ConfigError, LensError, RingsightError
from ringsight.service.analysis import Analyser, Analysis
from ringsight.service.meter import Meter
from ringsight.views.camera_setup import CameraSetup
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import ResultMessage

_EXPOSURE_S = 1.0  # first frames are often dark, and would not show the lit field
_DIM_LEVEL = 64
_RETRY_S = 30.0

Fault = tuple["pb.Status", str]


class Task:
    def __init__(
        self,
        name: str,
        camera: LiveCamera,
        setup: CameraSetup,
        analysis: Analysis,
        publisher: Publisher,
    ) -> None:
        self.camera_name, self.camera, self.analysis = name, camera, analysis
        self._setup, self._publisher = setup, publisher
        self._topic = analysis.topic_prefix + name
        self.analyser: Analyser | None = None
        self.error: RingsightError | None = None  # why the frames cannot be used
        self.status = pb.STATUS_STARTING  # of the newest message
        self.meter = Meter()
        self.dropped = 0
        self._number = -1  # of the last frame taken
        self._due_s = 0.0
        self._sending = threading.Lock()  # a verdict must not be overtaken by an older result

    def prepare(self, stopped: threading.Event) -> None:
        """On a thread of its own, as an engine can take minutes to build."""
        refused_px, retry_s, lit_by_s = None, 0.0, None
        while self.analyser is None and not stopped.wait(0.02):
            newest, now_s = self.camera.newest, time.monotonic()
            if newest is None or newest.frame.damaged:
                continue
            frame, lit_by_s = newest.frame, lit_by_s or now_s + _EXPOSURE_S
            if now_s < lit_by_s and _is_dim(frame):
                continue
            if frame.size_px != refused_px or now_s > retry_s:
                try:
                    self.analyser, self.error = self.analysis.start(self._setup, frame), None
                except RingsightError as error:
                    self.error = error.with_traceback(None)
                    refused_px, retry_s = frame.size_px, time.monotonic() + _RETRY_S

    def take(self) -> Numbered | None:
        """The newest frame, if it is new, recent and due."""
        newest, now_s = self.camera.newest, time.monotonic()
        if self.analyser is None or newest is None or newest.number <= self._number:
            return None
        if now_s < self._due_s or not self.camera.is_recent(newest.frame.captured_ns):
            return None
        if rate_hz := self.analysis.max_rate_hz:
            self._due_s = max(self._due_s + 1 / rate_hz, now_s + 0.5 / rate_hz)
        if self._number >= 0:
            self.dropped += newest.number - self._number - 1
        self._number = newest.number
        return newest

    def perceive(self, taken: Numbered) -> ResultMessage | None:
        assert self.analyser is not None
        watch, captured_ns = self.analyser.watch, taken.frame.captured_ns
        waited_ns = time.monotonic_ns() - captured_ns
        try:
            message = self.analyser.analyse(self.camera_name, *taken)
        except (LensError, ConfigError) as error:  # the camera came back in another mode
            self.error = error.with_traceback(None)
            return None
        self.error = None
        watch.lap("decode")
        with self._sending:
            if self.camera.is_delivering:
                self._publisher.send(self._topic, message)
                self.status = message.header.status
            watch.lap("publish")
            total_ns = time.monotonic_ns() - captured_ns
            laps_ns = watch.laps_ns | {"wait": waited_ns, "total": total_ns}
            self.meter.add(laps_ns if self.meter.count else {})  # the first is the warm-up
        return message

    @property
    def is_starting(self) -> bool:
        fault = self.fault()
        return fault is not None and fault[0] == pb.STATUS_STARTING

    def fault(self) -> Fault | None:
        """Why no results are coming, if none are."""
        camera = self.camera
        if camera.misconfigured:
            return pb.STATUS_MISCONFIGURED, camera.fault
        if camera.is_starting:
            return pb.STATUS_STARTING, f"opening {camera.source}"
        if not camera.is_delivering:
            return pb.STATUS_STALLED, camera.fault or f"{camera.source} gives no frames"
        if self.error:
            return pb.STATUS_MISCONFIGURED, str(self.error)
        if not self.meter.count:
            return pb.STATUS_STARTING, f"preparing the {self.analysis.name}"
        return None

    def announce(self, otherwise: Fault | None = None) -> None:
        """Sends a status in place of a result, if there is a fault."""
        with self._sending:
            if fault := self.fault() or otherwise:
                message = self.analysis.new_message()
                message.camera, message.frame = self.camera_name, max(0, self._number)
                message.header.status = self.status = fault[0]
                message.header.captured_ns = time.monotonic_ns()
                self._publisher.send(self._topic, message)


def _is_dim(frame: Frame) -> bool:
    width, height = frame.size_px
    rows, columns = np.mgrid[0:height:16, 0:width:16]
    return bool(np.percentile(frame.brightness_at(rows, columns), 95) < _DIM_LEVEL)
