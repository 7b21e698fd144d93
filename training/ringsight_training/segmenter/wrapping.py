"""Lets ordinary layers treat the left and right edges of a panorama as neighbours.

A group of layers runs on a copy widened by the columns that it can reach. That equals circular
padding in each layer, but a runtime has to copy the tensor only once for the group.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def widened(features: Tensor, columns: int) -> Tensor:
    """With `columns` more on each side, taken from the other side."""
    if not columns:
        return features
    left, right = features[..., -columns:], features[..., :columns]
    if (turns := math.ceil(columns / int(features.shape[3]))) > 1:
        left = torch.cat([left] * turns, dim=3)[..., -columns:]
        right = torch.cat([right] * turns, dim=3)[..., :columns]
    return torch.cat([left, features, right], dim=3)


def trimmed(features: Tensor, columns: int) -> Tensor:
    return features[..., columns:-columns] if columns else features


def renewed(features: Tensor, columns: int) -> Tensor:
    """Layers spoil the margin from its outer edge inwards. This takes it afresh."""
    return widened(trimmed(features, columns), columns)


def around(layers: Callable[[Tensor], Tensor], features: Tensor, reach: int) -> Tensor:
    """For layers that keep the size, and look `reach` columns aside. With 0 nothing wraps."""
    return trimmed(layers(widened(features, reach)), reach)
