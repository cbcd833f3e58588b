"""Training, loading data, and the commands that work on a finished run."""

import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import pytorch_lightning as pl
import soundfile
import torch
from common import DATA, print_row
from speed_of_attacks import CIFAR_FLAGS, large, small
from timing import run_command, seconds
from torchvision import transforms
from torchvision.datasets.folder import default_loader
from torchvision.utils import save_image

import cert_lightning as cl
from cert_lightning.cli.lightning import Fit
from cert_lightning.data import CIFAR10, ImageNet, LibriSpeech
from cert_lightning.domains.image import open_image

STEPS, WARM_UP = 14, 2
LEARNERS = {
    "Classifier": ["cifar10-resnet20"],
    "Trades": ["cifar10-resnet20-trades-l2"],
    "Denoiser": ["cifar10-unet0.25"],
    "Diffusion": ["cifar10-ddpm", "--data.batch_size=8"],
    "NoiseDetector": ["cifar10-noise-detector"],
    "SimilarityEncoder": ["cifar10-similarity-encoder"],
    "SpeakerEmbedder": ["librispeech-ecapa-small"],
}


class Stopwatch(pl.Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: object) -> None:
        self.ends.append(time.perf_counter())


def training() -> None:
    """`fit`'s steps, with Lightning and the data pipeline, against a bare loop on one ready batch."""
    print_row("Module", "Examples/s", "Of the bare loop")
    for name, (config, *flags) in LEARNERS.items():
        flags += [f"--trainer.max_steps={STEPS}", "--trainer.limit_val_batches=0", "--data.limit=2000"]
        flags += ["--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false"]
        with tempfile.TemporaryDirectory() as folder:
            command, fitted, bare = (
                Fit([f"--config=configs/fit/{config}.yaml", f"--run_dir={folder}", *flags]),
                Stopwatch(),
                Stopwatch(),
            )
            learner, data, trainer = command.model, command.datamodule, command.trainer
            trainer.callbacks = [fitted]
            data.serve(learner.network.domain)
            trainer.fit(learner, datamodule=data)
        batch, optimizer = next(iter(data.train_dataloader())), learner.optimization.optimizer(learner.parameters())
        for _ in range(STEPS):
            with torch.autocast("cpu", torch.bfloat16, enabled=trainer.precision == "bf16-mixed"):
                loss = learner.loss(*batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            bare.on_train_batch_end()
        ours, theirs = (watch.ends[-1] - watch.ends[WARM_UP - 1] for watch in (fitted, bare))
        print_row(name, f"{(STEPS - WARM_UP) * len(batch[0]) / ours:,.0f}", f"{theirs / ours:.0%}")


def loading() -> None:
    """Against torchvision's transforms on decoded images or on files, and against soundfile alone."""
    print_row("Data", "Inputs/s", "Times the peer's")
    cifar, imagenet, speech = CIFAR10(limit=5000), ImageNet(), LibriSpeech(subset="test-clean")
    loader = cifar.train_dataloader()
    pictures = [open_image(example.source) for example in islice(cifar.test_examples, 4992)]
    augment = transforms.Compose(
        [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )
    resize = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()])
    photos, clips = ([example.source for example in data.test_examples] for data in (imagenet, speech))
    for name, count, ours, theirs in [
        ("CIFAR-10, augmented", len(pictures), loader, map(augment, pictures)),
        ("ImageNet", len(photos), map(cl.Images(224, 0.875).read, photos), map(resize, map(default_loader, photos))),
        ("LibriSpeech", len(clips), map(cl.Audio().read, clips), map(partial(soundfile.read, dtype="float32"), clips)),
    ]:
        own, peer = (seconds(partial(sum, (1 for _ in items))) for items in (ours, theirs))
        print_row(name, f"{count / own:,.0f}", f"{peer / own:.1f}")


def certificates() -> None:
    """`sample` against torchvision's `save_image` on ready tensors, and `verify` against the folded model."""
    print_row(
        "Model", "Samples", "sample, times the peer's", "Its command, s", "verify, of the model", "Its command, s"
    )
    for setting, count in ((small(1), 2000), (large(1), 200)):
        (record,) = cl.evaluate(setting.model, setting.inputs, budget=200, referee_samples=0)
        certificate, target = record.certificate, [flag.replace("model.", "") for flag in setting.flags]
        with tempfile.TemporaryDirectory() as folder:
            certificate.save(path := Path(folder) / "certificate.safetensors")
            ready = certificate.sample(count)
            peer = seconds(lambda: [save_image(image, f"{folder}/{index}.png") for index, image in enumerate(ready)])  # noqa: B023
            sampling = seconds(partial(certificate.write_samples, f"{folder}/python", count))
            verifying = seconds(partial(cl.verify, certificate, setting.model, samples=count))
            print_row(
                setting.name,
                count,
                f"{peer / sampling:.1f}",
                f"{run_command('sample', path, '-n', count, '--out', f'{folder}/command')[0]:.1f}",
                f"{count / verifying / setting.bare()[1]:.0%}",
                f"{run_command('verify', path, '-n', count, *target)[0]:.1f}",
            )


def commands() -> None:
    print_row("Command", "Seconds")
    for arguments in (["--help"], ["attack", "--help"], ["report", "--help"]):
        print_row(" ".join(arguments), f"{run_command(*arguments)[0]:.2f}")
    for limit in (10, 1000):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--model.budget=30", "--model.referee_samples=20", f"--data.limit={limit}", f"--data.root={DATA}"]
            run_command("attack", *CIFAR_FLAGS, *flags, f"--run_dir={folder}")
            start, whole = time.time(), run_command("report", folder)[0]
            tables = (Path(folder) / "table.csv").stat().st_mtime - start
        print_row(f"report, {limit:,} inputs", f"{tables:.2f} for the tables, {whole:.1f} with the page")


PARTS = {"training": training, "loading": loading, "certificates": certificates, "commands": commands}
