"""The checkpoint file: tensors and plain values only, so that loading it runs no code."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ringsight.arrays import Size
from ringsight.errors import ModelError, first_line
from ringsight.files import atomic_write, require_file
from ringsight.runtime.model import SEGMENTER_TASK
from ringsight.views.planner import TrainingDomain
from ringsight_training.segmenter.classes import ClassList
from ringsight_training.segmenter.network import AerialPass, Shape

_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    network: AerialPass
    classes: ClassList
    size_px: Size  # of the largest picture that it was trained on
    domain: TrainingDomain
    progress: dict[str, Any] | None = None  # what a resume needs; only the last one has it

    def save(self, path: Path) -> None:
        weights = self.network.state_dict()
        content = {
            SEGMENTER_TASK: _VERSION,
            "shape": asdict(self.network.shape),
            "weights": {name: tensor.cpu().contiguous() for name, tensor in weights.items()},
            "labels": self.classes.names,
            "mask_values": self.classes.to_json(),
            "size_px": self.size_px,
            "diet": self.domain,
            "progress": self.progress,
        }
        # Given a path, torch writes the file's name into it, and hides a full disk's error.
        with atomic_write(path) as draft, draft.open("wb") as file:
            torch.save(content, file)


def load_checkpoint(path: Path) -> Checkpoint:
    require_file(path, "checkpoint", ModelError)
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if content[SEGMENTER_TASK] > _VERSION:
            raise ModelError(f"{path} is in a newer format; upgrade Ringsight")
        network = AerialPass(Shape(**content["shape"]))
        network.load_state_dict(content["weights"])
        classes = ClassList.from_json(content["labels"], content["mask_values"])
        width, height = content["size_px"]
        return Checkpoint(
            network.eval(), classes, (width, height), content["diet"], content["progress"]
        )
    except ModelError:
        raise
    except Exception as error:  # unpickling can raise anything
        raise ModelError(
            f"{path} is cut or no segmenter checkpoint ({first_line(error)}); copy it again"
        ) from None
