"""When the autopilot booted, on this machine's monotonic clock."""

from collections import deque
from typing import NamedTuple

_ARRIVALS_NS = 5 * 10**9
_EXCHANGES_NS = 30 * 10**9
_LONGEST_LINK_NS = 2 * 10**9
_STAMP_NS = 2 * 10**6  # the autopilot's stamps are whole milliseconds


class _Estimate(NamedTuple):
    made_ns: int
    boot_ns: int
    round_trip_ns: int = 0


class BootClock:
    """From TIMESYNC's quickest exchange; until it is answered, from the promptest message."""

    def __init__(self) -> None:
        self._arrivals: deque[_Estimate] = deque()  # rising in both fields
        self._exchanges: deque[_Estimate] = deque(maxlen=100)
        self._best_exchange: _Estimate | None = None
        self.boot_ns: int | None = None
        self.round_trip_ns: int | None = None  # None while it goes by arrivals

    def note_arrival(self, since_boot_ns: int, arrived_ns: int) -> None:
        arrivals, estimate = self._arrivals, _Estimate(arrived_ns, arrived_ns - since_boot_ns)
        while arrivals and arrivals[-1].boot_ns >= estimate.boot_ns:
            arrivals.pop()
        arrivals.append(estimate)
        while arrivals[0].made_ns < arrived_ns - _ARRIVALS_NS:
            arrivals.popleft()
        best, latest_possible_ns = self._best_exchange, arrivals[0].boot_ns
        if best and best.made_ns > arrived_ns - 2 * _EXCHANGES_NS:
            link_ns = latest_possible_ns - best.boot_ns
            # Otherwise TIMESYNC counts from another moment than the stamps do.
            if -best.round_trip_ns - _STAMP_NS <= link_ns <= _LONGEST_LINK_NS:
                self.boot_ns = min(best.boot_ns, latest_possible_ns)
                self.round_trip_ns = best.round_trip_ns
                return
        self.boot_ns, self.round_trip_ns = latest_possible_ns, None

    def note_exchange(self, asked_ns: int, since_boot_ns: int, answered_ns: int) -> None:
        boot_ns = (asked_ns + answered_ns) // 2 - since_boot_ns
        self._exchanges.append(_Estimate(answered_ns, boot_ns, answered_ns - asked_ns))
        recent = (one for one in self._exchanges if one.made_ns > answered_ns - _EXCHANGES_NS)
        self._best_exchange = min(recent, key=lambda one: one.round_trip_ns)
