"""Attacks, defenses and detectors, as shares of the bare model's throughput."""

import json
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from baselines import attacks
from common import IMAGENET_TARGET, cifar, imagenet, print_row, third_party, third_party_weights
from timing import ROOT, best_throughput, run_command, seconds
from torch import Tensor

import cert_lightning as cl
from cert_lightning.cli.lightning import Attack
from cert_lightning.data import CIFAR10, LibriSpeech
from cert_lightning.models.acceleration import accelerated
from cert_lightning.query.benign import Benign

CIFAR_FLAGS = ["--config=configs/attack/cifar10.yaml", f"--model.target={third_party_weights(20)}"]
CIFAR_FLAGS += ["--model.architecture=resnet20"]
DETECTORS = [name for name in cl.detectors.__all__ if name != "Detector"]


@dataclass
class Setting:
    """One model and its inputs, for Python and for the command."""

    name: str
    model: Any
    inputs: Any
    labels: Any
    flags: list[str]
    enrolments: Any = None

    def bare(self) -> tuple[float, float]:
        """The throughput of the plain module, and of the folded copy that the engine runs."""
        plain = getattr(self.model, "inner", self.model)
        examples = self.inputs[:1] if self.enrolments is None else self.inputs  # clips differ in length

        def rate(module: Any) -> float:
            return len(examples) / sum(1 / best_throughput(module, example) for example in examples)

        folded, plain_rate = accelerated(plain), rate(plain.eval())
        return plain_rate, plain_rate if folded is plain else rate(folded)

    def python(self, **settings: Any) -> float:
        records: list[cl.Record] = []
        run = partial(cl.evaluate, self.model, self.inputs, self.labels, enrolments=self.enrolments, **settings)
        spent = seconds(lambda: records.extend(run()))
        return sum(record.queries + record.overhead for record in records) / spent

    def command(self, *flags: str, limit: int | None = None) -> float:
        """With a `limit`, a whole process. Without, the same work less the imports and the page."""
        with tempfile.TemporaryDirectory() as folder:
            arguments = [*self.flags, *flags, f"--data.limit={limit or len(self.inputs)}", f"--run_dir={folder}"]
            arguments.append("--trainer.enable_progress_bar=false")
            spent = run_command("attack", *arguments)[0] if limit else seconds(lambda: Attack(arguments).run())
            summary = json.loads((Path(folder) / "summary.json").read_text())
        return (summary["total_queries"] + summary["total_overhead"]) / spent


def small(count: int) -> Setting:
    return Setting("CIFAR ResNet-20", third_party(), *cifar(third_party(), count), CIFAR_FLAGS)


def large(count: int) -> Setting:
    model = cl.load(IMAGENET_TARGET)
    return Setting("ImageNet ResNet-18", model, *imagenet(model, count), ["--config=configs/attack/imagenet.yaml"])


def speech(count: int) -> Setting:
    sys.path.append(str(ROOT))
    from examples.voice_encoder import VoiceEncoder

    data = LibriSpeech(subset="test-clean", limit=count)
    clips, enrolments = ([data.domain.read(trial[column]) for trial in data.chosen()] for column in (1, 3))
    flags = ["--config=configs/attack/librispeech-small.yaml", "--model.target=examples.voice_encoder:VoiceEncoder"]
    flags += ["--model.threshold=0.714", "--model.attack.surrogate=null", "--data.test_share=1"]
    return Setting("Voice encoder", cl.Verifier(VoiceEncoder(), threshold=0.714), clips, [1] * count, flags, enrolments)


def images() -> None:
    searches((small(50), 0.025, 200), (large(2), 0.025, 6))


def clips() -> None:
    """The command takes the same clips, since their lengths set the bare model's speed."""
    searches((speech(8), 0.0003, 8))


def searches(*cases: tuple[Setting, float, int]) -> None:
    """Each case has a sigma, and the number of inputs for the command."""
    print_row("Model", "Search", "Through", "Inputs", "Rows/s", "Of the plain model", "Of the folded model")
    for setting, sigma, limit in cases:
        for search in ("guided", "paper"):
            plain, folded = setting.bare()
            attack = cl.attacks.Certifiable(noise=cl.noise.Gaussian(sigma), search=search)
            python = setting.python(attack=attack, budget=700)
            command = setting.command(f"--model.attack.search={search}", "--model.budget=700", limit=limit)
            for way, count, rate in [("Python", len(setting.inputs), python), ("command", limit, command)]:
                print_row(
                    setting.name, search, way, count, f"{rate:,.0f}", f"{rate / plain:.0%}", f"{rate / folded:.0%}"
                )


