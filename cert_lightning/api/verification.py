"""A sceptic's check of a certificate."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from torch import Generator, Tensor

from cert_lightning.certify.confidence import lower_bound, upper_bound
from cert_lightning.certify.sampler import chunks
from cert_lightning.core.configured import agree
from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.streams import digest, stream
from cert_lightning.domains.inputs import Inputs
from cert_lightning.models.identity import Model
from cert_lightning.query.benign import Benign
from cert_lightning.query.certificate import Certificate
from cert_lightning.query.checks import connected
from cert_lightning.query.deployment import deploy
from cert_lightning.query.guards import Defense, Detector, check_guards, defended_identity
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.referee import RANDOM_DRAWS
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.targets import Target, as_target
from cert_lightning.targets.outputs import labels_of

Verdict = Literal["confirmed", "inconclusive", "refuted"]


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    same_target: bool | None  # None where the model's identity is unknown
    successes: int
    samples: int
    lower_bound: float
    upper_bound: float
    level: float
    seed: int
    farthest: float  # of the samples, in the norm of the certificate's bound
    note: str  # why the verdict is not what the two bounds alone would give


@dataclass
class _Tally:
    successes: int = 0
    undetected: int = 0  # of the successes
    farthest: float = 0
    knows_the_input: bool = False


def verify(
    certificate: Certificate,
    model: Model | Target,
    *,
    defenses: Sequence[Defense] = (),
    detectors: Sequence[Detector] = (),
    benign: Any = None,
    samples: int = 1000,
    level: float = 0.001,
    seed: int | None = None,
    batch_size: int | None = None,
) -> Verification:
    """Query the model on fresh samples. Either verdict is wrong with probability at most `level`.

    With no `seed` the draws are new each time, so whoever made the certificate could not have known them.
    Detectors that reject can keep a certificate from being confirmed, and cannot refute it.
    """
    require(isinstance(certificate, Certificate), f"there is no certificate to verify in {certificate!r}")
    require(samples > 0, f"the number of samples must be at least 1, not {samples}")
    require(0 < level < 0.5, f"the level must lie between 0 and 0.5, not {level}")
    check_guards(defenses, detectors)
    target, rejecting = as_target(model), [detector for detector in detectors if detector.reject]
    domain, attached = target.domain or certificate.domain, _attached(certificate, target)
    if not isinstance(benign, Benign):
        benign = Benign.of(Inputs([] if benign is None else benign, domain, "benign input"))
    seed = secrets.randbits(32) if seed is None else seed
    streams = partial(stream, seed, digest(certificate.center), "verify")
    with connected(target, certificate.clean, domain, batch_size) as connection:
        for part in filter(None, (*defenses, *rejecting, certificate.denoiser and certificate.denoiser.auxiliary)):
            part.to(target.device)
        has_ranks = certificate.goal.top_k == 1 or connection.output != "labels"
        require(has_ranks, "this certificate is about a top k, and the model returns only labels")
        deployed = deploy(rejecting, connection, benign)
        oracle = Oracle(connection, Ledger(budget=0), certificate.domain, streams, defenses, deployed)
        try:
            (tally,) = Scheduler[_Tally](connection).run(
                [_tally(oracle, certificate, attached, samples, streams("samples"))]
            )
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"the model fails on this certificate's samples: {first_line(error)}") from error
    lower, upper = lower_bound(tally.successes, samples, level), upper_bound(tally.successes, samples, level)
    verdict: Verdict = "confirmed" if lower >= certificate.p else "refuted" if upper < certificate.p else "inconclusive"
    note = ""
    if not tally.knows_the_input:
        verdict, note = "refuted", "The model is wrong about the clean input too, so the samples do not fool it."
    elif tally.farthest > certificate.bound.limit:
        verdict, note = "refuted", "Samples lie outside the certificate's bound."
    elif verdict == "confirmed" and lower_bound(tally.undetected, samples, level) < certificate.p:
        verdict = "inconclusive"
        note = f"Detectors rejected {oracle.monitor.rejected} samples, and {tally.undetected} successes got past."
    identity = defended_identity(target, defenses) | {name: digest(values) for name, values in attached.items()}
    same = _same_target(certificate.target, identity)
    return Verification(verdict, same, tally.successes, samples, lower, upper, level, seed, tally.farthest, note)


def _attached(certificate: Certificate, target: Target) -> dict[str, Tensor]:
    """The target's own, if it has them, and else the certificate's."""
    with suppress(UsageError):
        if own := target.attach(certificate.clean, {}):
            return own
    return target.attach(certificate.clean, certificate.attached)


def _tally(
    oracle: Oracle, certificate: Certificate, attached: dict[str, Tensor], samples: int, generator: Generator
) -> Job[_Tally]:
    tally, clean, oracle.goal = _Tally(), certificate.clean, certificate.goal
    yield from oracle.open(clean, attached)
    for rows in chunks(samples, clean):
        drawn = certificate.sampler.draw(rows, generator)
        met = certificate.goal.met(labels_of((yield from oracle.consult(drawn))))
        tally.successes += int(met.sum())
        tally.undetected += int((met & ~oracle.inspect(drawn)).sum())
        tally.farthest = max(tally.farthest, float(certificate.bound.distances(drawn, clean).max()))
    for draws in (1, RANDOM_DRAWS):  # a random model gets many chances
        if not tally.knows_the_input:
            tally.knows_the_input = certificate.goal.label in labels_of((yield from oracle.repeat(clean, draws)))
    return tally


def _same_target(certified: dict[str, Any], identity: dict[str, Any]) -> bool | None:
    def vouches(each: dict[str, Any]) -> bool:
        return bool(each.get("weights") or each.get("version")) and "weights=None" not in str(each.get("defenses"))

    if vouches(certified) and vouches(identity):
        return agree(certified, identity)
    hidden = dict.fromkeys(["name", "weights", "code", "version"])
    return None if agree(certified | hidden, identity | hidden) else False
