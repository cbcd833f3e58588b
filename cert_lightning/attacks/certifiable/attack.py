"""The certifiable attack (Hong et al., 2024): search for a centre, and certify it."""

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import torch
from scipy.special import ndtri
from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier, level_of_try
from cert_lightning.attacks.certifiable.paper import PaperSearch
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.certifiable.surrogate import Sources, as_surrogate
from cert_lightning.attacks.guided.search import GuidedSearch
from cert_lightning.certify.bound import Bound
from cert_lightning.certify.noise import FAMILIES, Gaussian, Noise, Smooth
from cert_lightning.certify.sampler import Sampler, usual_steps
from cert_lightning.certify.sequential import flawless_samples, typical_samples
from cert_lightning.core.errors import AuditWarning, require
from cert_lightning.models.diffusion import DiffusionDenoiser
from cert_lightning.models.identity import Model
from cert_lightning.query.attack import Attack, AttackEnded, Outcome, Problem, Steps

DEFAULT_NOISE = Gaussian(0.025)
NOISE_SHARE = 0.27  # of epsilon, for the length of the default noise within a bound
MOVED_VALUES = 32  # which that noise moves to another level of the grid, at the least
GOOD_CENTER = 0.4  # fails this share of the times that p allows
SEARCHES: dict[str, type[Search]] = {"guided": GuidedSearch, "paper": PaperSearch}


class Certifiable(Attack):
    """Finds a distribution whose samples provably fool the model.

    Args:
        p: The success probability to prove.
        noise: The distribution around the centre, by default Gaussian: of sigma 0.025, or a little over a quarter
            of epsilon long.
        alpha: The chance of a false certificate, over the whole run for one input.
        search: How the centre is found.
        surrogate: Models of the attacker's own, or their names. "target" is the white-box reference.
        epsilon: Every sample lies this near the input, after rounding. Without it the result is a distance.
        share_alpha: Divide alpha among the inputs, so that it covers all certificates together.
        denoiser: Denoises every sample, and is part of the certificate. A name gives its one-step form.
        norm: The norm of epsilon, by default l2.
        feedback: Whether the search sees only labels, or also scores. The certifier counts labels.
    """

    certifies = True

    def __init__(
        self,
        p: float = 0.1,
        noise: Noise | None = None,
        alpha: float = 0.001,
        search: Literal["guided", "paper"] | Search = "guided",
        surrogate: Sources | None = None,
        epsilon: float | None = None,
        share_alpha: bool = False,
        denoiser: DiffusionDenoiser | str | None = None,
        norm: Literal["l2", "linf"] | None = None,
        feedback: Literal["labels", "scores"] = "labels",
    ) -> None:
        require(0 < p < 1, f"p must lie strictly between 0 and 1, not {p}")
        require(0 < alpha < 1, f"alpha must lie strictly between 0 and 1, not {alpha}")
        require(norm in (None, "l2", "linf"), f"the norm must be l2 or linf, not {norm!r}")
        require(
            noise is None or isinstance(noise, Noise),
            f"noise must be a family such as Gaussian(0.025), not {noise}",
        )
        require(isinstance(search, Search) or search in SEARCHES, f"search must be one of {', '.join(SEARCHES)}")
        require(feedback in ("labels", "scores"), f"feedback must be labels or scores, not {feedback!r}")
        self.p, self.alpha, self.epsilon, self.share_alpha = p, alpha, epsilon, share_alpha
        self.norm = norm or "l2"
        self.bound = Bound(self.norm, epsilon)
        self.noise, self.feedback = noise or DEFAULT_NOISE, feedback
        self.noise_follows_radius = noise is None and epsilon is not None
        self.search = SEARCHES[search]() if isinstance(search, str) else search
        require(feedback == "labels" or self.search.takes_scores, f"{type(self.search).__name__} uses only labels")
        shifts = isinstance(self.search, PaperSearch) and self.search.shifting
        require(
            not (shifts and isinstance(noise, Smooth)),
            "Theorem 1 cannot shift correlated noise: set the search's shifting to null",
        )
        self.surrogate = self.search.choose_surrogate(as_surrogate(surrogate))
        self.denoiser = DiffusionDenoiser(denoiser) if isinstance(denoiser, str) else denoiser
        is_built_in = type(self.search) is GuidedSearch and type(self.noise) in FAMILIES.values()
        self.draws_on_device = is_built_in and denoiser is None

    def check(self, budget: int, run_size: int) -> None:
        alpha = self.risk(run_size)
        searching, level = self.search.fewest_queries(self.p, alpha), level_of_try(alpha, 1)
        fewest = searching + flawless_samples(self.p, level)
        usual = searching + round(typical_samples(1 - GOOD_CENTER * (1 - self.p), self.p, level))
        claim = f"prove p = {self.p:g}: that takes"
        require(budget >= fewest, f"a budget of {budget} cannot {claim} {fewest} queries or more")
        if budget < usual:
            message = f"a budget of {budget} can hardly {claim} about {usual} queries, besides the search's"
            warnings.warn(message, AuditWarning, stacklevel=1)

    def risk(self, run_size: int) -> float:
        return self.alpha / run_size if self.share_alpha else self.alpha

    def check_input(self, example: Tensor) -> None:
        if self.surrogate:
            self.surrogate.check(example)
        if self.denoiser:
            self.denoiser.auxiliary.check(example)

    def meet(self, network: Model | None) -> None:
        if self.surrogate:
            self.surrogate.meet(network)

    def to(self, device: torch.device) -> None:
        for auxiliary in (self.surrogate, self.denoiser and self.denoiser.auxiliary):
            if auxiliary:
                auxiliary.to(device)

    def surrogate_identity(self) -> dict[str, Any] | None:
        return self.surrogate.identity if self.surrogate else None

    def sampler_identity(self) -> dict[str, Any] | None:
        return self.denoiser.fields() if self.denoiser else None

    def run(self, problem: Problem) -> Steps[Outcome]:
        """A search that gives up starts again, where its random streams left off, until the budget is spent."""
        problem = replace(problem, stream=cache(problem.stream))
        clean, domain = problem.clean, problem.domain
        has_room = self.bound.distances(domain.quantize(clean[None]), clean) <= self.bound.limit
        require(has_room, f"rounding this input to what a file can hold already takes more than {self.epsilon}")
        noise = _noise_within(self.bound, clean.numel(), domain.step) if self.noise_follows_radius else self.noise
        sampler = Sampler(clean, clean, domain, usual_steps(noise, self.denoiser, self.bound))
        certifier = Certifier(problem, sampler, self.p, self.risk(problem.run_size), self.feedback == "scores")
        certificate, left = None, None
        with suppress(AttackEnded):
            while certificate is None and problem.remaining() not in (0, left):
                left = problem.remaining()
                certificate = yield from self.search.run(certifier, self.surrogate)
        return Outcome(certifier.rpqs, certificate)


def _noise_within(bound: Bound, values: int, grid_step: float) -> Noise:
    """It follows the radius, but is never so fine that rounding makes samples alike."""
    sigma = NOISE_SHARE * (bound.epsilon or 0) / (math.sqrt(values) if bound.norm == "l2" else 1)
    moved_share = min(MOVED_VALUES / values, 0.5)
    return Gaussian(max(sigma, grid_step / 2 / float(ndtri(1 - moved_share / 2))))
