"""Scores a network on a data set's validation images, whatever classes it was trained on."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ultralytics.models.yolo.segment import SegmentationValidator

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


def score(network: Any, names: list[str], settings: dict[str, Any], scratch: Path) -> Scores:
    shared = {key: settings[key] for key in _SHARED_SETTINGS if key in settings}
    first_device = str(settings["device"]).split(",")[0]
    validator = SegmentationValidator(save_dir=scratch, args=shared | {"device": first_device})
    validator(model=_with_classes(network, names))
    masks = validator.metrics.seg
    found = zip(masks.ap_class_index, masks.ap50, strict=True)
    return Scores({names[class_id]: 100 * float(ap50) for class_id, ap50 in found})


def unknown_classes(network: Any, names: list[str]) -> list[str]:
    return [name for name in names if name.lower() not in _class_ids(network)]


def _class_ids(network: Any) -> dict[str, int]:
    return {name.lower(): class_id for class_id, name in network.names.items()}


def _with_classes(network: Any, names: list[str]) -> Any:
    """A copy that gives the data set's classes, matched by name: COCO's car is 2, not 0."""
    ids = torch.tensor([_class_ids(network).get(name.lower(), -1) for name in names])
    network = deepcopy(network).float()
    head = network.model[-1]
    for branch in [*head.cv3, *(getattr(head, "one2one_cv3", None) or ())]:
        last = branch[-1]
        last.weight.data, last.out_channels = last.weight.data[ids], len(names)
        last.bias.data = torch.where(ids < 0, _NEVER, last.bias.data[ids])
    head.no, head.nc = head.no - head.nc + len(names), len(names)
    network.names = dict(enumerate(names))
    return network
