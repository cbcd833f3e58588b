"""Models whose true behaviour is known, and small data sets."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from scipy.stats import norm
from torch import nn

import cert_lightning as cl

ROOT = Path(__file__).parent.parent
SHAPE = (3, 8, 8)


class Halfspace(nn.Module):
    """Answers 1 beyond a plane that lies `gap` from `origin`, and 0 on the origin's side. It counts its rows."""

    def __init__(self, shape=SHAPE, gap=0.2, origin=0.5, seed=0):
        super().__init__()
        normal = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
        self.register_buffer("normal", normal / normal.norm())
        self.gap, self.origin, self.rows = gap, origin, 0

    def margin(self, inputs):
        return (inputs - self.origin).flatten(1) @ self.normal.flatten() - self.gap

    def forward(self, inputs):
        self.rows += len(inputs)
        margin = self.margin(inputs)
        return torch.stack([-margin, margin], dim=1)

    def true_rate(self, center, sigma):
        """Exact for Gaussian noise that is never clipped. Rounding adds a variance of (1/255)^2 / 12."""
        return norm.cdf(float(self.margin(center[None])) / np.hypot(sigma, 1 / 255 / 12**0.5))


class Coin:
    """Is fooled at random at a fixed rate, by anything but the grey image."""

    def __init__(self, rate, seed=0):
        self.rate, self.generator = rate, torch.Generator().manual_seed(seed)

    def __call__(self, inputs):
        changed = (inputs != 0.5).flatten(1).any(1)
        return (torch.rand(len(inputs), generator=self.generator) < self.rate) & changed


class UniformBox(cl.attacks.Attack):
    """The simplest baseline: uniform noise in a box, for ever."""

    norm = "linf"

    def __init__(self, radius=0.3, epsilon=None, rows=7):
        self.radius, self.epsilon, self.rows = radius, epsilon, rows

    def run(self, problem):
        generator = problem.stream("attack")
        while True:
            uniform = torch.rand(self.rows, *problem.clean.shape, generator=generator)
            yield problem.clean + self.radius * (2 * uniform - 1)


def grey(count, shape=SHAPE):
    return torch.full((count, *shape), 0.5), torch.zeros(count, dtype=torch.long)


def brightness(images):
    """A label function for the command line to import."""
    return (images.mean((1, 2, 3)) > 0.52).long()


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format="PNG")
    return file.getvalue()


def random_pixels(seed, height=32, width=32):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def make_cifar(folder, label_column, classes, count=12):
    folder.mkdir()
    for offset, split in [(0, "train"), (100, "test")]:
        images = [{"bytes": png(random_pixels(offset + index)), "path": ""} for index in range(count)]
        table = pa.table({"img": images, label_column: [index % classes for index in range(count)]})
        pq.write_table(table, folder / f"{split}-00000-of-00001.parquet")


def make_imagenet(folder):
    for split in ("train", "val"):
        for index, wnid in enumerate(["n01443537", "n02123045", "n15075141"] * 2):
            (folder / split / wnid).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random_pixels(index, 70, 90)).save(folder / split / wnid / f"{split}_{index}.JPEG")


def make_photos(folder, names, size=8):
    """Images that `brightness` labels 0."""
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(random_pixels(index, size, size) // 4 + 90))
    return folder
