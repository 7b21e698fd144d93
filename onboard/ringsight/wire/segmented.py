"""A label map as a subscriber gets it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.label_map import LabelMap
from ringsight.wire.results import Stamp


@dataclass(frozen=True, eq=False)
class Segmented(Stamp, LabelMap):
    """The class in each direction of one frame."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def from_message(cls, message: pb.LabelMap, captured_ns: int | None = None) -> Segmented:
        return cls(**Stamp.fields_of(message, captured_ns), **vars(LabelMap.from_message(message)))

    def as_json(self) -> dict[str, Any]:
        shares = {label: round(share, 6) for label, share in self.class_shares.items()}
        return super().as_json() | {"class_shares": shares}
