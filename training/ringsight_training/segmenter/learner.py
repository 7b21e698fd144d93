"""A network with its optimiser: takes training steps, and predicts for validation."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ringsight.arrays import Floats, Image
from ringsight.views.planner import round_up_to_stride
from ringsight.views.table import FILL_LEVEL
from ringsight_training.hardware import Hardware
from ringsight_training.segmenter.loss import segmentation_loss
from ringsight_training.segmenter.network import AerialPass
from ringsight_training.segmenter.recipe import Recipe

_WEIGHT_DECAY = 1e-4
_LAST_LEARNING_RATE = 1e-6
_PRETRAINED_SHARE = 0.25  # of both the learning rate and the weight decay


class Learner:
    def __init__(
        self, network: AerialPass, recipe: Recipe, class_weights: Floats, hardware: Hardware
    ) -> None:
        self._hardware, self._recipe = hardware, recipe
        self.network = network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._class_weights = torch.tensor(class_weights, dtype=torch.float32).to(hardware.device)
        self._shared: nn.Module = network
        if hardware.processes > 1:
            self._shared = nn.parallel.DistributedDataParallel(network)
        named = list(network.named_parameters())
        self._shares = (_PRETRAINED_SHARE if recipe.starts_from_imagenet else 1.0, 1.0)
        groups = [
            {
                "params": [one for name, one in named if name.startswith("encoder.") == encodes],
                "weight_decay": _WEIGHT_DECAY * share,
            }
            for encodes, share in zip((True, False), self._shares, strict=True)
        ]
        self._optimizer = torch.optim.Adam(groups, fused=True)
        self._scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.dtype == torch.float16
        )

    def learn(self, pictures: Tensor, labels: Tensor, done: float) -> Tensor:
        """One step, at the share `done` of the run. Gives the loss, without waiting for it."""
        last = min(_LAST_LEARNING_RATE, self._recipe.learning_rate)
        rate = last + (self._recipe.learning_rate - last) * (1 + math.cos(math.pi * done)) / 2
        for group, share in zip(self._optimizer.param_groups, self._shares, strict=True):
            group["lr"] = rate * share
        self._shared.train()
        with self._hardware.autocast():
            logits = self._shared(self._as_input(pictures))
        loss = segmentation_loss(logits, labels.to(logits.device), self._class_weights)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss.detach()

    def agree(self) -> None:
        """Gives every process the leader's batch statistics, as those are what is saved."""
        if self._hardware.processes > 1:
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, src=0)

    @torch.no_grad()
    def predict(self, picture: Image, wraps: bool) -> Image:
        height, width = picture.shape[:2]
        padded = np.full((*round_up_to_stride((width, height))[::-1], 3), FILL_LEVEL, np.uint8)
        top, left = (padded.shape[0] - height) // 2, (padded.shape[1] - width) // 2
        inside = slice(top, top + height), slice(left, left + width)
        padded[inside] = picture
        with self._hardware.autocast():
            logits = self.network.eval()(self._as_input(torch.from_numpy(padded)[None]), wraps)
        labels: Image = logits[0].max(dim=0).indices.byte().cpu().numpy()
        return labels[inside]

    def _as_input(self, pictures: Tensor) -> Tensor:
        """(N, height, width, BGR) bytes, which lie in memory as channels_last has them."""
        on_device = pictures.to(self._hardware.device, non_blocking=True)
        return on_device.flip(3).permute(0, 3, 1, 2) / 255

    def state(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
