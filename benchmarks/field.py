"""`Guided` and bounded certificates, beside the best published attacks on the same inputs.

python benchmarks/field.py [l2] [targeted] [linf] [scores] [white-box] [certified] [resnet18] [vit]

A row gives the median distance of real examples, or the inputs fooled within a radius, after so many queries.
"""

import math
import sys
from statistics import median

import torch
import torch.nn.functional as F
from common import IMAGENET_TARGET, cifar, imagenet, print_row, third_party
from torch import Tensor

import cert_lightning as cl
from cert_lightning.attacks import ADBA, NES, Attack, Certifiable, Guided, Square, TtBA
from cert_lightning.models import Network

Inputs = tuple[Tensor, Tensor]

TRADES, VIT = "cifar10-resnet20-trades-linf", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
MARKS = (100, 250, 400, 500, 1000, 2000)
RADIUS = 8 / 255


def measure(setting: str, model: Network, inputs: Inputs, attacks: list[Attack], budget: int, **options) -> None:
    for attack in attacks:
        records = cl.evaluate(model, *inputs, attack=attack, budget=budget, referee_samples=0, **options)
        records = [record for record in records if record.status != "already_wrong"]
        marks = [mark for mark in MARKS if mark <= budget]
        if attack.epsilon is None:
            cells, middle = [f"{median(nearest(record, mark) for record in records):.3g}" for mark in marks], ""
        else:
            queries = [record.queries if record.status == "success" else math.inf for record in records]
            cells, middle = [sum(count <= mark for count in queries) for mark in marks], f"{median(queries):.0f}"
        print_row(setting, type(attack).__name__, len(records), *cells, *[""] * (len(MARKS) - len(marks)), middle)


def nearest(record: cl.Record, queries: int) -> float:
    return min((distance for count, distance in record.trace if count <= queries), default=math.inf)


def l2() -> None:
    model, robust = third_party(), cl.load(TRADES)
    measure("Yardstick, l2", model, cifar(model, 50), [Guided(), TtBA()], 2000)
    measure("TRADES, l2", robust, cifar(robust, 50), [Guided(), TtBA()], 500)


def targeted() -> None:
    """Aimed at the next class, from the examples among 100 images."""
    model = third_party()
    images, labels = cifar(model, 30)
    options = {"targets": (labels + 1) % 10, "examples": cifar(model, 100)}
    measure("Yardstick, l2, targeted", model, (images, labels), [Guided(), TtBA()], 2000, **options)


def linf() -> None:
    for name, model in [("Yardstick", third_party()), ("TRADES", cl.load(TRADES))]:
        measure(f"{name}, 8/255", model, cifar(model, 50), [Guided(RADIUS, "linf"), ADBA(RADIUS)], 1000)


def scores() -> None:
    model, robust = third_party(), cl.load(TRADES)
    measure("Yardstick, l2 0.5, scores", model, cifar(model, 50), [Guided(0.5, "l2", "scores"), NES(0.5, "l2")], 1000)
    measure("TRADES, 8/255, scores", robust, cifar(robust, 50), [Guided(RADIUS, "linf", "scores"), Square()], 1000)


def white_box() -> None:
    model = cl.load(TRADES)
    images, labels = cifar(model, 50)
    measure("TRADES, 8/255, white box", model, (images, labels), [Guided(RADIUS, "linf", surrogate="target")], 1000)
    points, fooled = images, torch.zeros(len(labels), dtype=torch.bool)
    for _ in range(30):
        points = points.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(model(points), labels), points)
        points = (points + RADIUS / 4 * gradient.sign()).clamp(images - RADIUS, images + RADIUS).clamp(0, 1)
        fooled |= model(points).argmax(1) != labels
    print_row("TRADES, 8/255, white box", "PGD, 30 steps", len(labels), int(fooled.sum()), *[""] * len(MARKS))


def certified() -> None:
    model, attack = third_party(), Certifiable(0.5, norm="linf", epsilon=RADIUS)
    inputs = cifar(model, 100)
    measure("Yardstick, 8/255, p 0.5", model, inputs, [attack], 1000)
    measure("The same, behind RAND-Pre", model, inputs, [attack], 1000, defenses=[cl.defenses.RandPre()])


def large(name: str, source: str, count: int) -> None:
    model = cl.load(source)
    inputs = imagenet(model, count)
    measure(f"{name}, l2", model, inputs, [Guided(), TtBA()], 500)
    measure(f"{name}, 8/255", model, inputs, [Guided(RADIUS, "linf"), ADBA(RADIUS)], 500)


PARTS = {
    "l2": l2,
    "targeted": targeted,
    "linf": linf,
    "scores": scores,
    "white-box": white_box,
    "certified": certified,
    "resnet18": lambda: large("ImageNet ResNet-18", IMAGENET_TARGET, 16),
    "vit": lambda: large("ImageNet ViT-Tiny", VIT, 12),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    print_row("Setting", "Attack", "Inputs", *(mark for mark in MARKS), "Median queries")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
