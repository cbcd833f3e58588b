"""Models whose true behaviour is known, and small data sets."""

import csv
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch
from PIL import Image
from scipy.stats import norm
from torch import nn

import cert_lightning as cl
from cert_lightning.models import Network
from cert_lightning.models.weights import save_network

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


def brightness_scores(images):
    excess = images.mean((1, 2, 3)) - 0.52
    return torch.stack([-excess, excess], 1)


def logged_brightness(images):
    """Notes each batch's size in a file. Its one pause comes after the first checks."""
    with Path(os.environ["ROW_LOG"]).open("a") as log:
        print(len(images), file=log)
    if len(images) > 2:
        time.sleep(float(os.environ.pop("DELAY", 0)))
    return brightness(images)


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


def voice(speaker, take=0, seconds=0.5, rate=16_000):
    """Harmonics of a pitch that belongs to the speaker, with a little noise."""
    moments = np.arange(round(seconds * rate)) / rate
    tone = sum(np.sin(2 * np.pi * harmonic * (150 + 45 * speaker) * moments + take) for harmonic in (1, 2, 3))
    return (0.05 * tone + 0.003 * np.random.default_rng(take).normal(size=len(moments))).astype(np.float32)


def spectrum(clips):
    """A speaker encoder: the power in each band of 40 Hz, below 2 kHz."""
    return torch.stft(clips, 400, window=torch.hann_window(400), return_complex=True)[:, :50].abs().square().mean(2)


def make_librispeech(folder, speakers=10):
    for speaker in range(speakers):
        (folder / f"{speaker}/1").mkdir(parents=True)
        for take in range(3):
            clip = voice(speaker, take, seconds=0.4 + take / 10)
            soundfile.write(folder / f"{speaker}/1/{speaker}-1-{take}.flac", clip, 16_000)


def own_photos(folder, count=3, target="support:brightness"):
    """The command that attacks some generated photos."""
    photos = make_photos(folder / "photos", [f"{index}.png" for index in range(count)])
    data = ["--data", "ImageFolder", "--data.root", photos]
    return ["attack", "--model.target", target, "--model.budget", 200, *data, "--run_dir", folder / "run"]


def start(*arguments, launcher=(), **environment):
    """Run a command in a process of its own."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "OMP_NUM_THREADS": "1"} | environment
    return subprocess.Popen([sys.executable, *launcher, "-m", "cert_lightning", *map(str, arguments)], env=environment)


def rows(run):
    return list(csv.DictReader((run / "results.csv").read_text().splitlines()))


def make_photos(folder, names, size=8):
    """Images that `brightness` labels 0."""
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(random_pixels(index, size, size) // 4 + 90))
    return folder


def save_fixed_ddpm(path):
    """A small diffusion model whose weights come from a formula, so that they are the same everywhere."""
    network = Network(cl.Architecture("ddpm8", size=8, mean=(0.5,), std=(0.5,)))
    for weights in network.parameters():
        weights.data = ((torch.arange(weights.numel()) * 37 % 101 - 50) / 1024).view_as(weights)
    save_network(network, path, {"model.timesteps": 20})
