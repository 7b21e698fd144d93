"""ResNet-18 at any width, with the parameter names of timm's."""

import torch
from torch import Tensor, nn

from ringsight.errors import ModelError, first_line
from ringsight_training.segmenter.wrapping import renewed

IMAGENET_WEIGHTS = "resnet18.a1_in1k"


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return change.add_(self.downsample(features)).relu_()


def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(inputs, outputs, stride), _Block(outputs, outputs))


class Encoder(nn.Module):
    """Gives features at 1/4, 1/8, 1/16 and 1/32 of the image's size."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, channels[0], 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(channels[0])
        self.maxpool = nn.MaxPool2d(3, 2, padding=1)
        self.layer1 = _stage(channels[0], channels[0], 1)
        self.layer2 = _stage(channels[0], channels[1], 2)
        self.layer3 = _stage(channels[1], channels[2], 2)
        self.layer4 = _stage(channels[2], channels[3], 2)

    def forward(self, images: Tensor, margin_px: int) -> list[Tensor]:
        """The images have a margin, and so has each level. It is renewed before it is used up."""
        first = self.layer1(self.maxpool(self.bn1(self.conv1(images)).relu_()))  # reaches 21 px
        second = renewed(self.layer2(first), margin_px // 8)  # 28 px more
        third = renewed(self.layer3(second), margin_px // 16)  # 56 px
        fourth = renewed(self.layer4[0](third), margin_px // 32)  # 48 px
        return [first, second, third, self.layer4[1](fourth)]  # 64 px

    def load_imagenet(self) -> None:
        import timm

        try:
            weights = timm.create_model(IMAGENET_WEIGHTS, pretrained=True, num_classes=0)
        except Exception as error:  # the hub's client has many kinds
            raise ModelError(
                f"cannot get timm/{IMAGENET_WEIGHTS} from huggingface.co ({first_line(error)}); "
                "go online once, or train with --from-scratch"
            ) from None
        self.load_state_dict(weights.state_dict())
        self.shrink_weights()

    @torch.no_grad()
    def shrink_weights(self) -> None:
        """Brings each convolution to Kaiming's scale, and its batch norm with it.

        The features stay the same. timm's weights are several times as large as those that
        SwiftNet's learning rate was chosen for, and Adam's steps would hardly turn them.
        """
        convolutions = [part for part in self.modules() if isinstance(part, nn.Conv2d)]
        norms = [part for part in self.modules() if isinstance(part, nn.BatchNorm2d)]
        for convolution, norm in zip(convolutions, norms, strict=True):
            weight = convolution.weight
            factor = (2 / weight[0].numel() / weight.square().mean()).sqrt()
            weight *= factor
            assert norm.running_mean is not None
            assert norm.running_var is not None
            norm.running_mean *= factor
            norm.running_var.add_(norm.eps).mul_(factor**2).sub_(norm.eps).clamp_(min=0)
