"""The paper's ways to find a first centre (Algorithms 2 to 4)."""

from collections.abc import Iterator
from itertools import chain, count, islice

import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.paper.rpq import ParallelQuery
from cert_lightning.attacks.certifiable.surrogate import Surrogate, margin
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.query.attack import Problem, Steps


def first_passing(query: ParallelQuery, centers: Iterator[Tensor], tries: int) -> Steps[Tensor | None]:
    for center in islice(centers, tries):
        reading = yield from query.read(center, decide_only=True)
        if reading.passed:
            return center
        if not query.affordable():
            break
    return None


def random_centers(problem: Problem) -> Iterator[Tensor]:
    """Uniform points of the input space, after any examples of the target class."""
    generator, domain = problem.stream("start"), problem.domain
    uniform = (torch.empty_like(problem.clean).uniform_(domain.low, domain.high, generator=generator) for _ in count())
    return chain(problem.examples, uniform)


def bisect(query: ParallelQuery, outer: Tensor, steps: int, tolerance: float) -> Steps[Tensor]:
    """The passing centre nearest the input, on the line from the input to `outer`."""
    inner = query.problem.clean
    for _ in range(steps):
        if (outer - inner).norm() <= tolerance or not query.affordable():
            break
        middle = yield from query.read((inner + outer) / 2, decide_only=True)
        if middle.passed:
            outer = middle.center
        else:
            inner = middle.center
    return outer


def ascending_centers(
    query: ParallelQuery, surrogate: Surrogate, white_box: bool, growth: float, steps: int, step_size: float
) -> Iterator[Tensor]:
    """The input, then sign-gradient ascent under noise in a box that starts at `growth` and grows by it.

    SSSP climbs the distance between the features of the centre and of the input, under the same noise.
    The white-box form climbs the margin instead.
    """
    problem, noise = query.problem, query.certifier.noise
    clean, clip, generator = problem.clean, problem.domain.clip, problem.stream("start")
    center = clean
    yield center
    for round_ in count(2):
        draws = noise.sample((min(query.samples, 4 * chunk_rows(clean)), *clean.shape), generator)
        anchors = None if white_box else surrogate(clip(clean + draws))

        def objective(inputs: Tensor, rows: slice, anchors: Tensor | None = anchors) -> Tensor:
            outputs = surrogate.forward(inputs)
            return margin(outputs, problem.goal) if anchors is None else (outputs - anchors[rows]).norm(dim=1)

        if center is clean:  # the feature distance has no gradient at the input itself
            center = clip(clean + step_size * torch.randn(clean.shape, generator=generator).sign() / 2)
        for _ in range(steps):
            slope = surrogate.gradients(clip(center + draws), objective).sum(0)
            offset = center + step_size * slope.sign() - clean
            center = clip(clean + offset.clamp(-round_ * growth, round_ * growth))
        yield center
