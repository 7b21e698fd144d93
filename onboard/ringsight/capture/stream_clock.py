"""Dates a network stream's frames by their own stamps, so that a backlog shows as old."""

from ringsight.errors import SourceError

_MOST_DRIFT = 1e-3  # of the sender's clock against ours
_SETTLE_NS = 200_000_000
_JITTER_NS = 20_000_000
_LATE_NS = 100_000_000
_LATE_FOR_NS = 10**9
_STEP_BACK_NS = 10**9  # more than any reordering of frames
_LONGEST_QUEUE_NS = 10 * 10**9


class StreamClock:
    """The packet that arrived soonest after its stamp ties the two clocks together."""

    def __init__(self) -> None:
        self._offset_ns: int | None = None
        self._arrived_ns = self._stamp_ns = self._reorder_ns = 0
        self._marked_offset_ns = self._marked_ns = self._least_late_ns = self._prompt_ns = 0
        self._is_new = True
        self.settled = False

    def reconnect(self, *, same_timeline: bool) -> None:
        """Listening anew empties no radio's queue, so a one-way stream keeps its tie."""
        if not (same_timeline and self.settled):
            self._offset_ns = None
        self._is_new = True

    def observe(self, stamp_ns: int, arrived_ns: int) -> None:
        offset_ns = arrived_ns - stamp_ns
        if self._is_new:
            self._begin(stamp_ns, arrived_ns)
        assert self._offset_ns is not None
        if stamp_ns < self._stamp_ns - _STEP_BACK_NS:
            raise SourceError("the stream began anew")
        allowed_ns = round((arrived_ns - self._arrived_ns) * _MOST_DRIFT)
        self._offset_ns = min(offset_ns, self._offset_ns + allowed_ns)
        self._reorder_ns = max(self._reorder_ns, self._stamp_ns - stamp_ns)
        self._arrived_ns, self._stamp_ns = arrived_ns, max(stamp_ns, self._stamp_ns)

        # A new connection may begin with a backlog, which comes faster than it was filmed.
        if self._offset_ns < self._marked_offset_ns - _JITTER_NS:
            self._marked_offset_ns, self._marked_ns = self._offset_ns, arrived_ns
        late_ns = offset_ns - self._offset_ns
        self._least_late_ns = min(self._least_late_ns, late_ns)
        if late_ns < self._least_late_ns + _LATE_NS + self._reorder_ns:
            self._prompt_ns = arrived_ns
            self.settled |= arrived_ns - self._marked_ns >= _SETTLE_NS
        elif arrived_ns - self._prompt_ns > _LATE_FOR_NS:  # a new connection may empty the queue
            raise SourceError(
                "frames fall behind their stamps: the link or the decoder is too slow"
            )

    def _begin(self, stamp_ns: int, arrived_ns: int) -> None:
        offset_ns = arrived_ns - stamp_ns
        if (
            self._offset_ns is None
            or stamp_ns < self._stamp_ns - self._reorder_ns
            or abs(offset_ns - self._offset_ns) > _LONGEST_QUEUE_NS
        ):
            self._offset_ns, self._arrived_ns, self._stamp_ns = offset_ns, arrived_ns, stamp_ns
            self._reorder_ns, self.settled = 0, False
        self._marked_offset_ns, self._least_late_ns = self._offset_ns, _LONGEST_QUEUE_NS
        self._marked_ns = self._prompt_ns = arrived_ns
        self._is_new = False

    def captured_ns(self, stamp_ns: int) -> int:
        assert self._offset_ns is not None
        return stamp_ns + self._offset_ns
