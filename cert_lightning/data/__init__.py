"""LightningDataModules. Each serves `fit`, `test` and `attack`."""

from cert_lightning.data.base import ImageData
from cert_lightning.data.cifar import CIFAR10, CIFAR100
from cert_lightning.data.folder import ImageFolder, SamplePhotos
from cert_lightning.data.imagenet import ImageNet

__all__ = ["CIFAR10", "CIFAR100", "ImageData", "ImageFolder", "ImageNet", "SamplePhotos"]
