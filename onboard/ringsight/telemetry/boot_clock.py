"""When the autopilot booted, on this machine's monotonic clock."""

from collections import deque
from typing import NamedTuple

_ARRIVALS_NS = 5 * 10**9
_LONGEST_LINK_NS = 2 * 10**9
_STAMP_NS = 2 * 10**6  # the autopilot's stamps are whole milliseconds
_DRIFT = 200e-6
_MOST_DOUBT_NS = 50_000_000


class _Estimate(NamedTuple):
    made_ns: int
    boot_ns: int
    round_trip_ns: int = 0

    def doubt_ns(self, now_ns: int) -> float:
        return self.round_trip_ns / 2 + (now_ns - self.made_ns) * _DRIFT


class BootClock:
    """From TIMESYNC's surest exchange; if it is never answered, from the promptest message."""

    def __init__(self) -> None:
        self._arrivals: deque[_Estimate] = deque()  # rising in both fields
        self._exchange: _Estimate | None = None
        self._is_tied = False
        self.boot_ns: int | None = None  # None also while the link is too slow to tell
        self.round_trip_ns: int | None = None  # None while it goes by arrivals

    def note_arrival(self, since_boot_ns: int, arrived_ns: int) -> None:
        arrivals, estimate = self._arrivals, _Estimate(arrived_ns, arrived_ns - since_boot_ns)
        while arrivals and arrivals[-1].boot_ns >= estimate.boot_ns:
            arrivals.pop()
        arrivals.append(estimate)
        while arrivals[0].made_ns < arrived_ns - _ARRIVALS_NS:
            arrivals.popleft()
        best, latest_possible_ns = self._exchange, arrivals[0].boot_ns
        if best is None:
            self.boot_ns = latest_possible_ns
            return
        # Unless they agree once, TIMESYNC counts from another moment than the stamps do.
        link_ns = latest_possible_ns - best.boot_ns
        self._is_tied |= -best.round_trip_ns - _STAMP_NS <= link_ns <= _LONGEST_LINK_NS
        if best.doubt_ns(arrived_ns) > _MOST_DOUBT_NS:
            self.boot_ns, self.round_trip_ns = None, best.round_trip_ns
        elif self._is_tied:
            self.boot_ns = min(best.boot_ns, latest_possible_ns)
            self.round_trip_ns = best.round_trip_ns
        else:
            self.boot_ns, self.round_trip_ns = latest_possible_ns, None

    def note_exchange(self, asked_ns: int, since_boot_ns: int, answered_ns: int) -> None:
        boot_ns = (asked_ns + answered_ns) // 2 - since_boot_ns
        new = _Estimate(answered_ns, boot_ns, answered_ns - asked_ns)
        old = self._exchange or new
        new_doubt_ns, old_doubt_ns = new.doubt_ns(answered_ns), old.doubt_ns(answered_ns)
        contradicts = abs(new.boot_ns - old.boot_ns) > new_doubt_ns + old_doubt_ns + _STAMP_NS
        self._exchange = new if new_doubt_ns <= old_doubt_ns or contradicts else old
