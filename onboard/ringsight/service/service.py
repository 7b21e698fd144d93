"""Puts the live service together, and runs its threads."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ringsight.capture.live import LiveCamera, Numbered
from ringsight.config import Config, build_setup, build_source, lens_hash
from ringsight.drawing.previews import Previews
from ringsight.recording.recorder import Recorder
from ringsight.service import board
from ringsight.service.analysis import Analysis, info_message
from ringsight.service.health import camera_health, overall_status
from ringsight.service.task import Task
from ringsight.service.telemetry import telemetry_health
from ringsight.service.worker import Worker
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import ResultMessage

if TYPE_CHECKING:
    from ringsight.telemetry.link import TelemetryLink

_RELEASE_S = 0.3  # for cameras to close their devices


class Service:
    def __init__(
        self,
        config: Config,
        analyses: Sequence[Analysis],
        publisher: Publisher,
        link: "TelemetryLink | None",
    ) -> None:
        self._link = link
        self.publisher, self._analyses, self._record = publisher, analyses, config.record
        self.stopped = threading.Event()
        self.crash: BaseException | None = None
        self.recorder: Recorder | None = None
        self.workers = [Worker(self._pass_on) for _ in analyses]
        self.cameras: dict[str, LiveCamera] = {}
        for name, settings in config.cameras.items():
            setup = build_setup(settings, has_attitude=link is not None)
            camera = self.cameras[name] = LiveCamera(
                build_source(name, settings, setup), self._wake
            )
            for worker, analysis in zip(self.workers, analyses, strict=True):
                # A setup learns from frames, so each thread has its own.
                worker.tasks.append(Task(name, camera, replace(setup), analysis, publisher))
        self._lens_hashes = {name: lens_hash(one) for name, one in config.cameras.items()}
        self.tasks = [task for worker in self.workers for task in worker.tasks]
        self._previews = Previews(publisher)
        self._started_s = time.monotonic()

    def start(self) -> None:
        if self._record:
            self.recorder = Recorder(self._record, self.publisher.stamp)
            self.publisher.tap = self.recorder.add
        if self._link:
            self._link.start()
        for camera in self.cameras.values():
            camera.start()
        for task in self.tasks:
            self._spawn("prepare", partial(task.prepare, self.stopped))
        for worker in self.workers:
            self._spawn("worker", partial(worker.run, self.stopped))

    def _spawn(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # a GPU that has failed needs a new process
                self.crash = error

        threading.Thread(target=guarded, name=name, daemon=True).start()

    def _wake(self) -> None:
        for worker in self.workers:
            worker.wake.set()

    def _pass_on(self, task: Task, taken: Numbered, message: ResultMessage) -> None:
        assert task.analyser is not None
        self._previews.offer(task.analysis.name, taken.frame, message, task.analyser.layout)
        if self.recorder:
            self.recorder.add_frame(task.camera_name, *taken, message.pose)

    @property
    def is_starting(self) -> bool:
        return any(task.is_starting for task in self.tasks)

    def health(self) -> pb.Health:
        cameras = [
            camera_health([task for task in self.tasks if task.camera_name == name])
            for name in self.cameras
        ]
        return pb.Health(
            header=pb.Header(status=overall_status(cameras), captured_ns=time.monotonic_ns()),
            cameras=cameras,
            uptime_s=time.monotonic() - self._started_s,
            memory_bytes=board.resident_bytes(),
            temperatures_c=board.temperatures_c(),
            recording=self.recorder.health() if self.recorder else None,
            telemetry=telemetry_health(self._link) if self._link else None,
        )

    def info(self) -> pb.Info:
        ready = [(task.camera_name, task.analyser) for task in self.tasks if task.analyser]
        return info_message(self._analyses, self._lens_hashes, ready)

    def stop(self) -> None:
        """Within a second. Threads that are in native code are left to end with the process."""
        self.stopped.set()
        if self._link:
            self._link.stop()
        for camera in self.cameras.values():
            camera.stop()
        for task in self.tasks:
            task.announce()
        deadline_s = time.monotonic() + _RELEASE_S
        self._previews.close(wait_s=0.2)
        if self.recorder:
            self.recorder.close()
        for camera in self.cameras.values():
            camera.join(max(0, deadline_s - time.monotonic()))
