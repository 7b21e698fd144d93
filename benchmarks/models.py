"""Models of each family, for where no trained ones are at hand."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from ringsight.capture.footage import read_image
from ringsight.runtime.parity import synthetic_picture
from ringsight_export.checkpoint import load_checkpoint, load_ultralytics, sample_images


def _randomize(module: torch.nn.Module) -> None:
    """Gives weights that keep a signal's strength, with batch statistics from two pictures."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d) and layer.out_channels > 1:
            torch.nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.3)
    pictures = [
        read_image(sample_images() / "bus.jpg")[200:840, :640],
        synthetic_picture((640, 640)),
    ]
    with torch.no_grad():
        module.train()(torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2).flip(1) / 255)


def random_checkpoint(architecture: str, path: Path, class_count: int | None = None) -> Path:
    """Saves an untrained Ultralytics model whose outputs vary with its input."""
    torch.manual_seed(0)
    yolo = load_ultralytics().YOLO(f"{architecture}.yaml")
    if class_count:
        yolo.model = type(yolo.model)(yolo.model.yaml, nc=class_count, verbose=False)
    _randomize(yolo.model)
    yolo.save(path)
    return path


def without_masks(weights: Path, path: Path, *, oriented: bool = False) -> Path:
    """Saves YOLOv8n-seg without its mask branch. An `oriented` one gets untrained angles."""
    torch.manual_seed(0)
    with TemporaryDirectory() as scratch:
        source = load_checkpoint(weights, Path(scratch)).model
    yolo = load_ultralytics().YOLO("yolov8n-obb.yaml" if oriented else "yolov8n.yaml")
    shared = {name: one for name, one in source.state_dict().items() if ".cv4." not in name}
    missing, _ = yolo.model.load_state_dict(shared, strict=False)
    assert all(".cv4." in name for name in missing)
    if oriented:
        for branch in yolo.model.model[-1].cv4:
            torch.nn.init.normal_(branch[-1].weight, std=4.0)
    yolo.model.names = source.names
    yolo.save(path)
    return path
