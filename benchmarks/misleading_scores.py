"""What AAA costs Square and Auto: attacks on `cifar10-resnet20`. Arguments: inputs, and the radius in 255ths."""

import sys
from statistics import median

from common import cifar, print_row

import cert_lightning as cl

INPUTS, RADIUS = map(int, sys.argv[1:] or (30, 8))
BUDGET, EPSILON = 1000, RADIUS / 255
ATTACKS = {
    "Square": cl.attacks.Square(EPSILON),
    "Auto": cl.attacks.Auto(epsilon=EPSILON, certify=None),
    "Auto, labels only": cl.attacks.Auto(epsilon=EPSILON, certify=None, labels_only=True),
}
DEFENSES = {"none": [], "linear": [cl.defenses.AAA()], "sine": [cl.defenses.AAA("sine")]}

if __name__ == "__main__":
    model = cl.load("cifar10-resnet20")
    images, labels = cifar(model, INPUTS)
    print_row("Attack", "AAA", f"Fooled in 100 queries, of {len(images)}", "In 250", "In 1,000", "Median queries")
    for name, attack in ATTACKS.items():
        for form, defenses in DEFENSES.items():
            if attack.feedback == "labels" and form != "linear":
                continue  # the labels are the same
            records = cl.evaluate(model, images, labels, attack=attack, budget=BUDGET, defenses=defenses)
            queries = [record.queries_to_fool or float("inf") for record in records]
            print_row(
                name, form, *(sum(each <= most for each in queries) for most in (100, 250, BUDGET)), median(queries)
            )
