"""Opens what is to be scored: a checkpoint in torch, and any other file as flight does."""

from collections.abc import Sequence
from pathlib import Path

from ringsight.errors import ConfigError
from ringsight.networks.families import load_network
from ringsight.networks.network import Network
from ringsight.networks.semantic import LogitsFormat
from ringsight.runtime.backends import Backend, open_engine
from ringsight.runtime.model import is_segmenter_checkpoint
from ringsight.runtime.parity import Precision
from ringsight_training.segmenter.class_files import read_class_file
from ringsight_training.segmenter.evaluation import OpenEngine
from ringsight_training.segmenter.source import Source


def open_for_scoring(
    path: Path,
    source: Source,
    mean: Sequence[float],
    std: Sequence[float],
    backend: Backend,
    precision: Precision,
) -> tuple[Network, OpenEngine]:
    names: Sequence[str] = ()
    if mean or std:
        if not source.class_file:
            raise ConfigError("another network's classes are unknown; list them with --classes")
        names = list(dict.fromkeys(name for name, _ in read_class_file(source.class_file)))
    elif is_segmenter_checkpoint(path):
        return _in_torch(path, may_use_gpu=backend != "cpu")
    model = load_network(path, "segmenter", LogitsFormat(names, mean, std))
    return model, lambda fitted, pictures: open_engine(fitted, backend, precision, pictures)


def _in_torch(path: Path, may_use_gpu: bool) -> tuple[Network, OpenEngine]:
    import torch

    from ringsight_training.segmenter.checkpoint import load_checkpoint
    from ringsight_training.segmenter.engine import CheckpointEngine, described

    checkpoint = load_checkpoint(path)
    network = checkpoint.network.to("cuda" if may_use_gpu and torch.cuda.is_available() else "cpu")
    return described(checkpoint, path), lambda fitted, _: CheckpointEngine(
        network, fitted.size_px, fitted.wraps
    )
