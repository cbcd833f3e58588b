"""With no bound: find how far along the ray the success rate is just enough, and certify there."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.guided.families import Families
from cert_lightning.attacks.guided.rays import Ray, Rays
from cert_lightning.attacks.guided.settings import Settings
from cert_lightning.query.attack import Steps
from cert_lightning.query.certificate import Certificate

SURPRISE = 0.002  # no answer is taken to be less likely than this
# The lengths that can be tried, as multiples of the ray's. They are dense where the answer usually is.
LENGTHS = np.r_[0, np.geomspace(0.05, 0.5, 12), np.geomspace(0.52, 3, 70), np.geomspace(3.2, 40, 20)]


class RateCurve:
    """A posterior over S-shaped curves for the success rate along the ray."""

    def __init__(self, working_rate: float) -> None:
        self.rates, prior = _curves(working_rate)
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


def safe_rate(p: float, settings: Settings) -> float:
    return 1 - settings.safe_failures * (1 - p)


def safe_cost(certifier: Certifier, settings: Settings) -> float:
    """About how long a try takes at a centre that is well above p."""
    return certifier.cost(safe_rate(certifier.p, settings))


class Landing:
    def __init__(self, certifier: Certifier, rays: Rays) -> None:
        self.certifier, self.rays, self.settings = certifier, rays, rays.settings

    def land(self, ray: Ray, calibration: int, safety: int) -> Steps[Certificate | None]:
        """Spend the rest on tries, each as near as its queries allow. If none passes, `safety` is for a far one."""
        certifier, rays, settings = self.certifier, self.rays, self.settings
        curve = RateCurve(rays.rate)
        lengths = LENGTHS * max(ray.length, 4 * rays.shortest)
        aim = affordable_rate(certifier, (rays.remaining() - calibration - safety) / settings.slack)
        for _ in range(calibration // settings.calibration_batch):
            place = curve.nearest(aim)
            successes = yield from rays.successes(rays.center(ray, lengths[place]), settings.calibration_batch)
            curve.observe(place, successes, settings.calibration_batch)

        best, best_place = None, len(lengths)
        while True:
            limit = rays.remaining() - (0 if best else safety)
            last_chance = not best and limit < safety / 4
            limit = rays.remaining() if last_chance else limit
            aim = affordable_rate(certifier, limit / settings.slack / (2 if last_chance else 1))
            place = curve.nearest(aim, settings.last_confidence if last_chance else settings.confidence)
            leads_nowhere = not best and lengths[place] > 3 * max(ray.length, rays.first_length)
            if place >= best_place or leads_nowhere:
                return best
            certificate = yield from certifier.test(rays.center(ray, lengths[place]), aim, limit, settings.optimism)
            if not certifier.last_test.samples:  # too few queries are left for any try
                return best
            curve.observe(place, certifier.last_test.successes, certifier.last_test.samples)
            if certificate:
                best, best_place = certificate, place

    def fall_back(self) -> Steps[Certificate | None]:
        """With no good ray, settle for a far centre: an example of the target class, or an ever longer random ray."""
        certifier, rays, settings = self.certifier, self.rays, self.settings
        examples = list(rays.examples())
        families, length = Families(rays, None), 2 * rays.first_length
        while not certifier.is_out_of_reach():
            length = min(1.5 * length, rays.diameter)
            direction = families.rays(families.for_rays(1), length)
            center = examples.pop(0) if examples else rays.points(direction, length, settings.sharpness)[0]
            if (yield from rays.successes(center)):
                aim = affordable_rate(certifier, 0)
                certificate = yield from certifier.test(center, aim, rays.remaining(), settings.optimism)
                if certificate or not certifier.last_test.samples:
                    return certificate
        return None
