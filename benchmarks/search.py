"""The default search beside the paper's, on the same inputs.

python benchmarks/search.py [yardstick] [budgets] [wide] [targeted] [other-models] [robust] [imagenet] [localizations]

`budgets` also draws docs/distance-by-queries.svg.
"""

import sys
import time
from pathlib import Path
from statistics import mean, median

import torch
from common import IMAGENET_SURROGATE, IMAGENET_TARGET, cifar, imagenet, print_row, third_party
from matplotlib.figure import Figure
from torch import Tensor

import cert_lightning as cl
from cert_lightning.attacks import Certifiable, PaperSearch
from cert_lightning.models import Network

PAPER_BUDGET = 10_000


def measure(
    setting: str,
    method: str,
    model: Network,
    inputs: tuple[Tensor, Tensor],
    attack: Certifiable,
    budget: int,
    **options,
) -> tuple[float, float]:
    """Print a row, and return the mean queries and the mean centre distance."""
    start = time.process_time()
    records = cl.evaluate(model, *inputs, attack=attack, budget=budget, referee_samples=0, **options)
    seconds = (time.process_time() - start) / len(records)
    won = [record for record in records if record.status == "success"]
    centers, queries = [record.center_distance for record in won], mean(record.queries for record in records)
    distances = f"{mean(centers):.2f} / {median(centers):.2f}", f"{mean(record.distance for record in won):.2f}"
    print_row(
        setting, method, f"{budget:,}", f"{len(won)} of {len(records)}", *distances, f"{queries:,.0f}", f"{seconds:.2f}"
    )
    return queries, mean(centers)


def both(setting: str, model: Network, inputs: tuple[Tensor, Tensor], budget: int = 450, seed: int = 0) -> None:
    """The default search never gets more queries than the paper's took on average."""
    queries, _ = measure(setting, "paper", model, inputs, Certifiable(search="paper"), PAPER_BUDGET, seed=seed)
    measure(setting, "default", model, inputs, Certifiable(), min(budget, int(queries)), seed=seed)


def yardstick() -> None:
    model = third_party()
    inputs = cifar(model, 100)
    for seed in range(3):
        both(f"Yardstick, seed {seed}", model, inputs, seed=seed)
    torch.manual_seed(0)
    surrogates = {
        "cifar10-resnet20": "cifar10-resnet20",
        "untrained": Network(cl.Architecture("resnet8")),
        "target": model,
    }
    for name, surrogate in surrogates.items():
        measure("Yardstick", f"default, surrogate: {name}", model, inputs, Certifiable(surrogate=surrogate), 450)


def budgets() -> None:
    model = third_party()
    inputs, figure = cifar(model, 100), Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, search, sizes in [
        ("default", "guided", (100, 200, 450, 1000, 2000)),
        ("paper", "paper", (200, 450, 2000)),
    ]:
        points = [measure("Yardstick", method, model, inputs, Certifiable(search=search), size) for size in sizes]
        axes.loglog(*zip(*points, strict=True), "o-", label=f"{method} search")
    axes.set(xlabel="Mean queries", ylabel="Mean centre distance (l2)")
    for axis, ticks in [(axes.xaxis, [100, 200, 500, 1000, 2000]), (axes.yaxis, [0.3, 0.5, 1, 2, 5, 10])]:
        axis.set_ticks(ticks, map(str, ticks))
        axis.set_ticks([], minor=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(Path(__file__).parent.parent / "docs" / "distance-by-queries.svg", metadata={"Date": None})


def wide() -> None:
    model, settings = third_party(), {"p": 0.9, "noise": cl.noise.Gaussian(0.25)}
    measure("p 0.9, sigma 0.25", "default", model, cifar(model, 100), Certifiable(**settings), 5000)
    for method, search, budget in [("default", "guided", 5000), ("paper", "paper", 100_000)]:
        measure("p 0.9, sigma 0.25", method, model, cifar(model, 20), Certifiable(search=search, **settings), budget)


def targeted() -> None:
    model = third_party()
    images, labels = cifar(model, 100)
    for method, search in [("paper", "paper"), ("default", "guided")]:
        measure(
            "Targeted", method, model, (images, labels), Certifiable(search=search), 5000, targets=(labels + 1) % 10
        )


def other_models() -> None:
    for name, model in [("ResNet-56", third_party(56)), ("cifar10-resnet20", cl.load("cifar10-resnet20"))]:
        both(name, model, cifar(model, 100))


def robust() -> None:
    for suffix in ("noise0.12", "noise0.25", "noise0.5", "trades-linf", "trades-l2"):
        model = cl.load(f"cifar10-resnet20-{suffix}")
        both(suffix, model, cifar(model, 50), PAPER_BUDGET)


def imagenet_resnet18() -> None:
    model = cl.load(IMAGENET_TARGET)
    inputs = imagenet(model, 20)
    measure("ImageNet", "default, surrogate: ResNet-34", model, inputs, Certifiable(surrogate=IMAGENET_SURROGATE), 150)
    both("ImageNet", model, inputs, 600)


def localizations() -> None:
    model = third_party()
    for localization, surrogate in [("binary", None), ("sssp", None), ("white-box", model)]:
        attack = Certifiable(search=PaperSearch(localization), surrogate=surrogate)
        measure("Yardstick", f"paper, {localization}", model, cifar(model, 13), attack, PAPER_BUDGET)


PARTS = {
    "yardstick": yardstick,
    "budgets": budgets,
    "wide": wide,
    "targeted": targeted,
    "other-models": other_models,
    "robust": robust,
    "imagenet": imagenet_resnet18,
    "localizations": localizations,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    print_row(
        "Setting", "Search", "Budget", "Certified", "Centre, mean / median", "Sample", "Queries", "CPU s an input"
    )
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
