"""The rate and the latencies of recent results."""

import time
from collections import deque
from collections.abc import Mapping

import numpy as np

from ringsight.wire import ringsight_pb2 as pb

_STAGES = ("wait", "unfold", "network", "decode", "publish", "total")
_MOST_RESULTS = 2000


class Meter:
    """One thread adds; any may read."""

    def __init__(self, window_s: float = 5.0) -> None:
        self._window_s = window_s
        self._results: deque[tuple[float, Mapping[str, int]]] = deque(maxlen=_MOST_RESULTS)
        self.count = 0

    def add(self, laps_ns: Mapping[str, int]) -> None:
        now_s = time.monotonic()
        self._results.append((now_s, laps_ns))
        self.count += 1
        while self._results[0][0] < now_s - self._window_s:
            self._results.popleft()

    def fill(self, health: pb.NetworkHealth) -> None:
        now_s = time.monotonic()
        recent = [one for one in self._results.copy() if one[0] > now_s - self._window_s]
        health.results = self.count
        if len(recent) > 1:
            # The wait for the next result counts once it is overdue, so that a halt shows.
            span_s = recent[-1][0] - recent[0][0]
            span_s = max(span_s, now_s - recent[0][0] - span_s / (len(recent) - 1))
            health.rate_hz = (len(recent) - 1) / span_s
        for stage in _STAGES:
            if times_ns := [laps[stage] for _, laps in recent if stage in laps]:
                ordered_ms = np.sort(times_ns) / 1e6
                p50, p95, p99 = (ordered_ms[(len(times_ns) * p - 1) // 100] for p in (50, 95, 99))
                health.latencies.add(stage=stage, p50_ms=p50, p95_ms=p95, p99_ms=p99)
