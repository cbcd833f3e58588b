"""`fit`'s throughput, data pipeline and Lightning included, as a share of a bare loop's on ready tensors.

python benchmarks/training.py
"""

import time

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from common import print_row

import cert_lightning as cl
from cert_lightning.data import CIFAR10
from cert_lightning.training import Classifier

STEPS, WARM_UP, BATCH = 110, 10, 128


class Stopwatch(pl.Callback):
    def on_train_batch_end(self, trainer: pl.Trainer, *_: object) -> None:
        if trainer.global_step == WARM_UP:
            self.start = time.perf_counter()
        self.end = time.perf_counter()


def lightning() -> float:
    stopwatch, quiet = Stopwatch(), {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        accelerator="cpu",
        max_steps=STEPS,
        precision="bf16-mixed",
        callbacks=[stopwatch],
        enable_model_summary=False,
        **quiet,
    )
    trainer.fit(Classifier(architecture=cl.Architecture("resnet20")), datamodule=CIFAR10(batch_size=BATCH))
    return stopwatch.end - stopwatch.start


def bare() -> float:
    learner = Classifier(architecture=cl.Architecture("resnet20"))
    optimizer = learner.optimization.optimizer(learner.parameters())
    images, labels = torch.rand(BATCH, 3, 32, 32), torch.randint(10, (BATCH,))
    for step in range(STEPS):
        if step == WARM_UP:
            start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.cross_entropy(learner.network(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return time.perf_counter() - start


if __name__ == "__main__":
    torch.set_num_threads(1)
    rounds = [(bare(), lightning()) for _ in range(2)]
    bare_rate, fit_rate = ((STEPS - WARM_UP) * BATCH / min(seconds) for seconds in zip(*rounds, strict=True))
    print_row("Bare loop, images/s", "fit, images/s", "Share")
    print_row(f"{bare_rate:.0f}", f"{fit_rate:.0f}", f"{fit_rate / bare_rate:.0%}")