def compare(features: dict[str, tuple[dict[str, Any], list[str]]]) -> None:
    """Each feature's arguments for Python and flags for the command, as shares of the folded model."""
    sizes = [(setting, budget, setting.bare()[1]) for setting, budget in ((small(30), 150), (large(2), 30))]
    print_row("", *(f"{setting.name}, {way}" for setting, *_ in sizes for way in ("Python", "command")))
    for name, (settings, flags) in features.items():
        cells = []
        for setting, budget, bare in sizes:
            try:
                rates = (
                    setting.python(budget=budget, referee_samples=0, **settings),
                    setting.command(*flags, f"--model.budget={budget}", "--model.referee_samples=0"),
                )
                cells += [f"{rate / bare:.0%}" for rate in rates]
            except cl.UsageError:  # its network takes small images only
                cells += ["-", "-"]
        print_row(name, *cells)


def standard_attacks() -> None:
    """Radii so small that no attack ends early."""
    chosen = {type(attack).__name__: attack for attack in attacks({"linf": 1e-4, "l2": 1e-3})}
    features = {}
    for name, attack in (chosen | {"PointWise": cl.attacks.PointWise(), "SparseEvo": cl.attacks.SparseEvo()}).items():
        arguments = {"epsilon": attack.epsilon, "norm": attack.norm} if name in chosen else {}
        features[name] = (
            {"attack": attack},
            [f"--model.attack={json.dumps({'class_path': name, 'init_args': arguments})}"],
        )
    compare(features)


def guards() -> None:
    """Under the certifiable attack. A defense's or detector's own calls of the model count as rows."""
    features: dict[str, tuple[dict[str, Any], list[str]]] = {"None": ({}, [])}
    for kind, names in (("defenses", ["RandPre", "RandPost", "Denoised", "Smoothed"]), ("detectors", DETECTORS)):
        for name in names:
            arguments = {"votes": 3, "alpha": 0.25, "radius_samples": 0} if name == "Smoothed" else {}
            flag = f"--model.{kind}={json.dumps([{'class_path': name, 'init_args': arguments}])}"
            features[name] = {kind: [getattr(getattr(cl, kind), name)(**arguments)]}, [flag, "--model.benign=2"]
    compare(features)


def detectors() -> None:
    """Milliseconds a query, for 320 noisy copies of a test image that come 16 at a time."""
    stored = [partial(cl.Images().read, example.source) for example in CIFAR10().examples(train=True)]
    settings = small(1), large(1)
    streams = [
        setting.inputs[0] + 0.025 * torch.randn(count, *setting.inputs[0].shape)
        for setting, count in zip(settings, (320, 32), strict=True)
    ]

    def milliseconds(detector: Any, queries: Tensor) -> str:
        batches = queries.clamp(0, 1).split(16)
        detector.watch(None)(batches[0][:1])
        watcher = detector.watch(None)
        return f"{1000 * seconds(lambda: list(map(watcher, batches))) / len(queries):.3g}"

    print_row("Detector", "5,000 stored", "50,000 stored", "224 pixels, none stored", "False positives, 50,000 images")
    for name in DETECTORS:
        kind, models = (
            getattr(cl.detectors, name),
            [torch.no_grad()(accelerated(setting.model)) for setting in settings],
        )
        stateful = hasattr(kind, "prefill")
        filled = [kind(prefill=count) if stateful else kind() for count in (5000, 50_000)]
        cells = [milliseconds(detector.prepare(models[0], Benign(stored))[0], streams[0]) for detector in filled]
        cells.append(milliseconds(kind().prepare(models[1], Benign())[0], streams[1]))
        flags = torch.cat(list(map(kind().watch(None), Benign(stored).batches()))) if stateful else None
        print_row(name, *cells, "-" if flags is None else f"{flags.float().mean():.3%}")


def scaling() -> None:
    print_row("Inputs", "Seconds", "Peak memory, MB")
    for limit in (200, 2000):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--model.budget=30", "--model.referee_samples=0", "--model.detectors=[Blacklight]"]
            spent, peak = run_command("attack", *CIFAR_FLAGS, *flags, f"--data.limit={limit}", f"--run_dir={folder}")
        print_row(limit, f"{spent:.0f}", f"{peak:,.0f}")


PARTS = {
    "images": images,
    "clips": clips,
    "standard": standard_attacks,
    "guards": guards,
    "detectors": detectors,
    "scaling": scaling,
}
