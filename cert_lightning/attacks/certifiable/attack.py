"""The certifiable attack (Hong et al., 2024): search, certify, then sample until an example works."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier, level_of_try
from cert_lightning.attacks.certifiable.guided import GuidedSearch
from cert_lightning.attacks.certifiable.paper import PaperSearch
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.certify.certificate import Certificate
from cert_lightning.certify.denoising import DiffusionDenoiser
from cert_lightning.certify.noise import Gaussian, Noise
from cert_lightning.errors import require
from cert_lightning.models.identity import Model
from cert_lightning.query.attack import Attack, Outcome, Problem, Steps

DEFAULT_NOISE = Gaussian(0.025)
SEARCHES: dict[str, type[Search]] = {"guided": GuidedSearch, "paper": PaperSearch}


class Certifiable(Attack):
    """Finds a distribution whose samples provably fool the model.

    Args:
        p: The success probability to prove.
        noise: The distribution around the centre, by default Gaussian with sigma 0.025.
        alpha: The chance of a false certificate, over the whole run for one input.
        search: How the centre is found.
        surrogate: A model of the attacker's own that guides the search, or its name.
        epsilon: A certificate counts as a success only if its centre is this near, in l2.
        share_alpha: Divide alpha among the inputs, so that it covers all certificates together.
        denoiser: Denoises every sample, and is part of the certificate. A name gives its one-step form.
    """

    certifies = True

    def __init__(
        self,
        p: float = 0.1,
        noise: Noise | None = None,
        alpha: float = 0.001,
        search: Literal["guided", "paper"] | Search = "guided",
        surrogate: str | Model | None = None,
        epsilon: float | None = None,
        share_alpha: bool = False,
        denoiser: DiffusionDenoiser | str | None = None,
    ) -> None:
        require(0 < p < 1, f"p must lie strictly between 0 and 1, not {p}")
        require(0 < alpha < 1, f"alpha must lie strictly between 0 and 1, not {alpha}")
        require(epsilon is None or epsilon >= 0, f"epsilon cannot be {epsilon}")
        require(
            noise is None or isinstance(noise, Noise),
            f"noise must be a family such as Gaussian(0.025), not {noise}",
        )
        require(isinstance(search, Search) or search in SEARCHES, f"search must be one of {', '.join(SEARCHES)}")
        self.p, self.alpha, self.epsilon, self.share_alpha = p, alpha, epsilon, share_alpha
        self.noise = noise or DEFAULT_NOISE
        self.search = SEARCHES[search]() if isinstance(search, str) else search
        self.surrogate = self.search.choose_surrogate(None if surrogate is None else Surrogate(surrogate))
        self.denoiser = DiffusionDenoiser(denoiser) if isinstance(denoiser, str) else denoiser

    def check(self, budget: int, run_size: int) -> None:
        alpha = self._alpha(run_size)
        flawless_test = math.ceil(math.log(level_of_try(alpha, 1)) / math.log(self.p))
        fewest = self.search.fewest_queries(self.p, alpha) + flawless_test
        require(
            budget >= fewest,
            f"a budget of {budget} cannot prove p = {self.p:g}: that takes {fewest} queries or more",
        )

    def check_input(self, example: Tensor) -> None:
        if self.surrogate:
            self.surrogate.check(example)
        if self.denoiser:
            self.denoiser.helper.check(example)

    def to(self, device: torch.device) -> None:
        for helper in (self.surrogate, self.denoiser and self.denoiser.helper):
            if helper:
                helper.to(device)

    def surrogate_identity(self) -> dict[str, Any] | None:
        return self.surrogate.identity if self.surrogate else None

    def sampler_identity(self) -> dict[str, Any] | None:
        return self.denoiser.fields() if self.denoiser else None

    def run(self, problem: Problem) -> Steps[Outcome]:
        certifier = Certifier(problem, self.noise, self.p, self._alpha(problem.run_size), self.denoiser)
        certificate = yield from self.search.run(certifier, self.surrogate)
        if certificate is None:
            return Outcome(certifier.alpha, certifier.rpqs)
        example = yield from _working_sample(problem, certificate)
        return Outcome(certifier.alpha, certifier.rpqs, certificate, certifier.witness if example is None else example)

    def _alpha(self, run_size: int) -> float:
        return self.alpha / run_size if self.share_alpha else self.alpha


def _working_sample(problem: Problem, certificate: Certificate) -> Steps[Tensor | None]:
    """The paper's Phase III. It returns None if the budget ends first."""
    generator = problem.stream("example")
    while problem.remaining():
        sample = certificate.sampler.draw(1, generator)
        if problem.goal.met((yield sample)):
            return sample[0]
    return None
