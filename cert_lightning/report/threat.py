"""What an attacker was given. Figures are compared only under one threat model."""

import json
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Self

WHITE_BOX = "the target itself (white box)"
FITTED = ("model.safetensors", "best.ckpt", "last.ckpt")


@dataclass(frozen=True)
class ThreatModel:
    model: str
    identity: str = field(repr=False)  # tells apart two models of one name
    defenses: str
    goal: str
    norm: str
    epsilon: float | None
    budget: int
    feedback: str
    surrogate: str | None

    @classmethod
    def of(cls, manifest: dict[str, Any], summary: dict[str, Any]) -> Self:
        settings, model = manifest["settings"], manifest["model"]
        detectors = [each for each in settings.get("model.detectors", []) if _sanctions(each)]
        guards = [name.partition(", weights=")[0] + ")" * (", weights=" in name) for name in model["defenses"]]
        guards += [f"{_sanctions(each)} {each['class_path'].rpartition('.')[2]}" for each in detectors]
        guards += ["rounded inputs"] * bool(settings.get("model.rounded"))
        goal, top_k = settings.get("model.goal", "untargeted"), settings.get("model.top_k", 1)
        goals = [f"target {goal}"] * (goal != "untargeted") + [f"out of the top {top_k}"] * (top_k > 1)
        return cls(
            _short_name(str(settings.get("model.target", ""))) or model["name"],
            json.dumps([model, detectors], sort_keys=True),
            ", ".join(guards),
            ", ".join(goals),
            summary["norm"] or settings.get("model.attack.norm", "l2"),
            summary["epsilon"],
            settings.get("model.budget", 0),
            summary["feedback"] or "labels",
            summary["surrogate"],
        )

    @property
    def bound(self) -> str:
        if self.epsilon is None:
            return "at any distance" if self.norm == "l2" else f"at any {self.norm} distance"
        levels = 255 * self.epsilon
        is_whole = self.norm == "linf" and levels >= 0.99 and abs(levels - round(levels)) < 1e-4
        return f"within {self.norm} {round(levels)}/255" if is_whole else f"within {self.norm} {self.epsilon:g}"

    @property
    def defended_model(self) -> str:
        return f"{self.model} with {self.defenses}" if self.defenses else self.model

    @property
    def attacker(self) -> str:
        helped = f", with {self.surrogate} as a surrogate" if self.surrogate else ""
        return f"{self.budget:,} queries an input, from {self.feedback}{helped}" + f", {self.goal}" * bool(self.goal)

    def is_reference_for(self, other: Self) -> bool:
        """Whether this is a white-box attack on the other's model, within its bound."""
        aligned = replace(self, budget=other.budget, feedback=other.feedback, surrogate=other.surrogate)
        return self.surrogate == WHITE_BOX != other.surrogate and aligned == other

    def columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "identity"}

    def __str__(self) -> str:
        return f"{self.defended_model}, {self.bound}: {self.attacker}"


def _short_name(target: str) -> str:
    """Every fit gives its files the same names, so those keep their folder."""
    parts = PurePath(target).parts
    return "/".join(parts[-2:] if target.endswith(FITTED) else parts[-1:])


def _sanctions(detector: dict[str, Any]) -> str:
    """Empty for a detector that only watches."""
    arguments = detector.get("init_args", {})
    return " and ".join(word for key, word in [("reject", "rejecting"), ("ban_after", "banning")] if arguments.get(key))
