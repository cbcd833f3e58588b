"""The default search for a certificate: the descent, and then the certifier."""

import math
from dataclasses import dataclass
from typing import ClassVar

from scipy.special import bdtr
from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.attacks.guided.descent import start_descent
from cert_lightning.attacks.guided.landing import Landing, safe_cost, safe_rate
from cert_lightning.attacks.guided.rays import Rays
from cert_lightning.attacks.guided.settings import Settings
from cert_lightning.query.attack import Steps
from cert_lightning.query.certificate import Certificate

UNLIKELY = 0.05  # the input is not tried if p gives so few successes this rarely


@dataclass(frozen=True)
class GuidedSearch(Settings, Search):
    """Learns from every answer which directions the model is sensitive to."""

    takes_scores: ClassVar[bool] = True

    def run(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]:
        if certifier.sampler.bound.epsilon is None:
            return self._nearest(certifier, surrogate)
        return self._first_within_bound(certifier, surrogate)

    def _first_within_bound(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]:
        rays = Rays(certifier.problem, certifier.sampler.bound, self)
        descent = yield from start_descent(rays, surrogate, certifier.scores)
        while descent and rays.remaining():
            center = descent.due_center()
            if center is None:
                yield from descent.round()
            elif certifier.is_out_of_reach():
                yield from rays.successes(center)
            elif certificate := (yield from self._try_at_bound(certifier, rays, center)):
                return certificate
        return None

    def _try_at_bound(self, certifier: Certifier, rays: Rays, center: Tensor) -> Steps[Certificate | None]:
        """A try spends alpha, so a run of successes comes first: twice as long as p makes usual."""
        certifier.rpqs += 1
        run, seen = round(2 / (1 - certifier.p)), 0
        while seen < run and rays.remaining() > self.slack * safe_cost(certifier, self):
            samples = min(max(seen, 1), run - seen)
            answers = yield from rays.ask(
                certifier.sampler.around(center.expand(samples, *center.shape), rays.generator)
            )
            if not all(answers.fooled):
                return None
            seen += samples
        limit = round(self.safe_tries * self.slack * safe_cost(certifier, self))
        return (yield from certifier.test(center, safe_rate(certifier.p, self), limit, self.optimism))

    def _nearest(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]:
        """The paper's setting, where every query carries the certified noise."""
        rays = Rays(certifier.problem, certifier.sampler.bound, self, certifier)
        if certificate := (yield from self._try_the_input(certifier, rays)):
            return certificate
        budget, safety = rays.remaining(), math.ceil(self.safe_tries * safe_cost(certifier, self))
        calibration = round(budget**0.5)
        reserve = min(round(self.test_share * budget) + calibration + safety, 3 * budget // 4)
        descent = yield from start_descent(rays, surrogate, certifier.scores, reserve, min(safety, reserve))
        landing = Landing(certifier, rays)
        if descent:
            # If the ray all but vanishes at a rate above p, the landing needs the queries more.
            vanished = 2 * rays.shortest if rays.rate > certifier.p else 0
            while rays.remaining() - descent.batch >= reserve and descent.ray.length > vanished:
                yield from descent.round()
            calibration = min(calibration, max(0, rays.remaining() - safety))
            certificate = yield from landing.land(descent.ray, calibration, safety)
        certificate = certificate or (yield from landing.fall_back())
        while descent and not certificate and rays.remaining():  # no try can pass, but near examples still count
            yield from descent.round()
        return certificate

    def _try_the_input(self, certifier: Certifier, rays: Rays) -> Steps[Certificate | None]:
        """Wide noise often fools the model with the centre at the input itself."""
        p, queries = certifier.p, min(self.input_queries, rays.remaining())
        successes = (yield from rays.successes(rays.clean, queries)) if queries else 0
        if not successes or bdtr(successes, queries, p) < UNLIKELY:
            return None
        expected = max((successes + p) / (queries + 1), p + (1 - p) / 4)
        limit = max(rays.remaining() // 3, round(safe_cost(certifier, self)))
        return (yield from certifier.test(rays.clean, expected, limit))
