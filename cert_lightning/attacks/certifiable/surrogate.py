"""A model of the attacker's own, whose gradients cost no query."""

from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.certify.goal import Goal
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.core.errors import UsageError, first_line
from cert_lightning.models import Network, load
from cert_lightning.models.auxiliary import Auxiliary
from cert_lightning.models.identity import Model
from cert_lightning.models.inference import exact_inference
from cert_lightning.models.loading import resolve

GRADIENT_ROWS = 32
TARGET = "target"

Sources = str | Model | list[str | Model]


class Surrogate(Auxiliary):
    """Any differentiable classifier or feature extractor. One of our networks gets images at its own size."""

    def __init__(self, source: str | Model) -> None:
        super().__init__(resolve(source) if isinstance(source, str) else source)
        is_ours = isinstance(self.original, Network)
        self.owned = is_ours and isinstance(source, str)
        self.size = getattr(self.original.domain, "size", None) if is_ours else None

    @classmethod
    def middle_features(cls, source: str) -> Self:
        """The second stage of a timm ResNet, which takes images of any size."""
        network = load(source).to(memory_format=torch.channels_last)
        network.body.layer3 = network.body.layer4 = network.body.global_pool = network.body.fc = torch.nn.Identity()
        surrogate = cls(network)
        surrogate.size, surrogate.owned = None, True
        return surrogate

    @property
    def members(self) -> list["Surrogate"]:
        return [self]

    def meet(self, network: Model | None) -> None:
        """Only the white-box reference looks at the target."""

    def check(self, example: Tensor) -> None:
        try:
            self.gradients(example[None], lambda inputs, _: self.forward(inputs))
        except Exception as error:
            raise UsageError(f"the surrogate gives no gradient for these inputs: {first_line(error)}") from error

    def __call__(self, inputs: Tensor) -> Tensor:
        """A vector of outputs for each input."""
        with exact_inference(self.model):
            return torch.cat([self.forward(part) for part in self._split(inputs)])

    def gradients(self, inputs: Tensor, objective: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """The gradient at each input. `objective` takes a slice of the inputs and that slice, and calls `forward`."""
        found, start = [], 0
        with exact_inference(self.model), torch.inference_mode(False), torch.enable_grad():
            for part in self._split(inputs):
                part = part.clone().requires_grad_()
                values = objective(part, slice(start, start + len(part)))
                (gradient,) = torch.autograd.grad(values.sum(), part)
                found.append(gradient)
                start += len(part)
        return torch.cat(found).nan_to_num_(0, 0, 0)

    def _split(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return inputs.split(min(GRADIENT_ROWS, max(1, chunk_rows(inputs[0]) // 4)))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.size and inputs.shape[2:] != (self.size, self.size):
            inputs = F.interpolate(inputs, self.size, mode="bilinear", antialias=True)
        outputs: Tensor = self.model(inputs.to(self.device, copy=True))
        return outputs.reshape(len(inputs), -1).float().to(inputs.device)


class WhiteBox(Surrogate):
    """The target's own network, without its defenses. It is a reference, and no black-box attack."""

    def __init__(self) -> None:
        self.identity = {"name": "the target itself (white box)"}

    def meet(self, network: Model | None) -> None:
        if network is None:
            raise UsageError('surrogate "target" needs a classifier that gives gradients')
        vars(self).update(vars(Surrogate(network)), identity=self.identity)
        vars(self).pop("model", None)  # an earlier target's


class Ensemble(Surrogate):
    """Several surrogates. The default search weighs each by how well it transfers."""

    def __init__(self, members: list[Surrogate]) -> None:
        self._members = members

    @property
    def members(self) -> list[Surrogate]:
        return self._members

    @property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        identities = [member.identity for member in self.members]
        return {"name": " and ".join(each["name"] for each in identities), "members": identities}

    def meet(self, network: Model | None) -> None:
        for member in self.members:
            member.meet(network)

    def to(self, device: torch.device) -> None:
        for member in self.members:
            member.to(device)

    def check(self, example: Tensor) -> None:
        for member in self.members:
            member.check(example)


def as_surrogate(sources: Sources | None) -> Surrogate | None:
    given = list(sources) if isinstance(sources, list | tuple) else [] if sources is None else [sources]
    members = [WhiteBox() if isinstance(source, str) and source == TARGET else Surrogate(source) for source in given]
    return Ensemble(members) if len(members) > 1 else next(iter(members), None)


def margin(scores: Tensor, goal: Goal) -> Tensor:
    """How far each row of scores is past the goal, with a soft maximum over the other classes."""
    label = goal.label if goal.target is None else goal.target
    lead = scores[:, label] - torch.cat([scores[:, :label], scores[:, label + 1 :]], 1).logsumexp(1)
    return -lead if goal.target is None else lead
