"""One frame's results, from all networks, as one JSON object."""

from collections.abc import Sequence
from typing import Any

from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.results import ResultMessage, Seen, status_name
from ringsight.wire.segmented import Segmented


def result_of(message: ResultMessage, captured_ns: int | None = None) -> Seen | Segmented:
    if isinstance(message, pb.DetectionList):
        return Seen.from_message(message, captured_ns)
    return Segmented.from_message(message, captured_ns)


def frame_status(results: Sequence[ResultMessage]) -> str:
    """It is ok only if each result is."""
    statuses = (message.header.status for message in results)
    return status_name(next((one for one in statuses if one != pb.STATUS_OK), pb.STATUS_OK))


def frame_json(results: Sequence[ResultMessage]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for message in results:
        fields |= result_of(message).as_json()
    return fields | {"status": frame_status(results)}
