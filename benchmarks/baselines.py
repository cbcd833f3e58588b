"""Every standard attack on the yardstick model, with 10,000 queries.

python benchmarks/baselines.py paper|tight [NAME ...]

`paper` takes the paper's radii, and `tight` radii at which random noise fails.
"""

import sys
from statistics import mean, median

import torch
from common import cifar, print_row, third_party

import cert_lightning as cl
from cert_lightning.attacks.baseline import Baseline

RADII = {"paper": {"linf": 0.1, "l2": 5.0}, "tight": {"linf": 8 / 255, "l2": 1.0}}
INPUTS, BUDGET = 30, 10_000


def attacks(radii: dict[str, float]) -> list[cl.attacks.Attack]:
    kinds = [kind for kind in map(vars(cl.attacks).get, cl.attacks.__all__) if issubclass(kind, Baseline)]
    kinds.sort(key=lambda kind: (kind is not cl.attacks.RandomSearch, kind.feedback != "scores", kind.__name__))
    return [kind(radius, norm) for norm, radius in radii.items() for kind in kinds if norm in kind.norms]


if __name__ == "__main__":
    torch.set_num_threads(1)
    setting, *names = sys.argv[1:]
    model = third_party()
    inputs = cifar(model, INPUTS)
    sparse = [cl.attacks.PointWise(), cl.attacks.SparseEvo()] if setting == "paper" else []
    print_row("Attack", "Norm", "Successes", "Mean queries", "Median queries", "l2 distance", "Survive saving")
    for attack in attacks(RADII[setting]) + sparse:
        if names and type(attack).__name__ not in names:
            continue
        records = cl.evaluate(model, *inputs, attack=attack, budget=BUDGET)
        cells = [""] * 4
        if won := [record for record in records if record.status == "success"]:
            queries = [record.queries for record in won]
            distance, saved = mean(record.l2_distance for record in won), sum(record.saved_frequency for record in won)
            cells = [round(mean(queries)), round(median(queries)), f"{distance:.2f}", f"{saved:.0f}"]
        print_row(type(attack).__name__, attack.norm, len(won), *cells)
