"""GWAD against attacks that it was not trained on, on a model and on images that it has not met either."""

import sys

import torch
from common import cifar, print_row, third_party

import cert_lightning as cl
from cert_lightning.data import CIFAR10
from cert_lightning.detectors.gwad import WINDOW
from cert_lightning.query.benign import Benign

BUDGET, BENIGN, RATE = 500, 4000, 0.001
LASTING = 0.002  # a radius at which score attacks seldom end early


class WithFiller(cl.attacks.Attack):
    """Sends each query among three ordinary images, at a random place."""

    def __init__(self, attack, filler):
        self.attack, self.filler = attack, filler

    def run(self, problem):
        steps, answers, generator = self.attack.run(problem), None, problem.stream("filler")
        while True:
            queries = steps.send(answers)
            mixed = self.filler[torch.randint(len(self.filler), (4 * len(queries),), generator=generator)]
            places = 4 * torch.arange(len(queries)) + torch.randint(4, (len(queries),), generator=generator)
            answers = (yield mixed.index_copy(0, places, queries))[places]


def row(name, attack, budget, **guards):
    records = cl.evaluate(model, images, labels, attack=attack, budget=budget, referee_samples=0, **guards)
    long = [record for record in records if record.queries >= WINDOW + 2]
    caught = [sum(record.detections[each].flagged > 0 for record in long) for each in records[0].detections]
    print_row(name, len(long), *caught)
    return records[0].detections


if __name__ == "__main__":
    model, data, kinds = third_party(), CIFAR10(), cl.attacks
    images, labels = cifar(model, int(sys.argv[1]) if sys.argv[1:] else 6)
    benign = torch.stack([model.domain.read(example.source) for example in data.test_examples[-BENIGN:]])
    calibrated, _ = cl.detectors.GWAD(false_positive_rate=RATE).prepare(model, Benign([each.clone for each in benign]))
    detectors = [cl.detectors.GWAD(), calibrated, cl.detectors.GWAD(screened=True)]
    print_row("Attack", f"Runs of 258 queries or more, of {len(images)}", "GWAD", "Calibrated", "Screened")
    found = row("Guided", kinds.Guided(), BUDGET, detectors=detectors, benign=benign[BENIGN // 2 :])
    for name in ("Certifiable", "TtBA", "CGBA", "GeoDA", "QEBA", "SurFree", "ADBA", "RayS", "Opt"):
        row(name, getattr(kinds, name)(), BUDGET, detectors=detectors)
    for name in ("Square", "Bandit", "SignHunter", "ZOSignSGD"):
        row(name, getattr(kinds, name)(LASTING), BUDGET, detectors=detectors)
    row("HopSkipJump with filler", WithFiller(kinds.HopSkipJump(), benign), 3 * BUDGET, detectors=detectors)
    print_row("False positives", found["GWAD"].benign, *(each.false_positives for each in found.values()))
    print_row("Repeated shots", found["GWAD"].shots, *(each.flagged_shots for each in found.values()))
