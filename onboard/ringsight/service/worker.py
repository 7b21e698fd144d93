"""One thread a network. It serves the cameras in turn, and each its newest frame."""

import threading
import time
from collections.abc import Callable

from ringsight.capture.live import Numbered
from ringsight.service.task import Task
from ringsight.wire.results import ResultMessage

_IDLE_S = 0.05
_GIVE_UP_S, _GIVE_UP_WARMING_S = 20.0, 120.0


class Worker:
    def __init__(self, on_sent: Callable[[Task, Numbered, ResultMessage], None]) -> None:
        self.tasks: list[Task] = []
        self.wake = threading.Event()
        self.progress_s = time.monotonic()  # when it last finished a frame, or found none
        self.is_warming_up = False  # a first run compiles and allocates
        self._on_sent = on_sent

    def run(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            self.wake.wait(_IDLE_S)
            self.wake.clear()
            self.progress_s = time.monotonic()
            if len(self.tasks) == 1 and self.tasks[0].camera.is_worth_waiting():
                continue  # with several cameras, the others would pay for it
            for task in self.tasks:
                if taken := task.take():
                    self.is_warming_up = not task.meter.count
                    if message := task.perceive(taken):
                        self._on_sent(task, taken, message)
                    self.progress_s, self.is_warming_up = time.monotonic(), False

    @property
    def is_lost(self) -> bool:
        return self.busy_s > (_GIVE_UP_WARMING_S if self.is_warming_up else _GIVE_UP_S)

    @property
    def busy_s(self) -> float:
        return time.monotonic() - self.progress_s
