"""The paper's other CIFAR classifiers: VGG16, wide ResNets and ResNeXt-29."""

from torch import Tensor, nn

from cert_lightning.core.errors import require
from cert_lightning.models.layers import conv, conv_bn, conv_bn_relu, he_initialise, pooled_linear, stage_plan


def vgg16(classes: int) -> nn.Module:
    network, inputs = nn.Sequential(), 3
    for width, count in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(count):
            network.append(conv_bn_relu(inputs, width))
            inputs = width
        network.append(nn.MaxPool2d(2))
    he_initialise(network)
    return network.append(pooled_linear(inputs, classes))


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.residual = conv_bn_relu(inputs, outputs, stride=stride).append(conv(outputs, outputs))
        self.shortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.residual(activated) + (x if self.shortcut is None else self.shortcut(activated))


def wide_resnet(classes: int, depth: int, factor: int) -> nn.Module:
    require(depth >= 10 and depth % 6 == 4, f"a wide ResNet's depth is 6n + 4, such as 28, not {depth}")
    widths = [16 * factor, 32 * factor, 64 * factor]
    network = nn.Sequential(
        conv(3, 16),
        *(PreActivationBlock(*plan) for plan in stage_plan(16, widths, depth // 6)),
        nn.BatchNorm2d(widths[-1]),
        nn.ReLU(inplace=True),
        pooled_linear(widths[-1], classes),
    )
    he_initialise(network, "fan_in")
    return network


class GroupedBottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, groups: int, width: int) -> None:
        super().__init__()
        inner = groups * width * outputs // 256
        self.residual = nn.Sequential(
            conv_bn_relu(inputs, inner, 1),
            conv_bn_relu(inner, inner, 3, stride, groups),
            conv_bn(inner, outputs, 1),
        )
        self.shortcut = conv_bn(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.residual(x) + self.shortcut(x)).relu_()


def resnext29(classes: int, groups: int, width: int) -> nn.Module:
    blocks = (GroupedBottleneck(*plan, groups, width) for plan in stage_plan(64, [256, 512, 1024], 3))
    network = nn.Sequential(conv_bn_relu(3, 64), *blocks, pooled_linear(1024, classes))
    he_initialise(network)
    return network
