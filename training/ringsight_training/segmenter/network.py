"""The network of Aerial-PASS: ResNet-18, the EDAPP pyramid, and a decoder with lateral links."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from ringsight_training.segmenter.encoder import Encoder
from ringsight_training.segmenter.wrapping import around, trimmed, widened

COARSE_PX = 4  # the side of the cells that the decoder ends on
_MARGIN_PX = 64  # on each side of a panorama
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_POOLS = ((5, 2), (9, 4), (17, 8))  # kernel and stride


@dataclass(frozen=True)
class Shape:
    """All that is needed to build a network again."""

    classes: int
    width: float = 1.0
    pyramid: bool = True

    def channels(self, at_full_width: int) -> int:
        # With 8 channels, torch 2.14 corrupts memory in a strided convolution's backward pass.
        return max(16, round(at_full_width * self.width / 8) * 8)


def _convolution(inputs: int, outputs: int, *kernels: tuple[int, int]) -> nn.Sequential:
    """One convolution for each kernel, then batch norm and ReLU."""
    layers = nn.Sequential()
    for rows, columns in kernels or [(1, 1)]:
        padding = (rows // 2, columns // 2)
        layers.append(nn.Conv2d(inputs, outputs, (rows, columns), padding=padding, bias=False))
        inputs = outputs
    return layers.append(nn.BatchNorm2d(outputs)).append(nn.ReLU(inplace=True))


def enlarged(features: Tensor, factor: int) -> Tensor:
    larger: Tensor = interpolate(features, scale_factor=float(factor), mode="bilinear")
    return larger


def full_size(coarse_logits: Tensor) -> Tensor:
    return enlarged(coarse_logits.float().contiguous(), COARSE_PX)


class Edapp(nn.Module):
    """Efficient deep aggregation pyramid pooling: DDRNet's DAPPM with 3x1 and 1x3 blends."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.unpooled = _convolution(inputs, outputs)
        self.reductions = nn.ModuleList(_convolution(inputs, outputs) for _ in _POOLS)
        # No batch norm here: one value an image is too few for its statistics.
        self.overall = nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.ReLU())
        self.blends = nn.ModuleList(
            _convolution(outputs, outputs, (3, 1), (1, 3)) for _ in range(len(_POOLS) + 1)
        )
        self.compression = _convolution(outputs * (len(_POOLS) + 2), outputs)
        self.shortcut = _convolution(inputs, outputs)

    def forward(self, features: Tensor, wraps: bool) -> Tensor:
        contexts = [
            self._context(features, reduction, *pool, wraps)
            for reduction, pool in zip(self.reductions, _POOLS, strict=True)
        ]
        contexts.append(self.overall(features.mean((2, 3), keepdim=True)))
        branches = [self.unpooled(features)]
        for context, blend in zip(contexts, self.blends, strict=True):
            branches.append(around(blend, branches[-1] + context, int(wraps)))
        merged: Tensor = self.compression(torch.cat(branches, dim=1)) + self.shortcut(features)
        return merged

    @staticmethod
    def _context(
        features: Tensor, reduction: nn.Module, kernel: int, stride: int, wraps: bool
    ) -> Tensor:
        def pooled_and_enlarged(wide: Tensor) -> Tensor:
            pooled = avg_pool2d(wide, kernel, stride, kernel // 2, count_include_pad=False)
            return enlarged(reduction(pooled), stride)[..., : wide.shape[2], : wide.shape[3]]

        return around(pooled_and_enlarged, features, 2 * stride * wraps)


class _Plain(nn.Module):
    """Stands in for the pyramid, to measure what that is worth."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = _convolution(inputs, outputs)

    def forward(self, features: Tensor, wraps: bool) -> Tensor:
        reduced: Tensor = self.shortcut(features)
        return reduced


class AerialPass(nn.Module):
    """RGB in 0..1, with sides that are multiples of 32, to class logits of the same size."""

    mean: Tensor
    std: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        levels = [shape.channels(count) for count in (64, 128, 256, 512)]
        decoded = shape.channels(128)
        self.encoder = Encoder(levels)
        self.context = (Edapp if shape.pyramid else _Plain)(levels[-1], decoded)
        self.laterals = nn.ModuleList(_convolution(count, decoded) for count in levels[2::-1])
        self.blends = nn.ModuleList(_convolution(decoded, decoded, (3, 3)) for _ in range(3))
        self.classifier = nn.Conv2d(decoded, shape.classes, 1)
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(1, 3, 1, 1))
        for part in self.modules():
            if isinstance(part, nn.Conv2d) and part is not self.classifier:
                nn.init.kaiming_normal_(part.weight, nonlinearity="relu")

    def forward(self, images: Tensor, wraps: bool = False) -> Tensor:
        """With `wraps`, the images are panoramas of one full turn."""
        return full_size(self.coarse_logits(images, wraps))

    def coarse_logits(self, images: Tensor, wraps: bool) -> Tensor:
        """At a quarter of the images' size."""
        margin_px = _MARGIN_PX * wraps
        normal = widened((images - self.mean) / self.std, margin_px)
        *levels, deepest = self.encoder(normal, margin_px)
        columns = margin_px // 32
        features = widened(self.context(trimmed(deepest, columns), wraps), columns)
        for level, lateral, blend in zip(levels[::-1], self.laterals, self.blends, strict=True):
            features = blend(enlarged(features, 2) + lateral(level))
        return trimmed(self.classifier(features), margin_px // COARSE_PX)
