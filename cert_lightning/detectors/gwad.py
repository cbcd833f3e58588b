"""GWAD (Park, McLaughlin and Alouani, 2025), which looks at the steps between queries, and its screened form."""

import copy
import math
from dataclasses import dataclass
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.core.streams import stream
from cert_lightning.detectors.base import Scorer, Scoring
from cert_lightning.models.auxiliary import Auxiliary
from cert_lightning.models.gwad import BINS
from cert_lightning.query.benign import Benign

SIDE = 32
WINDOW = 256  # cosines in a histogram
ORDERS = 20  # in which benign inputs are scored for a calibration
EDGE_SIGMA, EDGE_DISTANCE, EDGE_MEMORY = 3, 0.4, 100


@dataclass(eq=False)
class GWAD(Scoring):
    """Flags a query if the log odds that the latest 258 come from an attack are above `threshold`.

    Args:
        network: A shipped name or a weights file.
        screened: GWAD+. Look only at queries whose edges are like a recent one's, so that filler cannot hide an attack.
    """

    usual_threshold = 0

    network: str = "cifar10-gwad"
    screened: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.auxiliary = Auxiliary(self.network)
        require(self.auxiliary.original.architecture.name.startswith("gwad"), f"{self.network} is not a GWAD network")

    def to(self, device: torch.device) -> None:
        self.auxiliary.to(device)

    def scorer(self) -> Scorer:
        screen, cosines, latest = Screen(), Cosines(), torch.empty(0)

        def score(queries: Tensor) -> Tensor:
            nonlocal latest
            images, scores = thumbnails(queries), torch.full((len(queries),), -math.inf)
            kept = screen(images).nonzero()[:, 0] if self.screened else torch.arange(len(images))
            latest = torch.cat([latest[1 - WINDOW :], cosines(images[kept])])
            if len(latest) >= WINDOW:
                logits = self.auxiliary(histograms(latest.unfold(0, WINDOW, 1)))
                scores[kept[-len(logits) :]] = logits[:, 1:].logsumexp(1) - logits[:, 0]
            return scores

        return score

    def calibrate(self, inputs: Benign, rate: float) -> float:
        """Neighbouring queries share most of a window, so the inputs are scored in many orders besides their own."""
        require(len(inputs) > WINDOW + 2, f"calibrating GWAD takes more than {2 * (WINDOW + 3)} benign inputs")
        images = torch.cat([thumbnails(batch) for batch in inputs.batches()])
        shuffles = (images[torch.randperm(len(images), generator=stream("order", at))] for at in range(ORDERS))
        unscreened = copy.copy(self)  # benign inputs seldom pass the screen, which leaves nothing to calibrate on
        unscreened.screened = False
        scores = torch.cat([unscreened.scorer()(each) for each in chain([images], shuffles)])
        return self.threshold_for(scores[scores.isfinite()], rate)


def thumbnails(images: Tensor) -> Tensor:
    if images.shape[2:] != (SIDE, SIDE):
        images = F.interpolate(images, SIDE, mode="bilinear", antialias=True)
    return images.expand(-1, 3, -1, -1)


class Cosines:
    """For one user's thumbnails, batch after batch: the cosine between each step and the step before."""

    def __init__(self) -> None:
        self.latest = torch.empty(0, 3 * SIDE**2)

    def __call__(self, images: Tensor) -> Tensor:
        rows = images.flatten(1)
        self.latest = torch.cat([self.latest[-2:], rows - rows.mean(1, keepdim=True)])
        steps = F.normalize(self.latest.diff(dim=0))
        return (steps[1:] * steps[:-1]).sum(1)


def histograms(windows: Tensor) -> Tensor:
    """Each row of cosines, counted in bins of 0.01 and scaled to a peak of 1."""
    bins = ((windows + 1) / 2 * (BINS - 1)).round().long()
    counts = torch.zeros(len(windows), BINS).scatter_add_(1, bins, torch.ones_like(windows))
    return (counts / counts.amax(1, keepdim=True)).view(-1, 1, 1, BINS)


class Screen:
    """Passes a thumbnail if less than a share of the edge pixels of it and of a recent one are not in both."""

    def __init__(self) -> None:
        self.recent = torch.empty(0, SIDE**2)

    def __call__(self, images: Tensor) -> Tensor:
        return torch.tensor([self._passes(image) for image in images])

    def _passes(self, image: Tensor) -> bool:
        from skimage.feature import canny

        edges = torch.from_numpy(canny(image.mean(0).numpy(), EDGE_SIGMA)).flatten().float()
        total = self.recent.sum(1) + edges.sum()
        is_near = total - 2 * self.recent @ edges <= EDGE_DISTANCE * total
        self.recent = torch.cat([self.recent[1 - EDGE_MEMORY :], edges[None]])
        return bool(is_near.any())
