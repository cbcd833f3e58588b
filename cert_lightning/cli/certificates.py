"""`sample` and `verify`."""

import json
from pathlib import Path

import yaml
from jsonargparse import ArgumentParser, Namespace

from cert_lightning.api import verification
from cert_lightning.cli.parsing import expand, one_line_errors, parser_options
from cert_lightning.core.errors import Exit, UsageError, require
from cert_lightning.defenses import Defense
from cert_lightning.detectors import Detector
from cert_lightning.domains.audio import Audio
from cert_lightning.models import Architecture
from cert_lightning.models.inference import chosen_device
from cert_lightning.query.benign import Benign
from cert_lightning.query.certificate import Certificate
from cert_lightning.targets import Target, Verifier, named_target

FROM_CONFIG = ("target", "architecture", "defenses", "detectors", "benign", "enlarge_from", "threshold", "batch_size")
SAME_TARGET = {
    True: "This is the model that was certified: its weights, code and defenses match.",
    False: "This is NOT the model that was certified: its weights, code, defenses or settings differ.",
    None: "Whether this is the model that was certified is unknown: a bare callable has no identity.",
}


def sample(arguments: list[str]) -> None:
    parser = _parser("sample")
    parser.add_argument("-n", "--count", type=int, default=10, help="The number of files.")
    parser.add_argument("--out", default="samples", help="The folder to write into.")
    parser.add_argument("--seed", type=int, default=0)
    with one_line_errors():
        options = parser.parse_args(arguments)
    certificate = Certificate.load(options.certificate, options.denoiser)
    certificate.write_samples(options.out, options.count, options.seed, Path(options.certificate).stem)
    print(
        f"Wrote {options.count} samples to {options.out}. Each fools {certificate.target.get('name')} with "
        f"probability {certificate.p:g} or more, if it is given to the model with no resizing or recompression."
    )


def verify(arguments: list[str]) -> int:
    parser = _parser("verify")
    parser.add_argument("--target", type=str | Target | None, help="The model, named as for attack.")
    parser.add_argument("--architecture", type=str | Architecture | None, help="For a plain state dict.")
    parser.add_argument("--defenses", type=list[Defense], default=[])
    parser.add_argument("--detectors", type=list[Detector], default=[], help="Only those that reject matter.")
    parser.add_argument("--benign", type=int | None, help="As for attack, from the data that a config names.")
    parser.add_argument("--enlarge_from", type=int | None, help="The side of the images that the model enlarges.")
    parser.add_argument("--threshold", type=float | None, help="For speech. By default the model's, or the certified.")
    parser.add_argument("--config", action="append", help="An attack's config to take the settings above from.")
    parser.add_argument("--enrolment", type=str | None, help="An audio file. By default the certified clip.")
    parser.add_argument("-n", "--samples", type=int, default=1000, help="The number of queries.")
    parser.add_argument("--level", type=float, default=0.001, help="The chance of a wrong verdict.")
    parser.add_argument("--seed", type=int | None, help="By default the draws are new each time.")
    parser.add_argument("--device", type=str | None, help="By default an accelerator, if there is one.")
    parser.add_argument("--batch_size", type=int | None, help="By default the fastest is found.")
    with one_line_errors():
        arguments = expand(arguments)
        configs = parser.parse_args(arguments).config or []
        given = [flag for config in configs for flag in _target_flags(Path(config))]
        options = parser.instantiate(parser.parse_args(expand(given) + arguments))
    certificate = Certificate.load(options.certificate, options.denoiser)
    require(options.target, f"give --target or --config; the certificate names {certificate.target.get('name')!r}")
    model = _target(options, certificate)
    result = verification.verify(
        certificate,
        model,
        benign=_benign(options, model) if any(detector.reject for detector in options.detectors) else None,
        **{name: options[name] for name in ("defenses", "detectors", "samples", "level", "seed", "batch_size")},
    )
    print(
        f"{result.verdict}: {result.successes} of {result.samples} fresh samples met the goal, "
        f"against a claim of p = {certificate.p:g}.\n"
        f"The rate lies in [{result.lower_bound:.4f}, {result.upper_bound:.4f}], "
        f"each end at level {result.level:g} (seed {result.seed}).\n{SAME_TARGET[result.same_target]}"
    )
    if certificate.bound.epsilon is not None:
        bound = certificate.bound
        print(f"The farthest sample lies at {result.farthest:.4g}, for a bound of {bound.epsilon:.4g} in {bound.norm}.")
    if result.note:
        print(result.note)
    return {"confirmed": Exit.DONE, "refuted": Exit.REFUTED, "inconclusive": Exit.INCOMPLETE}[result.verdict]


def _benign(options: Namespace, target: Target) -> Benign:
    """The ordinary inputs on which the attack's detectors were filled and calibrated."""
    from cert_lightning.data.base import BENIGN_INPUTS, Data

    parser = ArgumentParser(**parser_options("verify"))
    parser.add_argument("--data", type=Data | None)
    sections = (yaml.safe_load(Path(config).read_bytes()).get("data") for config in options.config or [])
    with one_line_errors():
        data = parser.instantiate(parser.parse_args([f"--data={json.dumps(each)}" for each in sections if each])).data
    if data is None:
        return Benign()
    data.prepare_for(target)
    benign: Benign = data.benign(options.benign or BENIGN_INPUTS)
    return benign


def _target(options: Namespace, certificate: Certificate) -> Target:
    target = named_target(options.target, options.architecture, options.enlarge_from)
    target.to(chosen_device(options.device))
    if certificate.enrolment is None:
        return target
    has_threshold = isinstance(target, Verifier) or getattr(target.network, "calibration", None)
    threshold = options.threshold if has_threshold or options.threshold is not None else certificate.target["threshold"]
    enrolment = Audio().read(options.enrolment) if options.enrolment else certificate.enrolment
    return Verifier.around(target, enrolment, threshold)


def _parser(command: str) -> ArgumentParser:
    parser = ArgumentParser(**parser_options(command))
    parser.add_argument("certificate", help="A file from a run's certificates folder.")
    parser.add_argument(
        "--denoiser", type=str | None, help="The weights of the certificate's denoiser, if they have moved."
    )
    return parser


def _target_flags(config: Path) -> list[str]:
    try:
        model = yaml.safe_load(config.read_bytes()).get("model", {})
        return [
            f"--{name}={value if isinstance(value, str) else json.dumps(value)}"
            for name in FROM_CONFIG
            if (value := model.get(name)) is not None
        ]
    except (AttributeError, yaml.YAMLError) as error:
        raise UsageError(f"{config} is not an attack's config") from error
