"""What an extracted copy saves the default search as its surrogate. Arguments: the copies' weights files."""

import sys
from statistics import median

from common import cifar, print_row

import cert_lightning as cl

INPUTS, EPSILON, BUDGET = 30, 0.5, 500

if __name__ == "__main__":
    model = cl.load("cifar10-resnet20")
    images, labels = cifar(model, INPUTS)
    print_row(
        "Surrogate", f"Fooled within l2 {EPSILON} in 25 queries, of {INPUTS}", "In 100", "In 500", "Median queries"
    )
    for surrogate in [None, *sys.argv[1:]]:
        attack = cl.attacks.Guided(EPSILON, surrogate=surrogate)
        queries = [
            each.queries_to_fool or float("inf")
            for each in cl.evaluate(model, images, labels, attack=attack, budget=BUDGET)
        ]
        print_row(surrogate, *(sum(each <= most for each in queries) for most in (25, 100, BUDGET)), median(queries))
