"""The last stage: find how far along the ray the success rate is just enough, and certify there."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.guided.arms import Arms
from cert_lightning.attacks.certifiable.guided.descent import working_rate
from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.certify.certificate import Certificate
from cert_lightning.query.attack import Steps

ROUND = 3
SLACK = 1.5  # a try is given this many times the queries that it typically takes
EXAMPLE_QUERIES = 5  # left for Phase III
SURPRISE = 0.002  # no answer is taken to be less likely than this
OPTIMISM = 0.8
# The lengths that can be tried, as multiples of the ray's. They are dense where the answer usually is.
LENGTHS = np.r_[0, np.geomspace(0.05, 0.5, 12), np.geomspace(0.52, 3, 70), np.geomspace(3.2, 40, 20)]


class RateCurve:
    """A posterior over S-shaped curves for the success rate along the ray."""

    def __init__(self, p: float) -> None:
        self.rates, prior = _curves(working_rate(p))
        self.log_posterior = np.log(prior)

    def observe(self, place: int, successes: int, samples: int) -> None:
        rates = self.rates[place].clip(SURPRISE, 1 - SURPRISE)
        self.log_posterior += successes * np.log(rates) + (samples - successes) * np.log1p(-rates)

    def nearest(self, rate: float, confidence: float = 0.5) -> int:
        """The first place in LENGTHS that reaches `rate` with this confidence, or else the last."""
        posterior = np.exp(self.log_posterior - self.log_posterior.max())
        return bisect_left(
            self.rates[:-1], confidence * posterior.sum(), key=lambda rates: posterior.dot(rates >= rate)
        )


@lru_cache(4)
def _curves(rate: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Curves that pass `rate` at some length, over some width, and a prior that expects it at the ray's end."""
    passes_at = np.r_[np.linspace(-2, 0.3, 10), np.geomspace(0.4, 3, 50), np.geomspace(3.3, 20, 10)]
    widths = np.geomspace(0.03, 4, 10)
    curves = ndtr(ndtri(rate) + (LENGTHS[:, None, None] - passes_at[:, None]) / widths)
    heavy_tailed = np.gradient(passes_at) / (1 + ((passes_at - 1.03) / 0.15) ** 2)
    prior = np.outer(heavy_tailed, np.exp(-(np.log(widths / 0.19) ** 2) / 2))
    return curves.reshape(len(LENGTHS), -1), prior.ravel()


def affordable_rate(certifier: Certifier, queries: float) -> float:
    """The lowest rate at which the next try typically passes within `queries`, or else a rate near 1."""
    rates = (certifier.p + (1 - certifier.p) * np.linspace(0.02, 0.95, 94)).tolist()
    return float(rates[bisect_left(rates[:-1], True, key=lambda rate: certifier.cost(rate) <= queries)])


def safe_cost(certifier: Certifier) -> float:
    """About how long a try takes at a centre that fails less than half as often as p allows."""
    return certifier.cost(1 - 0.4 * (1 - certifier.p))


def land(scout: Scout, ray: Ray, calibration: int, safety: int) -> Steps[Certificate | None]:
    """Spend what is left on tries, each as near as its queries allow. If none passes, `safety` goes to a far one."""
    certifier, curve = scout.certifier, RateCurve(scout.p)
    lengths = LENGTHS * max(ray.length, 4 * scout.noise.width)
    aim = affordable_rate(certifier, (scout.remaining() - calibration - safety) / SLACK)
    for _ in range(calibration // ROUND):
        place = curve.nearest(aim)
        curve.observe(place, (yield from scout.successes(scout.center(ray.direction, lengths[place]), ROUND)), ROUND)

    best, best_place = None, len(lengths)
    while True:
        limit = scout.remaining() - (EXAMPLE_QUERIES if best else safety)
        last_chance = not best and limit < safety / 4
        limit = scout.remaining() if last_chance else limit
        aim = affordable_rate(certifier, limit / (2 * SLACK if last_chance else SLACK))
        place = curve.nearest(aim, 0.75 if last_chance else 0.55)
        leads_nowhere = not best and lengths[place] > max(3 * ray.length, 2 * scout.first_length)
        if place >= best_place or leads_nowhere:
            return best
        center = scout.center(ray.direction, lengths[place])
        certificate = yield from certifier.test(center, aim, limit, OPTIMISM)
        if not certifier.last_test.samples:  # too few queries are left for any try
            return best
        curve.observe(place, certifier.last_test.successes, certifier.last_test.samples)
        if certificate:
            best, best_place = certificate, place


def rescue(scout: Scout, arms: Arms) -> Steps[Certificate | None]:
    """With no good ray, settle for a far centre: an example of the target class, or an ever stronger texture."""
    examples = sorted(scout.problem.examples, key=lambda example: float(example.dist(scout.clean)), reverse=True)
    length = 2 * scout.first_length
    while scout.remaining():
        center = examples.pop() if examples else scout.center(arms.textures.draw(arms.for_probes(1))[0], length)
        length = min(1.5 * length, scout.diameter)
        if (yield from scout.successes(center, 1)):
            aim = affordable_rate(scout.certifier, 0)
            certificate = yield from scout.certifier.test(center, aim, scout.remaining(), OPTIMISM)
            if certificate or not scout.certifier.last_test.samples:
                return certificate
    return None
