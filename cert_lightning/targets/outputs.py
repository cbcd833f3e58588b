"""From whatever a model returns to scores of shape (n, classes) or labels of shape (n,)."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.core.errors import UnfitModelError, UsageError, require

Output = Literal["labels", "logits", "probabilities", "top-k"]
KEYS = ("logits", "scores", "probabilities", "probs", "labels", "label")
ROUNDING = 1e-4  # as a share of the largest score
SUM_SLACK = 0.01  # half precision adds up no better


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def as_rows(returned: Any, rows: int, classes: Sequence[str] | None, hidden: float) -> Tensor:
    """Scores that need not compete, as a matrix. Those that a top k leaves out are `hidden`."""
    if isinstance(returned, TopK | torch.return_types.topk):
        require(classes, "a top k of tags needs the model's classes")
        values, indices = _tensor(returned.values).float(), _tensor(returned.indices)
        return torch.full((rows, len(classes or ())), float(hidden)).scatter_(1, indices, values)
    scores = _tensor(unwrapped(returned)).float()
    require(rows == 1 or scores.shape[:1] == (rows,), f"for {rows} inputs the model gives {tuple(scores.shape)} scores")
    return scores.reshape(rows, -1)


def as_outputs(returned: Any, rows: int, output: Output | None, classes: Sequence[str] | None) -> Tensor:
    if output == "top-k" or isinstance(returned, TopK | torch.return_types.topk):
        return _from_top_k(returned, rows, classes)
    outputs = _tensor(unwrapped(returned, classes))
    if outputs.shape == (rows,) and not outputs.is_floating_point():
        return outputs.long().clamp_(min=NO_ANSWER)
    if rows == 1 and outputs.ndim < 2:  # the model ends in squeeze()
        outputs = outputs.reshape(1, -1)
    if outputs.ndim == 2 and len(outputs) == rows and outputs.shape[1] > 1:
        width = outputs.shape[1]
        require(not classes or len(classes) == width, f"the model has {width} outputs for {len(classes or ())} classes")
        return labels_of(outputs.float()) if output == "labels" else outputs.float()
    if outputs.shape not in [(rows,), (rows, 1)]:
        raise UsageError(
            f"for {rows} inputs the model must return scores of shape ({rows}, classes) "
            f"or labels of shape ({rows},), not {tuple(outputs.shape)}"
        )
    labels = outputs.flatten().nan_to_num(NO_ANSWER, NO_ANSWER, NO_ANSWER)
    require(
        labels.long().eq(labels).all(),
        "the model returns one score an input: return one a class, or wrap it in cl.targets.Tag",
    )
    return labels.long().clamp_(min=NO_ANSWER)


def kind_of(outputs: Tensor) -> Output:
    """What a model's outputs for some very different inputs are. What cannot be one score a class is refused."""
    if outputs.ndim == 1:
        return "labels"
    scores = outputs[~outputs.isnan().any(1)]
    in_unit_range = bool(((scores >= 0) & (scores <= 1)).all())
    are_whole, vary = bool((scores == scores.round()).all()), len(scores.unique(dim=0)) > 1
    lookalikes = {
        "class numbers": are_whole and scores.min() >= 0 and scores.sort().values.diff().all() and scores.max() > 1,
        "sorted scores": vary and scores.shape[1] > 2 and (scores.diff() < 0).all(),
        "embeddings of unit length": vary and not are_whole and (scores.norm(dim=1) - 1).abs().max() < 1e-4,
        "a score for each of many tags": in_unit_range and ((scores > 0.5).sum(1) > 1).any(),
    }
    if in_unit_range and (scores.sum(1) - 1).abs().max() < SUM_SLACK and (are_whole or not lookalikes["sorted scores"]):
        return "labels" if are_whole else "probabilities"
    for name, fits in lookalikes.items():
        require(
            not fits,
            f"the model seems to return {name}, not a score for each class. "
            "Return scores or labels, or declare what it returns: cl.targets.Function(model, output=...)",
            UnfitModelError,
        )
    return "logits"


def labels_of(outputs: Tensor) -> Tensor:
    if outputs.ndim == 1:
        return outputs
    scores = outputs.numpy()  # NumPy is quicker on a few rows
    if np.isfinite(scores).all():
        return torch.from_numpy(scores.argmax(1))
    top, labels = outputs.max(1)
    wins_outright = (outputs == torch.inf).sum(1) == 1
    return labels.masked_fill_(top.isnan() | ~(top.isfinite() | wins_outright), NO_ANSWER)


def withheld(outputs: Tensor, rows: Tensor) -> Tensor:
    """The outputs, with no answer in these rows."""
    return outputs.masked_fill(rows, NO_ANSWER) if outputs.ndim == 1 else outputs.masked_fill(rows[:, None], torch.nan)


def same_outputs(first: Tensor, second: Tensor, tolerance: float = ROUNDING) -> bool:
    """Equal labels, or scores that differ by no more than a share of the largest."""
    if first.shape[1:] != second.shape[1:] or first.dtype != second.dtype:
        return False
    if not first.is_floating_point():
        return bool((first == second).all())
    scale = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)


def unwrapped(returned: Any, classes: Sequence[str] | None = None) -> Any:
    if isinstance(returned, Tensor):
        return returned
    if isinstance(returned, Mapping):
        keys = [key for key in KEYS if key in returned] or list(returned)
        require(keys and (keys[0] in KEYS or len(keys) == 1), f"the model returns a dict with none of {KEYS}")
        return unwrapped(returned[keys[0]], classes)
    if hasattr(returned, "logits"):
        return returned.logits
    if isinstance(returned, tuple | list) and returned and getattr(returned[0], "ndim", 0) == 2:
        return returned[0]
    if classes and isinstance(returned, tuple | list) and all(name in classes for name in map(str, returned)):
        return [classes.index(name) if isinstance(name, str) else name for name in returned]
    return returned


def _tensor(returned: Any) -> Tensor:
    try:
        return torch.as_tensor(returned).detach().to("cpu", copy=True)  # the model may reuse its buffer
    except (RuntimeError, TypeError, ValueError):
        raise UsageError(f"the model must return scores or labels, not a {type(returned).__name__}") from None


def _from_top_k(returned: Any, rows: int, classes: Sequence[str] | None) -> Tensor:
    """Class numbers give the best as the label. With their scores and the list of classes, they give logits."""
    values, indices = returned if isinstance(returned, tuple) else (None, returned)
    indices = _tensor(indices).reshape(rows, -1)
    require(indices.long().eq(indices).all(), "a top k is class numbers, or a pair of scores and class numbers")
    if values is None:
        return indices[:, 0].long().clamp_(min=NO_ANSWER)
    shown = _tensor(values).float().reshape(rows, -1)
    if not classes:
        return indices.long().gather(1, shown.argmax(1, True))[:, 0].masked_fill_(shown.isnan().any(1), NO_ANSWER)
    total = shown.sum(1, True)
    are_probabilities = (shown >= 0).all(1, True) & (total > 0) & (total < 1 + SUM_SLACK)  # each row by itself
    shown = shown.log().where(are_probabilities, shown)
    rest = (1 - total).clamp(min=1e-7).log().where(are_probabilities, torch.inf)
    hidden = rest.minimum(shown.amin(1, True) - 1e-3)  # no other class scores higher
    return hidden.repeat(1, len(classes)).scatter_(1, indices.long(), shown)
