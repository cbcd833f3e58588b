"""LightningDataModules. Each serves `fit`, `test` and `attack`."""

from cert_lightning.data.base import Data
from cert_lightning.data.cifar import CIFAR10, CIFAR100
from cert_lightning.data.folder import AudioFolder, ImageFolder, SamplePhotos
from cert_lightning.data.imagenet import ImageNet
from cert_lightning.data.images import ImageData
from cert_lightning.data.librispeech import LibriSpeech
from cert_lightning.data.own import Datasets
from cert_lightning.data.speakers import SpeakerFolder
from cert_lightning.data.speech import SpeechData, Trials

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "AudioFolder",
    "Data",
    "Datasets",
    "ImageData",
    "ImageFolder",
    "ImageNet",
    "LibriSpeech",
    "SamplePhotos",
    "SpeakerFolder",
    "SpeechData",
    "Trials",
]
