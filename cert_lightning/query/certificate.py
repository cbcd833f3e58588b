"""A certificate and its file."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.goal import Goal
from cert_lightning.certify.noise import Noise
from cert_lightning.certify.sampler import Sampler
from cert_lightning.certify.shift import is_exact, shifted_bound
from cert_lightning.core import tensor_files
from cert_lightning.core.errors import require
from cert_lightning.core.files import write_atomically
from cert_lightning.core.streams import digest, stream
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images
from cert_lightning.models.diffusion import DiffusionDenoiser

CAVEAT = "Covers the model with its stateless defenses. It makes no claim about detection."
DOMAINS: dict[str, type[Domain]] = {Images.name: Images, Audio.name: Audio}
_PLAIN = ("p", "alpha", "lower_bound", "target")


@dataclass(frozen=True)
class Evidence:
    """The sequential test that passed: the number of the try, its share of alpha, its counts and its bound."""

    attempt: int
    level: float
    successes: int
    samples: int
    lower_bound: float


@dataclass(frozen=True, eq=False)
class Certificate:
    """With probability at least 1 - alpha over the whole run, a sample meets the goal at a rate of at least p."""

    sampler: Sampler = field(repr=False)
    tested_center: Tensor = field(repr=False)  # differs from the sampler's only after a shift
    goal: Goal
    p: float
    alpha: float
    lower_bound: float
    evidence: Evidence
    target: dict[str, Any]  # the model and defenses that were tested
    attached: dict[str, Tensor] = field(default_factory=dict, repr=False)  # what else the target's answers depend on

    def __post_init__(self) -> None:
        require(0 < self.p <= self.lower_bound <= 1, "a certificate needs 0 < p <= lower bound <= 1")
        require(0 < self.alpha < 1, "a certificate needs an alpha between 0 and 1")
        self.domain.check(self.clean)
        for center in (self.center, self.tested_center):
            fits = center.shape == self.clean.shape and center.dtype == torch.float32 and center.isfinite().all()
            require(fits, "a certificate's centre must be finite, float32 and shaped like its input")

    @property
    def center(self) -> Tensor:
        return self.sampler.center

    @property
    def clean(self) -> Tensor:
        return self.sampler.clean

    @property
    def domain(self) -> Domain:
        return self.sampler.domain

    @property
    def noise(self) -> Noise:
        return self.sampler.noise

    @property
    def denoiser(self) -> Any:
        return self.sampler.denoiser

    @property
    def bound(self) -> Bound:
        """Every sample lies within it."""
        return self.sampler.bound

    @property
    def enrolment(self) -> Tensor | None:
        return self.attached.get("enrolment")

    @property
    def distance(self) -> float:
        """From the clean input to the centre, in l2."""
        return float((self.center - self.clean).norm())

    def samples(self, count: int, seed: int = 0) -> Iterator[Tensor]:
        """Examples, one at a time and with no query. A larger count gives the same ones and more."""
        require(count > 0, f"the number of samples must be at least 1, not {count}")
        generator = stream(seed, digest(self.center), "sample")
        return (self.sampler.draw(1, generator)[0] for _ in range(count))

    def sample(self, count: int, seed: int = 0) -> Tensor:
        return torch.stack(list(self.samples(count, seed)))

    def write_samples(self, folder: str | Path, count: int, seed: int = 0, name: str = "sample") -> list[Path]:
        """Write the same examples as lossless files. A file with other content is never replaced."""
        paths = [Path(folder) / f"{name}-{seed}-{index:04}{self.domain.suffix}" for index in range(count)]
        for path, example in zip(paths, self.samples(count, seed), strict=True):
            content = self.domain.encode(example)
            require(not path.exists() or path.read_bytes() == content, f"{path} exists: choose another folder")
            write_atomically(path, content, durable=False)
        return paths

    def shift(
        self, by: Tensor, p: float | None = None, *, samples: int = 20_000, level: float = 1e-4, seed: int = 0
    ) -> Self:
        """The certificate with its centre moved, by Theorem 1 and with no query.

        Args:
            by: Added to the centre. The bound always comes from the whole way from the tested centre.
            p: The rate to claim, by default the same. A shift that cannot keep it is refused.
            samples: Draws that estimate the theorem's distributions, for noise that is not Gaussian.
            level: The chance that this estimate is too high. It is added to alpha.
            seed: Seeds those draws.
        """
        require(by.shape == self.center.shape, f"the shift must have shape {tuple(self.center.shape)}")
        require(by.isfinite().all(), "the shift holds NaN or infinity")
        require(samples > 0 and 0 < level < 1, "a shift needs samples > 0 and a level between 0 and 1")
        center, p = self.center + by.detach().to(self.center), self.p if p is None else p
        whole_way = center.double() - self.tested_center.double()
        generator = stream(seed, digest(center), "shift")
        bound = shifted_bound(self.noise, whole_way, self.evidence.lower_bound, samples, level, generator)
        require(bound >= p, f"after this shift the bound is {bound:.4g}, below p = {p:g}: shift less, or lower p")
        alpha = self.alpha if is_exact(self.noise) else self.alpha + level
        return replace(self, sampler=replace(self.sampler, center=center), p=p, alpha=alpha, lower_bound=bound)

    def save(self, path: str | Path) -> None:
        """Only another certificate is ever replaced."""
        if Path(path).exists():
            require(tensor_files.holds(Path(path), "certificate"), f"{path} exists, and is not a certificate")
        fields = {name: getattr(self, name) for name in _PLAIN} | {"sampler": self.sampler.fields(), "caveat": CAVEAT}
        fields |= {"goal": asdict(self.goal), "evidence": asdict(self.evidence)}
        tensors = {"center": self.center, "tested_center": self.tested_center, "clean": self.clean, **self.attached}
        tensor_files.write(Path(path), "certificate", fields, tensors)

    @classmethod
    def load(cls, path: str | Path, denoiser: str | Path | None = None) -> Self:
        """`denoiser` says where the certified denoiser's weights are, if they have moved."""
        with tensor_files.read(Path(path), "certificate") as (fields, file):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            sampler = Sampler.from_fields(
                tensors.pop("center"),
                tensors.pop("clean"),
                DOMAINS[fields["sampler"]["domain"]](),
                fields["sampler"].get("steps") or _steps_before_format_3(fields),
                partial(DiffusionDenoiser.from_fields, source=denoiser),
            )
            return cls(
                sampler=sampler,
                tested_center=tensors.pop("tested_center"),
                goal=Goal(**fields["goal"]),
                evidence=Evidence(**fields["evidence"]),
                attached=tensors,
                **{name: fields[name] for name in _PLAIN},
            )


def _steps_before_format_3(fields: dict[str, Any]) -> list[dict[str, Any]]:
    denoising = [{"step": "Denoise", **denoiser}] if (denoiser := fields["sampler"].get("denoiser")) else []
    return [{"step": "AddNoise", **fields["noise"]}, *denoising, {"step": "Clip"}, {"step": "Round"}]
