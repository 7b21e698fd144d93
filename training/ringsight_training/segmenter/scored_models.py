"""Opens what is to be scored: a checkpoint in torch, and any other file as flight does."""

from collections.abc import Sequence
from pathlib import Path

from ringsight.errors import ConfigError
from ringsight.perception.backends import Backend
from ringsight.perception.checkpoints import is_segmenter_checkpoint
from ringsight.perception.parity import Precision
from ringsight.perception.segmenter_model import SegmenterModel
from ringsight.service.segmenting import load_segmenter, open_segmenter_engine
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
) -> tuple[SegmenterModel, OpenEngine]:
    names: Sequence[str] = ()
    if mean or std:
        if not source.class_file:
            raise ConfigError("another network's classes are unknown; list them with --classes")
        names = list(dict.fromkeys(name for name, _ in read_class_file(source.class_file)))
    elif is_segmenter_checkpoint(path) and path.suffix.lower() == ".pt":
        return _in_torch(path, may_use_gpu=backend != "cpu")
    model = load_segmenter(path, names, mean, std)
    return model, lambda layout, frame: open_segmenter_engine(
        model, layout, backend, precision, frame
    )


def _in_torch(path: Path, may_use_gpu: bool) -> tuple[SegmenterModel, OpenEngine]:
    import torch

    from ringsight_training.segmenter.checkpoint import load_checkpoint
    from ringsight_training.segmenter.engine import CheckpointEngine, described

    checkpoint = load_checkpoint(path)
    network = checkpoint.network.to("cuda" if may_use_gpu and torch.cuda.is_available() else "cpu")
    return described(checkpoint, path), lambda layout, _: CheckpointEngine(
        network, layout.size_px, layout.wraps
    )
