"""A sceptic's check of a certificate."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from cert_lightning.certify import confidence
from cert_lightning.certify.certificate import Certificate
from cert_lightning.certify.sampler import chunks
from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.models import Verifier
from cert_lightning.models.identity import Model
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.query.benign import Benign
from cert_lightning.query.engine import target_identity
from cert_lightning.query.guards import Defense, Detector
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.referee import RANDOM_DRAWS
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.query.surveillance import deploy
from cert_lightning.query.target import Target, exact_inference, labels_of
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
    rejected: int = 0  # samples that a detector refused
    note: str = ""  # why the verdict is not what the bounds alone would give


def verify(
    certificate: Certificate,
    model: Model,
    *,
    defenses: Sequence[Defense] = (),
    detectors: Sequence[Detector] = (),
    benign: Benign = Benign(),  # noqa: B008 (frozen)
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
    if isinstance(model, Verifier) and model.enrolment is None:
        require(certificate.enrolment is not None, "the certificate holds no enrolment clip: give the verifier one")
        model = Verifier(model.inner, certificate.enrolment, model.threshold)
    target = Target(model)
    for defense in (*defenses, *detectors):
        defense.to(target.device)
    if certificate.denoiser:
        certificate.denoiser.helper.to(target.device)

    def job() -> Job[tuple[bool, int, int, int]]:
        target.keep_the_faster_copy_if_it_agrees(certificate.clean)
        deployed = deploy([each for each in detectors if each.reject], target.in_batches, benign)
        oracle = Oracle(Ledger(budget=0), certificate.clean, certificate.domain, streams, defenses, deployed)
        if isinstance(model, Verifier) and model.enrolment is not None:
            yield from oracle.enrol(model, model.enrolment)
        successes, answered, generator = 0, 0, streams("samples")
        for rows in chunks(samples, certificate.center):
            drawn = certificate.sampler.draw(rows, generator)
            met = certificate.goal.met(labels_of((yield from oracle.consult(drawn))))
            successes += int(met.sum())
            answered += int((met & ~oracle.surveillance.inspect(drawn)).sum())
        return (
            (yield from _knows_the_input(oracle, certificate.goal.label)),
            successes,
            answered,
            oracle.surveillance.rejected,
        )

    try:
        with exact_inference(model):
            ((knows, successes, answered, rejected),) = Scheduler[Any](target, BatchSize(batch_size)).run([job()])
    except Exception as error:
        raise UsageError(f"the model fails on this certificate's samples: {first_line(error)}") from error
    lower, upper = confidence.lower_bound(successes, samples, level), confidence.upper_bound(successes, samples, level)
    verdict: Any = "confirmed" if lower >= certificate.p else "refuted" if upper < certificate.p else "inconclusive"
    note = ""
    if not knows:
        verdict, note = "refuted", "The model is wrong about the clean input too, so the samples do not fool it."
    elif verdict == "confirmed" and confidence.lower_bound(answered, samples, level) < certificate.p:
        verdict, note = (
            "inconclusive",
            f"Detectors rejected {rejected} samples, and {answered} successes got past.",
        )
    same = _same_target(certificate, model, defenses)
    return Verification(verdict, same, successes, samples, lower, upper, level, seed, rejected, note)


def _knows_the_input(oracle: Oracle, label: int) -> Job[bool]:
    """Whether the model ever gives the clean input its label. A random one gets many chances."""
    for count in (1, RANDOM_DRAWS):
        if label in labels_of((yield from oracle.repeat(oracle.clean, count))):
            return True
    return False


def _same_target(certificate: Certificate, model: Model, defenses: Sequence[Defense]) -> bool | None:
    identity = target_identity(model, defenses)
    settings = (identity.keys() | certificate.target.keys()) - {"name", "weights"}
    if any(identity.get(key) != certificate.target.get(key) for key in settings):
        return False
    if None in (identity["weights"], certificate.target.get("weights")) or "weights=None" in str(identity["defenses"]):
        return None
    return identity == certificate.target
