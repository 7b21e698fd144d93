"""How long each stage of one frame took."""

import time


class Stopwatch:
    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.laps_ns: dict[str, int] = {}
        self._last_ns = time.monotonic_ns()

    def lap(self, stage: str) -> None:
        """The time since the last lap, or the start, goes to `stage`."""
        now_ns = time.monotonic_ns()
        self.laps_ns[stage] = self.laps_ns.get(stage, 0) + now_ns - self._last_ns
        self._last_ns = now_ns
