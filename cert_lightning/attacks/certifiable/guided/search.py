"""The default search: try the input itself, initialise, descend, land."""

import math
from dataclasses import dataclass
from itertools import count

from scipy.special import bdtr

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.guided.bandit import Bandit
from cert_lightning.attacks.certifiable.guided.descent import Descent
from cert_lightning.attacks.certifiable.guided.initialization import Initialization
from cert_lightning.attacks.certifiable.guided.landing import fall_back, land, safe_cost
from cert_lightning.attacks.certifiable.guided.rays import Ray, Rays
from cert_lightning.attacks.certifiable.guided.settings import Settings
from cert_lightning.attacks.certifiable.guided.transfer import Transfer, choose_transfer
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.query.attack import Steps
from cert_lightning.query.certificate import Certificate


@dataclass(frozen=True)
class GuidedSearch(Settings, Search):
    """Learns from every answer which directions the model is sensitive to."""

    def run(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]:
        rays = Rays(certifier, self)
        if certificate := (yield from _try_the_input(rays)):
            return certificate
        budget, safety = rays.remaining(), math.ceil(self.safe_tries * safe_cost(rays))
        calibration = round(budget**0.5)
        reserve = min(round(self.test_share * budget) + calibration + safety, 3 * budget // 4)
        if certifier.is_out_of_reach():  # all that is left goes to a nearer example
            reserve = 0
        bandit = Bandit(rays)
        if ray := (yield from _find_ray(rays, bandit, surrogate, reserve, min(safety, reserve))):
            certificate = yield from land(rays, ray, min(calibration, max(0, rays.remaining() - safety)), safety)
        return certificate or (yield from fall_back(rays, bandit))


def _try_the_input(rays: Rays) -> Steps[Certificate | None]:
    """Wide noise often fools the model with the centre at the input itself."""
    settings = rays.settings
    p, queries = rays.p, min(settings.input_queries, rays.remaining())
    successes = yield from rays.successes(rays.clean, queries)
    if not successes or bdtr(successes, queries, p) < settings.input_significance:
        return None
    expected = max((successes + p) / (queries + 1), p + (1 - p) * settings.input_excess)
    limit = max(int(rays.remaining() * settings.input_share), round(safe_cost(rays)))
    return (yield from rays.certifier.test(rays.clean, expected, limit))


def _find_ray(rays: Rays, bandit: Bandit, surrogate: Surrogate | None, reserve: int, safety: int) -> Steps[Ray | None]:
    """Initialise and descend until `reserve` is left. A descent that strays starts again, more warily and unguided."""
    settings, start = rays.settings, None
    targeted = rays.goal.target is not None or bool(rays.problem.examples)
    # Long probes tend to fool a model, so the centre can start inside the winning ray. But they leave a
    # target class, and they cost successes where nearly all are needed.
    careful = targeted or rays.p > 0.5
    scale = settings.careful_scale if careful else 1.0
    share = settings.careful_start if careful else settings.start
    # A ray wins by succeeding several times running, so that noise alone rarely does. A try at the input
    # means that noise alone has succeeded.
    repeats = min(round(settings.repeats / (1 - rays.p)), settings.most_repeats)
    repeats += targeted or rays.certifier.tries > 0
    transfer = (yield from choose_transfer(rays, surrogate, repeats, rays.remaining() - reserve)) if surrogate else None
    for restarts in count():
        winner, trust = yield from _first_ray(rays, bandit, transfer, repeats + restarts, reserve, safety)
        if winner is None:
            break
        start = winner
        inside = Ray(start.direction, share * start.length)
        descent = Descent(rays, bandit, inside, scale * settings.restart_scale**restarts, transfer, trust)
        if ray := (yield from descent.run(rays.remaining() - reserve, start.length)):
            return ray
        transfer = None
    return start


def _first_ray(
    rays: Rays, bandit: Bandit, transfer: Transfer | None, repeats: int, reserve: int, safety: int
) -> Steps[tuple[Ray | None, float]]:
    """The shortest ray, and how far the surrogate has earned trust against the random rays."""
    settings = rays.settings
    left = max(0, rays.remaining() - reserve)
    queries = min(round(settings.init_queries * left**0.5), left // 2)
    guided = transfer.best if transfer else None
    if guided is None:
        return (
            yield from Initialization(rays, bandit, repeats, rays.first_length).run(queries, rays.remaining() - safety)
        ), 0.0
    initialization = Initialization(rays, bandit, repeats, min(settings.clear_lead * guided.length, rays.first_length))
    trial = min(settings.rival_queries, queries)
    rival = yield from initialization.run(trial, trial)
    if rival and rival.length <= settings.clear_lead * guided.length * 1.01:
        rival = yield from initialization.run(queries, queries)
    if rival is None:
        return guided, settings.most_trust
    lead = (rival.length / guided.length - 1) / (settings.clear_lead - 1)
    return guided if lead > 0 else rival, settings.most_trust * min(max(lead, 0), 1)
