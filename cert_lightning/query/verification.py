"""A sceptic's check of a certificate."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cert_lightning.certify import bounds
from cert_lightning.certify.certificate import Certificate
from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.models import Verifier
from cert_lightning.models.identity import Model
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.query.engine import target_identity
from cert_lightning.query.guards import Defense
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.query.target import Target, exact_inference
from cert_lightning.streams import digest, stream


@dataclass(frozen=True)
class Verification:
    verdict: Literal["confirmed", "inconclusive", "refuted"]
    same_target: bool | None  # None where the model's identity is unknown
    successes: int
    samples: int
    lower_bound: float
    upper_bound: float
    level: float
    seed: int


def verify(
    certificate: Certificate,
    model: Model,
    *,
    defenses: Sequence[Defense] = (),
    samples: int = 1000,
    level: float = 0.001,
    seed: int | None = None,
    batch_size: int | None = None,
) -> Verification:
    """Query the model on fresh samples. Either verdict is wrong with probability at most `level`.

    With no `seed` the draws are new each time, so whoever made the certificate could not have known them.
    """
    require(samples > 0, f"the number of samples must be at least 1, not {samples}")
    require(0 < level < 0.5, f"the level must lie between 0 and 0.5, not {level}")
    getattr(model, "domain", certificate.domain).check(certificate.clean)
    seed = secrets.randbits(32) if seed is None else seed
    streams = partial(stream, seed, digest(certificate.center), "verify")
    oracle = Oracle(Ledger(budget=0), certificate.domain, streams, defenses)
    if isinstance(model, Verifier) and model.enrolment is None:
        require(certificate.enrolment is not None, "the certificate holds no enrolment clip: give the verifier one")
        model = Verifier(model.inner, certificate.enrolment, model.threshold)
    target = Target(model)
    for defense in defenses:
        defense.to(target.device)
    if certificate.denoiser:
        certificate.denoiser.helper.to(target.device)

    def job() -> Job[int]:
        target.keep_the_faster_copy_if_it_agrees(certificate.clean)
        if isinstance(model, Verifier) and model.enrolment is not None:
            yield from oracle.enrol(model, model.enrolment)
        return (yield from oracle.count_successes(certificate.sampler, certificate.goal, samples, streams("samples")))

    try:
        with exact_inference(model):
            (successes,) = Scheduler[int](target, BatchSize(batch_size)).run([job()])
    except Exception as error:
        raise UsageError(f"the model fails on this certificate's samples: {first_line(error)}") from error
    lower, upper = (
        bounds.lower_bound(successes, samples, level),
        bounds.upper_bound(successes, samples, level),
    )
    return Verification(
        "confirmed" if lower >= certificate.p else "refuted" if upper < certificate.p else "inconclusive",
        _same_target(certificate, model, defenses),
        successes,
        samples,
        lower,
        upper,
        level,
        seed,
    )


def _same_target(certificate: Certificate, model: Model, defenses: Sequence[Defense]) -> bool | None:
    identity = target_identity(model, defenses)
    settings = (identity.keys() | certificate.target.keys()) - {"name", "weights"}
    if any(identity.get(key) != certificate.target.get(key) for key in settings):
        return False
    if None in (identity["weights"], certificate.target.get("weights")) or "weights=None" in str(identity["defenses"]):
        return None
    return identity == certificate.target
