"""Our standard attacks beside foolbox's, ART's and torchattacks', with queries counted in one shared wrapper.

pip install foolbox==3.3.4 adversarial-robustness-toolbox==1.20.1 scikit-learn six
pip install --no-deps torchattacks==3.5.1
python benchmarks/peers.py [quality] [speed]
"""

import contextlib
import math
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import mean, median

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from common import cifar, print_row, third_party
from torch import Tensor, nn

import cert_lightning as cl
from cert_lightning.models.acceleration import accelerated

INPUTS, BUDGET = 10, 2000
RADIUS = {"linf": 2 / 255, "l2": 0.5}  # for the score attacks: small enough that they need many queries
ORDER = {"linf": math.inf, "l2": 2, "l0": 0}
FOR_EVER = 100_000

Runner = Callable[[nn.Module, Tensor, Tensor], object]
np.mat = np.asmatrix  # ART's GeoDA needs it


class SpentError(BaseException):
    """Not an Exception, so that no attack can catch it."""


class Counter(nn.Module):
    """Ends a run at the budget. Given one input, it keeps each query that fooled the model from nearer than before."""

    def __init__(self, model: nn.Module, budget: int, clean: Tensor | None = None, label: int = 0, norm: str = "l2"):
        super().__init__()
        self.model, self.budget, self.clean, self.label, self.order = model, budget, clean, label, ORDER[norm]
        self.rows, self.trace, self.start = 0, [(0, 0.0, math.inf)], time.process_time()
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.rows >= self.budget:
            raise SpentError
        inputs = inputs.float().clamp(0, 1)
        with torch.no_grad():
            scores = self.model(inputs)
        if self.clean is not None:
            for row in (scores.argmax(1) != self.label)[: self.budget - self.rows].nonzero()[:, 0].tolist():
                if (distance := float((inputs[row] - self.clean).norm(self.order))) < self.trace[-1][2]:
                    self.trace.append((self.rows + row + 1, time.process_time() - self.start, distance))
        self.rows += len(inputs)
        return scores

    def run(self, runner: Runner, images: Tensor, labels: Tensor) -> "Counter":
        torch.manual_seed(0)
        np.random.seed(0)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.suppress(SpentError):
            runner(self, images, labels)
        self.seconds = time.process_time() - self.start
        return self


def ours(attack: cl.attacks.Attack) -> Runner:
    return lambda model, images, labels: cl.evaluate(model, images, labels, attack=attack, budget=BUDGET)


def with_foolbox(attack: foolbox.Attack) -> Runner:
    return lambda model, images, labels: attack.run(foolbox.PyTorchModel(model, (0, 1)), images, labels)


def with_art(kind: type, softmax: bool = False, **settings: object) -> Runner:
    def run(model: nn.Module, images: Tensor, labels: Tensor) -> object:
        network = nn.Sequential(model, nn.Softmax(1)) if softmax else model
        classifier = PyTorchClassifier(network, nn.CrossEntropyLoss(), (3, 32, 32), 10, clip_values=(0, 1))
        return kind(classifier, verbose=False, **settings).generate(images.numpy(), np.eye(10)[labels.numpy()])

    return run


def with_torchattacks(norm: str, radius: float) -> Runner:
    return lambda model, *inputs: torchattacks.Square(model, norm.capitalize(), radius, n_queries=10_000)(*inputs)


