"""The interface of an output. The service and replay each hold a list of sinks."""

from typing import Protocol

from ringsight.pipeline.result import Result


class Sink(Protocol):
    def send(self, result: Result) -> None:
        """Takes each result, from any network's thread. A sink used in flight must not block."""

    def close(self) -> None:
        """Finishes what it has taken."""
