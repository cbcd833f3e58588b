"""GWAD's classifier of histograms (Park, McLaughlin and Alouani, 2025)."""

from itertools import pairwise

from torch import nn

from cert_lightning.domains.image import Images

BINS = 201


class HistogramClassifier(nn.Sequential):
    """Takes each histogram as a greyscale image of one row. The published one has a width of 512."""

    domain = Images((1, BINS), channels=1)

    def __init__(self, classes: int, width: int) -> None:
        super().__init__(nn.Flatten())
        widths = [BINS, width, width, width // 2, width // 4, width // 8]
        for inputs, outputs in pairwise(widths):
            self.extend([nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(0.1)])
        self.append(nn.Linear(widths[-1], classes))
