"""A speaker encoder's threshold, at its equal error rate."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import require

SCALE = 30  # turns cosines into logits, as the angular-margin loss does


@dataclass(frozen=True)
class Calibration:
    """The threshold at which as many impostors are accepted as true speakers are rejected."""

    threshold: float
    equal_error_rate: float
    pairs: int


def calibrate_all_pairs(embeddings: Tensor, speakers: Tensor) -> Calibration:
    first, second = torch.triu_indices(len(speakers), len(speakers), 1)
    units = F.normalize(embeddings.float())
    return calibrate_scores((units @ units.T)[first, second], speakers[first] == speakers[second])


def calibrate_scores(cosines: Tensor, same: Tensor) -> Calibration:
    require(same.any() and not same.all(), "calibration needs pairs of one speaker, and pairs of two")
    require(cosines.isfinite().all(), "the encoder gives NaN for a clip")
    cosines, order = cosines.sort()
    same = same[order]
    rejected, accepted = same.cumsum(0) / same.sum(), 1 - (~same).cumsum(0) / (~same).sum()
    cut = int((rejected - accepted).abs()[:-1].argmin())
    return Calibration(
        round(float(cosines[cut : cut + 2].mean()), 5), float(rejected[cut] + accepted[cut]) / 2, len(same)
    )
