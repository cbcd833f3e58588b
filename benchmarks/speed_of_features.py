"""Attacks, defenses and detectors on real models, as shares of the bare model's throughput."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import IMAGENET_TARGET, cifar, imagenet, print_row, third_party, third_party_weights
from timing import best_throughput
from torch import Tensor

import cert_lightning as cl
from cert_lightning.cli.lightning import Attack
from cert_lightning.models import Network
from cert_lightning.models.acceleration import accelerated

UNREACHABLE = {"epsilon": 1e-4, "norm": "linf"}  # so that no attack ends early
GUIDED = {"class_path": "Guided", "init_args": UNREACHABLE}
SQUARE = {"class_path": "Square", "init_args": UNREACHABLE}
FEATURES: dict[str, dict[str, Any]] = {
    "The default search": {},
    "`Auto`": {"attack": {"class_path": "Auto", "init_args": UNREACHABLE}},
    "`Square`": {"attack": SQUARE},
    "`Square` behind `AAA`": {"attack": SQUARE, "defenses": [{"class_path": "AAA"}]},
    "The default search, watched by `GWAD`": {"detectors": [{"class_path": "GWAD"}]},
    "The default search, watched by `SEAT`": {"detectors": [{"class_path": "SEAT"}]},
    "`Adaptive(Guided)`, refused by `Blacklight`": {
        "attack": {"class_path": "Adaptive", "init_args": {"attack": GUIDED}},
        "detectors": [{"class_path": "Blacklight", "init_args": {"reject": True}}],
    },
}


@dataclass
class Setting:
    """One model and its inputs, for Python and for the command."""

    name: str
    model: Network
    inputs: tuple[Tensor, Tensor]
    budget: int
    flags: list[str]

    def python(self, settings: dict[str, Any]) -> float:
        arguments = {name: _built(getattr(cl, name.removesuffix("s") + "s"), each) for name, each in settings.items()}
        start, benign = time.process_time(), self.inputs[0][:2]
        records = cl.evaluate(self.model, *self.inputs, budget=self.budget, benign=benign, **arguments)
        return sum(record.queries + record.overhead for record in records) / (time.process_time() - start)

    def command(self, settings: dict[str, Any]) -> float:
        """With its run folder, and without the imports, the loading of the model and the page."""
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--model.{name}={json.dumps(each)}" for name, each in settings.items()]
            flags += [f"--model.budget={self.budget}", f"--data.limit={len(self.inputs[0])}", f"--run_dir={folder}"]
            command = Attack([*self.flags, *flags, "--model.benign=2", "--trainer.enable_progress_bar=false"])
            start = time.process_time()
            command.run()
            spent, summary = time.process_time() - start, json.loads(Path(folder, "summary.json").read_text())
        return (summary["total_queries"] + summary["total_overhead"]) / spent


def _built(module: Any, given: Any) -> Any:
    """What the command makes of the same settings."""
    if isinstance(given, list):
        return [_built(module, each) for each in given]
    if not isinstance(given, dict):
        return given
    arguments = {name: _built(module, each) for name, each in given.get("init_args", {}).items()}
    return getattr(module, given["class_path"])(**arguments)


def features() -> None:
    """The bare model is the copy that the engine runs, with batch norm folded, at its best batch size."""
    small, large = third_party(), cl.load(IMAGENET_TARGET)
    flags = [f"--model.target={third_party_weights(20)}", "--model.architecture=resnet20"]
    settings = [
        Setting("CIFAR", small, cifar(small, 12), 300, ["--config=configs/attack/cifar10.yaml", *flags]),
        Setting("ImageNet", large, imagenet(large, 2), 60, ["--config=configs/attack/imagenet.yaml"]),
    ]
    bare = [best_throughput(accelerated(setting.model), setting.inputs[0][0]) for setting in settings]
    print_row("", *(f"{setting.name}, {way}" for setting in settings for way in ("Python", "command")))
    print_row("The bare model, rows/s", *(f"{rate:.0f}" for rate in bare for _ in range(2)))
    for name, feature in FEATURES.items():
        pairs = zip(settings, bare, strict=True)
        print_row(name, *(f"{way(feature) / rate:.0%}" for each, rate in pairs for way in (each.python, each.command)))
