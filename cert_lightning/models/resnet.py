"""The CIFAR ResNets of He et al. (2016), with the parameter names that published weights use."""

import torch.nn.functional as F
from torch import Tensor, nn

from cert_lightning.core.errors import require
from cert_lightning.models.layers import conv, conv_bn, he_initialise, stage_plan


class PaddedShortcut(nn.Module):
    """Take every second pixel and pad the channels with zeros."""

    def __init__(self, extra_channels: int) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, extra_channels // 2, extra_channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(F.avg_pool2d(x, 1, stride=2), self.padding)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, projection: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, stride=stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs), nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = conv_bn(inputs, outputs, 1, stride) if projection else PaddedShortcut(outputs - inputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return residual.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, classes: int, depth: int, projection: bool = False) -> None:
        super().__init__()
        require(depth >= 8 and depth % 6 == 2, f"a CIFAR ResNet's depth is 6n + 2, such as 20, not {depth}")
        count = depth // 6
        blocks = nn.Sequential(*(BasicBlock(*plan, projection) for plan in stage_plan(16, [16, 32, 64], count)))
        self.conv1, self.bn1 = conv(3, 16), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*blocks[start : start + count]) for start in range(0, 3 * count, count)
        )
        self.linear = nn.Linear(64, classes)
        he_initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu_())))
        return self.linear(F.adaptive_avg_pool2d(x, 1).flatten(1))
