"""The default search beside the paper's, on the same inputs.

python benchmarks/search.py [yardstick] [surrogates] [wide] [targeted] [robust] [imagenet] [localizations]
"""

import sys
from statistics import mean, median

import torch
from common import IMAGENET_SURROGATE, IMAGENET_TARGET, cifar, imagenet, print_row, third_party
from torch import Tensor

import cert_lightning as cl
from cert_lightning.attacks import Certifiable, PaperSearch
from cert_lightning.models import Network

PAPER_BUDGET = 3000


def measure(
    setting: str,
    method: str,
    model: Network,
    inputs: tuple[Tensor, Tensor],
    attack: Certifiable,
    budget: int,
    **options,
) -> float:
    """Print a row, and return the mean queries."""
    records = cl.evaluate(model, *inputs, attack=attack, budget=budget, referee_samples=0, **options)
    won = [record for record in records if record.certificate]
    centers, queries = [record.center_distance for record in won], mean(record.queries for record in records)
    distances = mean(centers), median(centers), mean(record.distance for record in won)
    print_row(setting, method, budget, len(records), len(won), *(f"{each:.2f}" for each in distances), round(queries))
    return queries


def both(setting: str, model: Network, inputs: tuple[Tensor, Tensor], budget: int = 450) -> None:
    """The default search never gets more queries than the paper's took on average."""
    queries = measure(setting, "paper", model, inputs, Certifiable(search="paper"), PAPER_BUDGET)
    measure(setting, "default", model, inputs, Certifiable(), min(budget, int(queries)))


def yardstick() -> None:
    model = third_party()
    inputs = cifar(model, 100)
    both("Yardstick", model, inputs)
    for budget in (100, 200):
        measure("Yardstick", "default", model, inputs, Certifiable(), budget)


def surrogates() -> None:
    model = third_party()
    torch.manual_seed(0)
    given = {"none": None, "untrained": Network(cl.Architecture("resnet8"))}
    for name, surrogate in (given | {name: name for name in ("cifar10-resnet20", "target")}).items():
        measure(
            "Yardstick", f"default, surrogate: {name}", model, cifar(model, 20), Certifiable(surrogate=surrogate), 450
        )


def wide() -> None:
    model, settings = third_party(), {"p": 0.9, "noise": cl.noise.Gaussian(0.25)}
    for method, search in [("paper", "paper"), ("default", "guided")]:
        measure("p 0.9, sigma 0.25", method, model, cifar(model, 20), Certifiable(search=search, **settings), 5000)


def targeted() -> None:
    model = third_party()
    images, labels = cifar(model, 15)
    options = {"targets": (labels + 1) % 10, "examples": cifar(model, 100)}
    for method, search in [("paper", "paper"), ("default", "guided")]:
        measure("Targeted", method, model, (images, labels), Certifiable(search=search), 2000, **options)


def robust() -> None:
    for suffix in ("noise0.25", "trades-linf"):
        model = cl.load(f"cifar10-resnet20-{suffix}")
        both(suffix, model, cifar(model, 20), 1000)


def imagenet_resnet18() -> None:
    model = cl.load(IMAGENET_TARGET)
    inputs = imagenet(model, 8)
    measure("ImageNet", "default", model, inputs, Certifiable(), 300)
    measure("ImageNet", "default, surrogate: ResNet-34", model, inputs, Certifiable(surrogate=IMAGENET_SURROGATE), 150)


def localizations() -> None:
    model = third_party()
    for localization, surrogate in [("binary", None), ("sssp", None), ("white-box", "target")]:
        attack = Certifiable(search=PaperSearch(localization), surrogate=surrogate)
        measure("Yardstick", f"paper, {localization}", model, cifar(model, 13), attack, PAPER_BUDGET)


PARTS = {
    "yardstick": yardstick,
    "surrogates": surrogates,
    "wide": wide,
    "targeted": targeted,
    "robust": robust,
    "imagenet": imagenet_resnet18,
    "localizations": localizations,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    print_row(
        "Setting", "Search", "Budget", "Inputs", "Certified", "Mean centre", "Median centre", "Example", "Queries"
    )
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
