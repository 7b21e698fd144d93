"""The list of model families, and the choice of one for a model file."""

from pathlib import Path

from ringsight.errors import ConfigError, ModelError
from ringsight.networks.detr import Detr
from ringsight.networks.network import Network, Role
from ringsight.networks.semantic import (
    AerialPassNetwork,
    LogitsFormat,
    LogitsNetwork,
    UltralyticsSegmenter,
)
from ringsight.networks.yolo.network import Yolo
from ringsight.runtime.model import ModelFile, is_segmenter_checkpoint, open_model_file

# The first that accepts a file reads it. YOLO is the last, as it also takes files that say nothing.
FAMILIES: tuple[type[Network], ...] = (AerialPassNetwork, UltralyticsSegmenter, Detr, Yolo)


def network_for(file: ModelFile, role: Role | None = None) -> Network:
    """Returns the file as a network of its family, and refuses it if it has another role."""
    family = next((one for one in FAMILIES if one.accepts(file)), None)
    if family is None:
        raise unsupported_task(file.name, file.metadata["task"])
    if role not in (None, family.role):
        raise ModelError(
            f"{file.name} is a {family.role}, not a {role}; give it as the {family.role}"
        )
    return family.from_file(file)


def unsupported_task(name: str, task: str) -> ModelError:
    return ModelError(
        f"{name} is a {task!r} model, which Ringsight does not run; give a detector or a semantic "
        "segmenter"
    )


def load_network(
    path: Path, role: Role | None = None, logits: LogitsFormat | None = None
) -> Network:
    """Opens a model of any form. `logits` describes a segmenter that does not describe itself."""
    file, logits = open_model_file(path), logits or LogitsFormat()
    if role == "segmenter" and _stated_role(file) is None:
        return LogitsNetwork.described_by(file, logits)
    network = network_for(file, role)
    if logits.is_stated:
        raise ConfigError(
            "this segmenter carries its classes and normalisation; leave out classes, mean and std"
        )
    return network


def role_of(path: Path) -> Role | None:
    """Returns what a model says it is for, or None if it does not say."""
    if path.is_file() and is_segmenter_checkpoint(path):  # which spares exporting it
        return "segmenter"
    file = open_model_file(path)
    if file.labels and "task" not in file.metadata:  # YOLOv5 names only its classes
        return "detector"
    return _stated_role(file)


def _stated_role(file: ModelFile) -> Role | None:
    if "task" not in file.metadata:
        return None
    return next((family.role for family in FAMILIES if family.accepts(file)), None)
