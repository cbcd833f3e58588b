"""The default search: try the input itself, race, descend, land."""

import math
from dataclasses import dataclass
from itertools import count

from scipy.special import bdtr

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.guided.arms import Arms
from cert_lightning.attacks.certifiable.guided.descent import Descent
from cert_lightning.attacks.certifiable.guided.guide import Guide, audition
from cert_lightning.attacks.certifiable.guided.landing import land, rescue, safe_cost
from cert_lightning.attacks.certifiable.guided.race import Race
from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.certify.certificate import Certificate
from cert_lightning.query.attack import Steps

GLANCE = 6  # queries at the input itself
RACE = 5.7  # times the square root of the search's queries
TEST_SHARE = 0.12  # of the budget, for the certifier's near tries
SAFE_TRIES = 2
MOST_REPEATS = 8
CLEAR_LEAD = 1.6  # a guide's ray this much shorter than any other needs no further race
TRIAL = 24  # the queries in which random rays must show otherwise
MOST_TRUST = 0.8


@dataclass(frozen=True)
class GuidedSearch(Search):
    """Learns from every answer which directions the model is sensitive to. It has no settings."""

    def run(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]:
        scout = Scout(certifier)
        if certificate := (yield from _try_the_input(scout)):
            return certificate
        budget, safety = scout.remaining(), math.ceil(SAFE_TRIES * safe_cost(certifier))
        calibration = round(budget**0.5)
        reserve = min(round(TEST_SHARE * budget) + calibration + safety, 3 * budget // 4)
        arms = Arms(scout)
        if ray := (yield from _find_ray(scout, arms, surrogate, reserve, min(safety, reserve))):
            certificate = yield from land(scout, ray, min(calibration, max(0, scout.remaining() - safety)), safety)
        return certificate or (yield from rescue(scout, arms))


def _try_the_input(scout: Scout) -> Steps[Certificate | None]:
    """Wide noise often fools the model with the centre at the input itself."""
    p, glance = scout.p, min(GLANCE, scout.remaining())
    successes = yield from scout.successes(scout.clean, glance)
    if not successes or bdtr(successes, glance, p) < 0.05:
        return None
    expected = max((successes + p) / (glance + 1), p + (1 - p) / 4)
    limit = max(scout.remaining() // 3, round(safe_cost(scout.certifier)))
    return (yield from scout.certifier.test(scout.clean, expected, limit))


def _find_ray(scout: Scout, arms: Arms, surrogate: Surrogate | None, reserve: int, safety: int) -> Steps[Ray | None]:
    """Race and descend until `reserve` is left. A descent that strays starts again, more warily and unguided."""
    targeted, start = scout.goal.target is not None or bool(scout.problem.examples), None  # an impostor has examples
    # Long probes tend to fool a model, so the centre can start inside the winning ray. But they leave a
    # target class, and they cost successes where nearly all are needed.
    boldness, share = (0.75, 0.95) if targeted or scout.p > 0.5 else (1.0, 0.62)
    # A ray wins by succeeding several times running, so that noise alone rarely does. A try at the input
    # means that noise alone has succeeded.
    repeats = min(round(0.8 / (1 - scout.p)), MOST_REPEATS) + (targeted or scout.certifier.tries > 0)
    guide = (yield from audition(scout, surrogate, repeats, scout.remaining() - reserve)) if surrogate else None
    for restarts in count():
        winner, trust = yield from _first_ray(scout, arms, guide, repeats + restarts, reserve, safety)
        if winner is None:
            break
        start = winner
        descent = Descent(
            scout, arms, Ray(start.direction, share * start.length), boldness * 0.7**restarts, guide, trust
        )
        if ray := (yield from descent.run(scout.remaining() - reserve, start.length)):
            return ray
        guide = None
    return start


def _first_ray(
    scout: Scout, arms: Arms, guide: Guide | None, repeats: int, reserve: int, safety: int
) -> Steps[tuple[Ray | None, float]]:
    """The shortest ray, and how far the guide has earned trust against the random rays."""
    left = max(0, scout.remaining() - reserve)
    queries = min(round(RACE * left**0.5), left // 2)
    guided = guide.best if guide else None
    if guided is None:
        return (yield from Race(scout, arms, repeats, scout.first_length).run(queries, scout.remaining() - safety)), 0.0
    race, trial = Race(scout, arms, repeats, min(CLEAR_LEAD * guided.length, scout.first_length)), min(TRIAL, queries)
    rival = yield from race.run(trial, trial)
    if rival and rival.length <= CLEAR_LEAD * guided.length * 1.01:
        rival = yield from race.run(queries, queries)
    if rival is None:
        return guided, MOST_TRUST
    lead = (rival.length / guided.length - 1) / (CLEAR_LEAD - 1)
    return guided if lead > 0 else rival, MOST_TRUST * min(max(lead, 0), 1)
