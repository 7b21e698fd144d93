"""The service's pulse: statuses, health and info at fixed rates, and the watchdog."""

import itertools
import logging
import time
from collections.abc import Callable

from ringsight.errors import ConfigError, ServiceError
from ringsight.service.health import ChangeLog
from ringsight.service.notify import notify
from ringsight.service.service import Service
from ringsight.service.task import Fault
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import HEALTH_TOPIC, INFO_TOPIC
from ringsight.wire.results import status_name

_log = logging.getLogger(__name__)

_TICK_S = 0.05
_STATUS_TICKS, _HEALTH_TICKS, _INFO_TICKS = 2, 5, 20
_HUNG_S = 5.0
_LONGEST_START_S = 3600.0
_HUNG: Fault = (pb.STATUS_INFERENCE_FAILED, "the network hangs")


class Supervisor:
    def __init__(self, service: Service, on_running: Callable[[], None]) -> None:
        self._service, self._on_running = service, on_running
        self._changes = ChangeLog()
        self._started_s = self._fed_s = time.monotonic()
        self._is_ready = False

    def run(self) -> None:
        """Returns only by raising."""
        service, due_s = self._service, time.monotonic()
        for tick in itertools.count():
            self._raise_if_unrecoverable()
            if tick % _STATUS_TICKS == 0:
                self._announce()
            if tick % _HEALTH_TICKS == 0:
                self._report(service.health())
            if tick % _INFO_TICKS == 0:
                service.publisher.send(INFO_TOPIC, service.info())
            due_s = max(due_s + _TICK_S, time.monotonic())
            time.sleep(max(0, due_s - time.monotonic()))

    def _raise_if_unrecoverable(self) -> None:
        service = self._service
        if service.crash:
            raise service.crash
        faults = [task.fault() for task in service.tasks]
        refusals = [fault[1] for fault in faults if fault and fault[0] == pb.STATUS_MISCONFIGURED]
        if len(refusals) == len(faults) and not self._is_ready:
            raise ConfigError(refusals[0])
        lost = [name for name, one in service.cameras.items() if not one.replace_if_stuck()]
        if lost and all(faults):  # a restart would interrupt the cameras that work
            raise ServiceError(f"camera {lost[0]} hangs again and again; restart the service")
        for worker in service.workers:
            if worker.is_lost:  # not every service manager has a watchdog
                name = worker.tasks[0].analysis.name
                raise ServiceError(f"the {name} has hung for {worker.busy_s:.0f} s; restart it")

    def _announce(self) -> None:
        for worker in self._service.workers:
            for task in worker.tasks:
                task.announce(_HUNG if worker.busy_s > _HUNG_S else None)

    def _report(self, health: pb.Health) -> None:
        service, now_s = self._service, time.monotonic()
        service.publisher.send(HEALTH_TOPIC, health)
        states = (f"{one.name} {status_name(one.status)}" for one in health.cameras)
        lines = [f"STATUS={', '.join(states)}"]
        if not self._is_ready and not service.is_starting:
            self._raise_if_unrecoverable()
            self._is_ready = True
            lines.append("READY=1")
            _log.info("ready, publishing on %s", service.publisher.endpoint)
        if not self._is_ready and now_s - self._started_s < _LONGEST_START_S:
            lines.append("EXTEND_TIMEOUT_USEC=60000000")
        if all(one.progress_s > self._fed_s or one.is_warming_up for one in service.workers):
            self._fed_s = now_s
            lines.append("WATCHDOG=1")
        notify(*lines)
        if self._is_ready or now_s - self._started_s > _HUNG_S:
            self._on_running()
        for camera in health.cameras:
            self._changes.note(camera)
