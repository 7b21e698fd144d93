"""What training minimises: weighted cross-entropy, plus one minus a soft IoU for each class."""

import torch
from torch import Tensor

from ringsight_training.segmenter.classes import IGNORED


def segmentation_loss(logits: Tensor, truth: Tensor, class_weights: Tensor) -> Tensor:
    """For logits (N, classes, H, W) and labels (N, H, W). Zero where all is ignored."""
    counted = (truth != IGNORED).unsqueeze(1)
    labels = truth.unsqueeze(1).long() * counted
    log_shares = logits.log_softmax(dim=1)
    log_right = log_shares.gather(1, labels)

    weights = class_weights[labels] * counted
    cross_entropy = -(log_right * weights).sum() / weights.sum().clamp(min=1e-6)

    def by_class(values: Tensor) -> Tensor:
        return torch.zeros_like(class_weights).scatter_add(0, labels.ravel(), values.ravel())

    both, true = by_class(log_right.exp() * counted), by_class(counted.float())
    predicted = (log_shares.exp() * counted).sum((0, 2, 3))
    present = true > 0
    missed = 1 - both / (predicted + true - both).clamp(min=1)
    return cross_entropy + (missed * present).sum() / present.sum().clamp(min=1)
