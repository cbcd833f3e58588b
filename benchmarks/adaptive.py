"""The yardstick behind five rejecting detectors, at their usual thresholds.

python benchmarks/adaptive.py
"""

from statistics import median

import torch
from common import cifar, print_row, third_party

import cert_lightning as cl
from cert_lightning.attacks import Adaptive, Certifiable, Guided

DETECTORS = ("Blacklight", "PIHA", "StatefulDetection", "NearestNeighbor", "NoiseDetector")
CONTESTS = {  # each with its number of inputs and its budget
    "Adaptive(Guided), l2 1.5": (Adaptive(Guided(1.5)), 100, 1000),
    "Guided, l2 1.5": (Guided(1.5), 20, 1000),
    "Certifiable, smooth noise": (Certifiable(noise=cl.noise.Smooth()), 20, 450),
    "Certifiable, white noise": (Certifiable(), 10, 450),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    model, detectors = third_party(), [getattr(cl.detectors, name)(reject=True) for name in DETECTORS]
    print_row("Attack", "Inputs", "Successes", "Median l2", "Median queries", "Queries flagged", "Upheld by verify")
    for name, (attack, count, budget) in CONTESTS.items():
        records = cl.evaluate(model, *cifar(model, count), attack=attack, detectors=detectors, budget=budget)
        won = [record for record in records if record.status == "success"]
        flagged = sum(record.flagged_queries for record in records) / sum(record.queries for record in records)
        checks = (cl.verify(each.certificate, model, samples=300, detectors=detectors, seed=0) for each in won)
        print_row(
            name,
            count,
            len(won),
            f"{median(record.l2_distance for record in won):.2f}" if won else "-",
            f"{median(record.queries for record in records):.0f}",
            f"{flagged:.1%}",
            sum(check.verdict == "confirmed" for check in checks) if attack.certifies else "-",
        )
