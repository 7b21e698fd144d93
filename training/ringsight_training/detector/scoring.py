"""Scores a network on a data set's validation images, whatever classes it was trained on."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ultralytics.models.yolo.segment import SegmentationValidator

from ringsight_training.dataset.names import counted_as
from ringsight_training.detector.data import YoloSet

_SHARED_SETTINGS = ("data", "imgsz", "batch", "plots", "mask_ratio", "overlap_mask", "max_det")
_NEVER = -1e4  # the logit of a class that the network does not know


@dataclass(frozen=True)
class Scores:
    """Mask mAP50 in per cent."""

    by_class: dict[str, float]  # those that the validation images have

    @property
    def mean(self) -> float:
        return sum(self.by_class.values()) / len(self.by_class)

    def worse_than(self, other: "Scores") -> list[str]:
        """The classes that lost: a mean would hide them behind a class that is new."""
        return [
            name for name, one in self.by_class.items() if round(one - other.by_class[name], 1) < 0
        ]

    def __str__(self) -> str:
        each = ", ".join(f"{name} {score:.1f}" for name, score in self.by_class.items())
        return f"mask mAP50 {self.mean:.1f} ({each})"


def score(network: Any, data: YoloSet, settings: dict[str, Any], scratch: Path) -> Scores:
    shared = {key: settings[key] for key in _SHARED_SETTINGS if key in settings}
    first_device = str(settings["device"]).split(",")[0]
    validator = SegmentationValidator(save_dir=scratch, args=shared | {"device": first_device})
    validator(model=_with_classes(network, data))
    masks = validator.metrics.seg
    found = zip(masks.ap_class_index, masks.ap50, strict=True)
    return Scores({data.names[class_id]: 100 * float(ap50) for class_id, ap50 in found})


def unknown_classes(network: Any, data: YoloSet) -> list[str]:
    return [name for name, ids in _members(network, data).items() if not ids]


def _members(network: Any, data: YoloSet) -> dict[str, list[int]]:
    """The network's classes that count as each of the data set's: COCO's car is 2, not 0."""
    counted = counted_as(network.names.values(), data.names, data.merged)
    return {name: [n for n, one in enumerate(counted) if one == name] for name in data.names}


class _BestOfMembers(torch.nn.Module):
    def __init__(self, members: list[list[int]]) -> None:
        super().__init__()
        self._members = members

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        never = torch.full_like(logits[:, 0], _NEVER)
        return torch.stack([logits[:, ids].amax(1) if ids else never for ids in self._members], 1)


def _with_classes(network: Any, data: YoloSet) -> Any:
    """A copy that gives the data set's classes."""
    members = list(_members(network, data).values())
    network = deepcopy(network).float()
    head = network.model[-1]
    for branch in [*head.cv3, *(getattr(head, "one2one_cv3", None) or ())]:
        branch.append(_BestOfMembers(members))
    head.no, head.nc = head.no - head.nc + len(members), len(members)
    network.names = dict(enumerate(data.names))
    return network
