"""A target, a defense, a detector, a search and an attack of one's own. docs/extending.md runs them from YAML."""

import torch

import cert_lightning as cl


class Brightness(cl.targets.Target):
    classes = ("dark", "bright")

    def __init__(self, threshold: float = 0.52):
        self.threshold = threshold

    def predict(self, batch):
        return batch.mean((1, 2, 3)) > self.threshold


class Posterize(cl.defenses.Defense):
    def __init__(self, levels: int = 15):
        self.levels = levels

    def before(self, inputs, generator):
        return (inputs * self.levels).round() / self.levels


class Saturation(cl.detectors.Detector):
    def __init__(self, reject: bool = False):
        self.reject = reject

    def watch(self, generator):
        return lambda queries: (queries == 1).flatten(1).float().mean(1) > 0.5


class Brighten(cl.attacks.Search):
    def __init__(self, step: float = 0.02):
        self.step = step

    def run(self, certifier, surrogate):
        problem = certifier.problem
        center = problem.clean
        while center.min() < 1:
            center = problem.domain.clip(center + self.step)
            if problem.goal.met((yield center[None])):
                return (yield from certifier.test(center, expected=0.8, limit=100))


class RandomCorners(cl.attacks.Attack):
    norm = "linf"
    epsilon = 16 / 255  # the engine ends the attack at its first confirmed success within this

    def run(self, problem):
        generator = problem.stream("attack")
        while True:
            signs = torch.randn(16, *problem.clean.shape, generator=generator).sign()
            yield problem.clean + self.epsilon * signs


if __name__ == "__main__":
    (record,) = cl.evaluate(Brightness(0.505), torch.full((1, 3, 8, 8), 0.5), attack=RandomCorners(), budget=200)
    print(record.status, record.queries, record.distance)
