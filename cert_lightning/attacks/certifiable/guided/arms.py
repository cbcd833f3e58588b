"""The kinds of direction that the search can try, and a bandit that learns which the model is sensitive to."""

import numpy as np
import torch
from numpy.typing import NDArray

from cert_lightning.attacks.certifiable.guided.guide import Guide
from cert_lightning.attacks.certifiable.guided.scout import Scout
from cert_lightning.attacks.certifiable.guided.textures import Textures
from cert_lightning.attacks.certifiable.surrogate import Surrogate

GUIDE_WEIGHT = 0.25  # of each guide at first, where all textures together weigh 1, and so do all examples


class Arms:
    """Numbered in this order: the texture bands, the surrogate's guides, the examples of the target class.

    The bandit is a softmax moved by the policy gradient. It is in NumPy, which is quicker on a dozen numbers.
    """

    def __init__(self, scout: Scout, surrogate: Surrogate | None) -> None:
        self.textures = Textures(scout.clean.shape, scout.generator)
        self.bands = len(self.textures)
        styles = [False, True] if scout.clean.ndim == 3 else [False]  # only an image can be warped
        guides = [Guide(surrogate, scout, varied) for varied in styles] if surrogate else []
        self.guides = dict(enumerate(guides, self.bands))
        self.examples = dict(enumerate(scout.problem.examples, self.bands + len(guides)))
        weights = [1 / self.bands] * self.bands + [GUIDE_WEIGHT] * len(guides)
        self.preferences = np.log(weights + [1 / len(self.examples) for _ in self.examples])
        self.random = np.random.default_rng(int(torch.randint(2**62, (), generator=scout.generator)))

    def draw(self, count: int, examples: bool) -> NDArray[np.intp]:
        """`count` arms, in rising order."""
        preferences = self.preferences if examples else self.preferences[: self.bands + len(self.guides)]
        return np.sort((preferences + self.random.gumbel(size=(count, len(preferences)))).argmax(1))

    def reward(self, drawn: NDArray[np.intp], fooled: NDArray[np.bool_], learning_rate: float) -> None:
        np.add.at(self.preferences, drawn, learning_rate * (fooled - fooled.mean()))