def contests() -> list[tuple[cl.attacks.Attack, dict[str, Runner]]]:
    found = []
    for norm, order in [("l2", 2), ("linf", np.inf)]:
        hop = foolbox.attacks.HopSkipJumpAttack(constraint=norm)
        square = with_art(evasion.SquareAttack, norm=order, eps=RADIUS[norm], max_iter=10_000, p_init=0.05)
        found += [
            (
                cl.attacks.HopSkipJump(norm=norm),
                {"foolbox": with_foolbox(hop), "ART": with_art(evasion.HopSkipJump, norm=order)},
            ),
            (cl.attacks.GeoDA(norm=norm), {"ART": with_art(evasion.GeoDA, norm=order, sub_dim=30, max_iter=BUDGET)}),
            (
                cl.attacks.Square(RADIUS[norm], norm),
                {"torchattacks": with_torchattacks(norm, RADIUS[norm]), "ART": square},
            ),
        ]
    boundary = {
        "foolbox": with_foolbox(foolbox.attacks.BoundaryAttack()),
        "ART": with_art(evasion.BoundaryAttack, targeted=False),
    }
    simba = with_art(evasion.SimBA, softmax=True, attack="px", epsilon=15 / 255)
    return [
        *found,
        (cl.attacks.Boundary(), boundary),
        (cl.attacks.SignOpt(), {"ART": with_art(evasion.SignOPTAttack, targeted=False)}),
        (cl.attacks.SimBA(3.0), {"ART": simba}),  # ART's has no radius, and neither gets this far
        (cl.attacks.PointWise(), {"foolbox": with_foolbox(foolbox.attacks.PointwiseAttack())}),
        (cl.attacks.CGBA(), {}),
    ]


def quality(model: nn.Module, names: list[str]) -> None:
    """One input at a time. A label attack gets a median distance, and a score attack its successes and queries."""
    images, labels = cifar(model, INPUTS)
    print_row("Attack", "Norm", "Library", "Median distance", "Successes", "Mean queries")
    runs: dict[tuple[str, str], list[Counter]] = {}
    for attack, peers in contests():
        name = type(attack).__name__
        if names and name not in names:
            continue
        for library, runner in ({"ours": ours(attack)} | peers).items():
            counters = [
                Counter(model, BUDGET, image, int(label), attack.norm).run(runner, image[None], label[None])
                for image, label in zip(images, labels, strict=True)
            ]
            print_row(name, attack.norm, library, *_result(attack, counters))
            if attack.feedback == "labels" and attack.norm == "l2":
                runs[library, name] = counters
    if not names:
        _race_to_the_best_peer(runs)


def _result(attack: cl.attacks.Attack, counters: list[Counter]) -> tuple[object, ...]:
    if attack.epsilon is None:
        return f"{median(counter.trace[-1][2] for counter in counters):.3g}", "", ""
    firsts = [next((rows for rows, _, size in c.trace if size <= attack.epsilon * 1.001), None) for c in counters]
    return "", sum(map(bool, firsts)), round(mean(rows or BUDGET for rows in firsts))


def _race_to_the_best_peer(runs: dict[tuple[str, str], list[Counter]]) -> None:
    peer = min((key for key in runs if key[0] != "ours"), key=lambda key: median(c.trace[-1][2] for c in runs[key]))
    shares = [
        next((seconds for _, seconds, size in mine.trace if size <= theirs.trace[-1][2]), math.inf) / theirs.seconds
        for mine, theirs in zip(runs["ours", "CGBA"], runs[peer], strict=True)
    ]
    print(f"\nCGBA reaches the distance of {peer[0]}'s {peer[1]} in a median {median(shares):.0%} of its time.\n")


def speed(model: nn.Module) -> None:
    """A batch of 100 inputs, stopped after 30,000 queries."""
    inputs, folded = cifar(model, 100), accelerated(model)
    hop, square = with_foolbox(foolbox.attacks.HopSkipJumpAttack()), with_torchattacks("linf", 0.5 / 255)
    print_row("Attack", "Ours, queries/s", "Peer", "Ours / peer", "Ours / peer given our folded model")
    for attack, peers in [
        (cl.attacks.HopSkipJump(), {"foolbox": hop, "ART": with_art(evasion.HopSkipJump)}),
        (cl.attacks.Square(0.5 / 255), {"torchattacks": square}),
    ]:

        def rate(runner: Runner, network: nn.Module) -> float:
            counter = Counter(network, 30_000).run(runner, *inputs)
            return counter.rows / counter.seconds

        mine = rate(ours(attack), folded)  # the wrapper hides the network, which the engine would fold itself
        for library, runner in peers.items():
            ratios = (f"{mine / rate(runner, network):.2f}" for network in (model, folded))
            print_row(type(attack).__name__, f"{mine:.0f}", library, *ratios)


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = sys.argv[1:] or ["quality", "speed"]
    if "quality" in parts:
        quality(third_party(), [name for name in parts if name not in ("quality", "speed")])
    if "speed" in parts:
        speed(third_party())
