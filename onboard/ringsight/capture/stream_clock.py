"""Dates a network stream's frames by their own stamps, so that a backlog shows as old."""

from ringsight.errors import SourceError

_MOST_DRIFT = 1e-3  # of the sender's clock against ours
_SETTLE_NS = 200_000_000
_JITTER_NS = 20_000_000
_LATE_NS = 100_000_000
_LATE_FOR_NS = 10**9
_STEP_BACK_NS = 10**9  # more than any reordering of frames


class StreamClock:
    """The packet that arrived soonest after its stamp ties the two clocks together."""

    def __init__(self) -> None:
        self._offset_ns: int | None = None
        self.settled = False

    def observe(self, stamp_ns: int, arrived_ns: int) -> None:
        offset_ns = arrived_ns - stamp_ns
        if self._offset_ns is None:
            self._offset_ns = self._marked_offset_ns = offset_ns
            self._marked_ns = self._arrived_ns = self._prompt_ns = arrived_ns
            self._stamp_ns = stamp_ns
        if stamp_ns < self._stamp_ns - _STEP_BACK_NS:
            raise SourceError("the stream began anew")
        allowed_ns = round((arrived_ns - self._arrived_ns) * _MOST_DRIFT)
        self._offset_ns = min(offset_ns, self._offset_ns + allowed_ns)
        self._arrived_ns, self._stamp_ns = arrived_ns, stamp_ns

        # A new connection may begin with a backlog, which comes faster than it was filmed.
        if self._offset_ns < self._marked_offset_ns - _JITTER_NS:
            self._marked_offset_ns, self._marked_ns = self._offset_ns, arrived_ns
        if offset_ns - self._offset_ns < _LATE_NS:
            self._prompt_ns = arrived_ns
            self.settled |= arrived_ns - self._marked_ns >= _SETTLE_NS
        elif arrived_ns - self._prompt_ns > _LATE_FOR_NS:  # only a new connection empties queues
            raise SourceError(
                "frames arrive later than their stamps say: the link or the decoder is too slow; "
                'if the stamps are wrong, set timestamps = "arrival"'
            )

    def captured_ns(self, stamp_ns: int) -> int:
        assert self._offset_ns is not None
        return stamp_ns + self._offset_ns
