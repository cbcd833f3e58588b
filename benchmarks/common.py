"""What the benchmarks share. They print CSV, and read real data and models from $CERT_LIGHTNING_DATA."""

import csv
import os
import sys
from pathlib import Path

import torch
from torch import Tensor

import cert_lightning as cl
from cert_lightning.data import CIFAR10, ImageData, ImageNet
from cert_lightning.models import Network

DATA = Path(os.environ["CERT_LIGHTNING_DATA"])
IMAGENET_TARGET, IMAGENET_SURROGATE = "timm/resnet18.a1_in1k", "timm/resnet34.tv_in1k"


def third_party_weights(depth: int) -> Path:
    return DATA / "models" / f"cifar10_resnet{depth}.safetensors"


def third_party(depth: int = 20) -> Network:
    return cl.load(third_party_weights(depth), f"resnet{depth}")


def correctly_classified(model: Network, data: ImageData, count: int, step: int = 1) -> tuple[Tensor, Tensor]:
    """The first `count` test images that the model gets right, among every `step`-th."""
    images, labels = [], []
    for example in data.test_examples[::step]:
        image = model.domain.read(example.source)
        with torch.no_grad():
            if model(image[None]).argmax() == example.label:
                images.append(image)
                labels.append(example.label)
        if len(images) == count:
            break
    return torch.stack(images), torch.tensor(labels)


def cifar(model: Network, count: int) -> tuple[Tensor, Tensor]:
    return correctly_classified(model, CIFAR10(), count)


def imagenet(model: Network, count: int) -> tuple[Tensor, Tensor]:
    return correctly_classified(model, ImageNet(), count, step=2)  # most images used for tuning are at odd positions


def print_row(*cells: object) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerow(cells)
    sys.stdout.flush()
