"""The only issuer of certificates."""

from dataclasses import replace

from torch import Tensor

from cert_lightning.certify.sampler import Sampler, chunk_rows
from cert_lightning.certify.sequential import SequentialTest, flawless_samples, typical_samples
from cert_lightning.core.devices import CPU
from cert_lightning.core.streams import stream_on
from cert_lightning.query.attack import Problem, Steps
from cert_lightning.query.certificate import Certificate, Evidence


def level_of_try(alpha: float, attempt: int) -> float:
    """Try 1, 2, 3, ... gets 1/2, 1/6, 1/12, ... of alpha, and these add up to 1."""
    return alpha / (attempt * (attempt + 1))


class Certifier:
    """Tests centres for one input, on samples that nothing else has seen."""

    def __init__(self, problem: Problem, sampler: Sampler, p: float, alpha: float, scores: bool = False) -> None:
        self.problem, self.p, self.alpha = problem, p, alpha
        self.scores = scores  # whether the search's own queries get scores. A try's get labels.
        self.sampler, self.noise = sampler.to(problem.device), sampler.noise  # the searches draw with it too
        self.generator = stream_on(problem.device, problem.stream("certifier"))
        self.tries = 0
        self.rpqs = 0  # centres at which the searches and the certifier queried
        self.last_test = SequentialTest(p, alpha, p)

    def cost(self, rate: float) -> float:
        """About how many queries the next try takes at a centre with this success rate."""
        return typical_samples(rate, self.p, level_of_try(self.alpha, self.tries + 1))

    def is_out_of_reach(self) -> bool:
        """Whether the next try would run out of queries even if every sample succeeded."""
        return self.problem.remaining() < flawless_samples(self.p, level_of_try(self.alpha, self.tries + 1))

    def test(self, center: Tensor, expected: float, limit: int, optimism: float = 1.5) -> Steps[Certificate | None]:
        """Try a centre whose rate is thought to be `expected`, and give up once `limit` queries will not do."""
        problem = self.problem
        self.tries += 1
        self.rpqs += 1
        sampler = replace(self.sampler, center=center.clone())
        test = self.last_test = SequentialTest(self.p, level_of_try(self.alpha, self.tries), expected)
        limit = min(limit, problem.remaining())
        while not test.passed:
            needed, left = test.fewest_to_pass(), limit - test.samples
            if needed > left or not test.could_pass(left, optimism):
                return None
            # Never more than doubling the count lets a hopeless try end early.
            samples = sampler.draw(min(needed, max(8, test.samples), chunk_rows(center)), self.generator)
            with problem.independently():
                fooled = list(map(problem.goal.is_met, (yield samples).tolist()))
            test.add(sum(fooled), len(fooled))
        bound, sampler = test.lower_bound(), sampler.to(CPU)
        return Certificate(
            sampler=sampler,
            tested_center=sampler.center.clone(),
            goal=problem.goal,
            p=self.p,
            alpha=self.alpha,
            lower_bound=bound,
            evidence=Evidence(self.tries, test.level, test.successes, test.samples, bound),
            target=problem.target,
            attached=problem.attached,
        )
