"""Randomized smoothing (Cohen, Rosenfeld and Kolter, 2019)."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from scipy.special import bdtr, ndtri
from torch import Generator, Tensor

from cert_lightning.certify import confidence
from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.certify.noise import Gaussian
from cert_lightning.certify.sampler import chunk_rows, chunks
from cert_lightning.core.errors import require
from cert_lightning.core.streams import stream
from cert_lightning.domains.inputs import Inputs
from cert_lightning.models.identity import Model
from cert_lightning.query.checks import connected
from cert_lightning.query.guards import Ask, Defense
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.targets import Target, as_target
from cert_lightning.targets.outputs import labels_of


@dataclass
class Smoothed(Defense):
    """Answers with the majority over noisy copies, and abstains unless its lead is significant.

    A model that returns scores gives the shares of the vote as scores.

    Args:
        sigma: The noise's standard deviation. The model should be trained under it.
        votes: Copies for each prediction. Together they are one query.
        alpha: The chance that a prediction is not the true majority, and that a radius is too large.
        radius_samples: Further copies of each clean input, which certify its radius. With 0 there is none.
    """

    random = True
    abstains = True
    independent_rows = True

    sigma: float = 0.25
    votes: int = 100
    alpha: float = 0.001
    radius_samples: int = field(default=1000, repr=False)  # it changes no answer

    def __post_init__(self) -> None:
        self.sigma = float(self.sigma)
        self.noise = Gaussian(self.sigma)
        require(0 < self.alpha < 1, f"alpha must lie strictly between 0 and 1, not {self.alpha}")
        require(2.0 ** (1 - self.votes) <= self.alpha, f"with {self.votes} votes every answer would be an abstention")
        require(self.radius_samples >= 0, f"radius_samples cannot be {self.radius_samples}")

    def certify(
        self, model: Model | Target, inputs: Any, seed: int = 0, batch_size: int | None = None
    ) -> list[tuple[int, float | None]]:
        """Each input's prediction, which is -1 for an abstention, and its certified l2 radius if it has one."""

        def job(index: int) -> Job[tuple[int, int, float | None]]:
            oracle = Oracle(connection, Ledger(budget=0), domain, partial(stream, seed, index), [self])
            yield from oracle.open(examples[index], {})
            label = int(labels_of((yield from oracle.repeat(oracle.clean, 1))))
            return index, label, None if label == NO_ANSWER else (yield from oracle.certified_radius(label))

        target = as_target(model)
        examples = Inputs(inputs, target.domain)
        with connected(target, examples[0], domain := examples.domain, batch_size) as connection:
            results = sorted(Scheduler[Any](connection).run(map(job, range(len(examples)))))
        return [(label, radius) for _, label, radius in results]

    def answer(self, inputs: Tensor, generator: Generator, ask: Ask) -> Job[Tensor]:
        answers = []
        for part in inputs.split(max(1, chunk_rows(inputs[0]) // self.votes)):
            labels, classes = yield from self._vote(part, self.votes, generator, ask)
            answers.append(self._predict(labels, classes))
        return torch.cat(answers)

    def radius(self, example: Tensor, label: int, generator: Generator, ask: Ask) -> Job[float | None]:
        """`label` was chosen on other copies than these."""
        if not self.radius_samples:
            return None
        labels, _ = yield from self._vote(example[None], self.radius_samples, generator, ask)
        share = confidence.lower_bound(int((labels == label).sum()), self.radius_samples, self.alpha)
        return self.sigma * float(ndtri(share)) if share > 0.5 else None

    def _vote(self, inputs: Tensor, count: int, generator: Generator, ask: Ask) -> Job[tuple[Tensor, int | None]]:
        """The labels of each input's copies, and the number of classes if the model shows it."""
        labels = []
        for copies in chunks(count, inputs):
            outputs = yield from ask(self.noise.sample((copies, *inputs.shape), generator).add_(inputs).flatten(0, 1))
            labels.append(labels_of(outputs).view(copies, -1))
        return torch.cat(labels).T, outputs.shape[1] if outputs.ndim == 2 else None

    def _predict(self, labels: Tensor, classes: int | None) -> Tensor:
        counts = F.one_hot(labels - NO_ANSWER, 1 + (classes or max(2, int(labels.max()) + 1))).sum(1)
        top, winners = counts.topk(2)
        two_sided = 2 * torch.from_numpy(bdtr(top[:, 1].numpy(), top.sum(1).numpy(), 0.5))
        winner = (winners[:, 0] + NO_ANSWER).masked_fill_(two_sided > self.alpha, NO_ANSWER)
        if classes is None:
            return winner
        return (counts[:, 1:] / self.votes).masked_fill_(winner[:, None] == NO_ANSWER, torch.nan)
