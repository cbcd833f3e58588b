"""A user's own model and data, for the command line to import."""

import os
import signal

import pytorch_lightning as pl
import torch
from PIL import Image
from support import random_pixels
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split

COLOURS = ["blue", "green", "red"]


class Net(nn.Module):
    """Its head is not its last attribute, and its forward fails on channels last."""

    def __init__(self, classes=5, channels=3):
        super().__init__()
        self.head = nn.Linear(4 * 3 * 3, classes)
        self.features = nn.Sequential(nn.Conv2d(channels, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1))

    def forward(self, images):
        features = self.features(images)
        return self.head(features.view(len(images), -1))


def with_softmax():
    return nn.Sequential(Net(), nn.Softmax(1))


def tinted(colour, seed, height=8, width=8):
    pixels = random_pixels(seed, height, width) // 3
    pixels[..., ["red", "green", "blue"].index(colour)] += 150
    return Image.fromarray(pixels)


def make_colours(root, count=10, first_seed=0, **size):
    for number, colour in enumerate(COLOURS):
        (root / colour).mkdir(parents=True, exist_ok=True)
        for seed in range(first_seed, first_seed + count):
            tinted(colour, 3 * seed + number, **size).save(root / colour / f"{seed}.png")
    return root


class Colours(Dataset):
    def __init__(self, count: int = 30, scale: float = 1.0):
        self.count, self.scale = count, scale

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        pixels = torch.tensor(bytearray(tinted(COLOURS[index % 3], index).tobytes())).view(8, 8, 3).permute(2, 0, 1)
        return {"image": self.scale * (pixels + torch.rand(3, 8, 8)) / 256, "label": index % 3}


class ColourModule(pl.LightningDataModule):
    classes = COLOURS

    def __init__(self, count: int = 40, scale: float = 1.0, workers: int = 0):
        super().__init__()
        self.dataset, self.workers = Colours(count, scale), workers

    def setup(self, stage):
        self.parts = random_split(self.dataset, [0.6, 0.2, 0.2])

    def train_dataloader(self):
        return DataLoader(self.parts[0], 6, shuffle=True, num_workers=self.workers)

    def val_dataloader(self):
        return DataLoader(self.parts[1], 6)

    def test_dataloader(self):
        return DataLoader(self.parts[2], 6)


class Saboteur(pl.Callback):
    """Sends its own process a signal after the step in $STOP, given as rank:step:signal."""

    def on_train_batch_end(self, trainer, *_):
        for rank, step, name in [order.split(":") for order in os.environ.get("STOP", "").split()]:
            if (trainer.global_rank, trainer.global_step) == (int(rank), int(step)):
                if name == "crash":
                    raise ZeroDivisionError
                signal.raise_signal(getattr(signal, name))
