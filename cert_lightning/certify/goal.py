"""What it means to fool the model."""

from dataclasses import dataclass

import torch
from torch import Tensor

NO_ANSWER = -1  # an abstention, a rejection or a NaN


@dataclass(frozen=True)
class Goal:
    """Any label but the true one or, if there is a `target`, that label alone.

    With `top_k`, the model is right as long as the true label is among its k best.
    """

    label: int
    target: int | None = None
    top_k: int = 1

    def ranked(self, scores: Tensor) -> Tensor:
        """The scores with the true one raised, so that it is the best exactly when it was among the k best."""
        if self.top_k == 1:
            return scores
        ranked = scores.clone()
        ranked[:, self.label] = -torch.inf
        best = ranked.topk(self.top_k).values
        lead = scores[:, self.label] - best[:, -1]
        # A reply that shows fewer than k classes hides the others in a tie, and so gives no answer.
        ranked[:, self.label] = best[:, 0] + lead.masked_fill_(lead == 0, torch.nan)
        return ranked

    def is_met(self, label: int) -> bool:
        return label == self.target if self.target is not None else label not in (self.label, NO_ANSWER)

    def met(self, labels: Tensor) -> Tensor:
        if self.target is not None:
            return labels == self.target
        return (labels != self.label) & (labels > NO_ANSWER)
