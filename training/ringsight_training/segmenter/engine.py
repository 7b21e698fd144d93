"""A checkpoint behind the engine interface: to be scored, and to check its exports against."""

from pathlib import Path

import numpy as np
import torch

from ringsight.arrays import Size
from ringsight.networks.network import Network
from ringsight.networks.semantic import AerialPassNetwork, aerial_pass_metadata
from ringsight.runtime.engine import Array, Device
from ringsight.runtime.model import ModelFile
from ringsight_training.segmenter.checkpoint import Checkpoint
from ringsight_training.segmenter.network import COARSE_PX, AerialPass, full_size


def described(checkpoint: Checkpoint, path: Path) -> Network:
    """Returns the network as its export would describe itself."""
    names, size_px = checkpoint.classes.names, checkpoint.size_px
    metadata = aerial_pass_metadata(names, size_px, checkpoint.domain, checkpoint.classes.to_json())
    return AerialPassNetwork.from_file(
        ModelFile(path=path, name=str(path), metadata=metadata, labels=names, nominal_size=size_px)
    )


class CheckpointEngine:
    device: Device = "cpu"  # where its buffers are; the network may be on a GPU
    capturable = False
    stream = None

    def __init__(self, network: AerialPass, size_px: Size, wraps: bool) -> None:
        self.name = f"torch {torch.__version__} on {network.mean.device.type}"
        self._network, self._wraps = network, wraps
        width, height = size_px
        self.input = np.zeros((1, 3, height, width), np.float32)
        coarse = (1, network.shape.classes, height // COARSE_PX, width // COARSE_PX)
        self.outputs: list[Array] = [
            np.zeros((1, height, width), np.uint8),
            np.zeros((1, 1, 1, 1), np.float32),
            np.zeros(coarse, np.float32),
        ]

    @torch.no_grad()
    def run(self) -> None:
        images = torch.from_numpy(self.input).to(self._network.mean.device)
        logits = self._network.coarse_logits(images, self._wraps)
        labels = full_size(logits).max(dim=1).indices
        for output, result in zip(self.outputs, (labels, logits.sum(), logits), strict=True):
            output[...] = result.cpu().numpy()
