"""The paper's search, with the values of its Table 12."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.paper.localization import (
    ascending_centers,
    bisect,
    first_passing,
    random_centers,
)
from cert_lightning.attacks.certifiable.paper.rpq import ParallelQuery
from cert_lightning.attacks.certifiable.paper.shifting import GeometricShifting
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.certify import confidence
from cert_lightning.core.errors import require
from cert_lightning.query.attack import Steps
from cert_lightning.query.certificate import Certificate

LOCALIZATIONS = ("binary", "random", "sssp", "white-box")
SSSP_EXTRACTOR = "timm/resnet34.tv_in1k"


@dataclass(frozen=True)
class PaperSearch(Search):
    """Localises a centre, then shifts it toward the input.

    Args:
        localization: sssp takes the attack's surrogate as its feature extractor, by default a pretrained
            ResNet-34. white-box needs the target itself as the surrogate.
        shifting: None leaves the centre where it was localised.
        samples: Queries in each RPQ (N_m). By default 50, or 1,000 where 50 cannot reach p.
        tries: The most centres that localisation tries (N_r, N_max).
        bisections: The most steps of the binary search (N_b).
        tolerance: The gap at which the binary search ends (Omega).
        growth: SSSP's first l-infinity radius, and what each try adds (pi_init, gamma).
        ascent_steps: SSSP's steps in each try (n_max).
        ascent_step_size: The size of each (eta).
    """

    localization: Literal["binary", "random", "sssp", "white-box"] = "binary"
    shifting: GeometricShifting | None = GeometricShifting()  # noqa: RUF009 (frozen)
    samples: int | None = None
    tries: int = 85
    bisections: int = 15
    tolerance: float = 0.1
    growth: float = 3 / 255
    ascent_steps: int = 10
    ascent_step_size: float = 3 / 255

    def __post_init__(self) -> None:
        require(self.localization in LOCALIZATIONS, f"localization must be one of {', '.join(LOCALIZATIONS)}")
        require(self.samples is None or self.samples > 0, f"an RPQ cannot have {self.samples} samples")

    def choose_surrogate(self, given: Surrogate | None) -> Surrogate | None:
        require(not given or len(given.members) == 1, "the paper's search takes one surrogate")
        if self.localization == "sssp":
            return given or Surrogate.middle_features(SSSP_EXTRACTOR)
        if self.localization == "white-box":
            require(given, "white-box localization needs the target as the attack's surrogate")
        else:
            require(not given, f"{self.localization} localization uses no surrogate: choose sssp or white-box")
        return given

    def fewest_queries(self, p: float, alpha: float) -> int:
        """One RPQ."""
        samples = self.samples or (50 if confidence.lower_bound(50, 50, alpha) >= p else 1000)
        reach = confidence.lower_bound(samples, samples, alpha)
        require(
            reach >= p,
            f"an RPQ of {samples} samples proves at most p = {reach:.4f}: raise the search's samples",
        )
        return samples

    def run(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]:
        query = ParallelQuery(certifier, self.fewest_queries(certifier.p, certifier.alpha))
        center = yield from self._localize(query, surrogate)
        if center is None:
            return None
        if self.shifting:
            yield from self.shifting.run(query, center)
        return (yield from _certify_nearest(query))

    def _localize(self, query: ParallelQuery, surrogate: Surrogate | None) -> Steps[Tensor | None]:
        if surrogate:
            white_box = self.localization == "white-box"
            centers = ascending_centers(
                query, surrogate, white_box, self.growth, self.ascent_steps, self.ascent_step_size
            )
            return (yield from first_passing(query, centers, self.tries + 1))
        center = yield from first_passing(query, random_centers(query.problem), self.tries)
        if center is not None and self.localization == "binary":
            return (yield from bisect(query, center, self.bisections, self.tolerance))
        return center


def _certify_nearest(query: ParallelQuery) -> Steps[Certificate | None]:
    """Try the last centre that passed an RPQ. On failure, retreat to the ones before it."""
    certifier = query.certifier
    for index, (center, rate) in reversed(list(enumerate(query.passed))):
        expected = rate - (rate - certifier.p) / 4  # it was chosen for looking good
        remaining = query.problem.remaining()
        limit = min(round(5 * certifier.cost(expected)), 2 * remaining // 3) if index else remaining
        if certificate := (yield from certifier.test(center, expected, limit)):
            return certificate
    return None
