"""Three ways to make a query look ordinary, each with a dial. Sizes are root mean squares, as shares of the range."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.certify.noise import Smooth
from cert_lightning.core.streams import numpy_stream
from cert_lightning.query.attack import Problem

THUMBNAIL = 8  # values along each side
FIELDS = 24  # among which each query's is chosen
ROOM = 1.12  # around the clean input, as a multiple of the separation: the example is to land there
LOUDEST = 0.3  # of a field
BAND = 0.6  # the share of the highest frequency that each level of softness leaves
BRIGHTNESS_LAG = 3  # levels. Photos hold far more fine brightness than fine colour.


class Disguise:
    """With all dials at 0 it changes nothing.

    Attributes:
        separation: The least distance between two queries' thumbnails. Smooth fields provide it.
        softness: Each whole level takes the finest band out of a perturbation. The first softens the input too.
        variety: The deviation of the logarithm of the fields' sizes. Steps of one size give a search away.
    """

    def __init__(self, problem: Problem) -> None:
        self.clean, self.domain, self.generator = problem.clean, problem.domain, problem.stream("disguise")
        self.random = numpy_stream(self.generator)
        self.range = self.domain.high - self.domain.low
        self.shape = channels, height, width = (1, 1, *self.clean.shape)[-3:]  # a signal is an image of one row
        self.small = channels, min(THUMBNAIL, height), min(THUMBNAIL if height > 1 else THUMBNAIL**2, width)
        self.separation = self.softness = self.variety = 0.0
        self.loudness = ROOM  # of the fields, as a multiple of the separation
        self.home = self._thumbnails(self.clean)
        self.sent = self.home[:0]
        self.felt = torch.zeros_like(self.home)  # the field that sways the model most, as far as answers show

    @property
    def level(self) -> int:
        return int(self.softness)

    def remember(self, queries: Tensor) -> Tensor:
        self.sent = torch.cat([self.sent, self._thumbnails(queries)])
        return queries

    def learn(self, fields: Tensor, effects: Tensor) -> None:
        """Later fields keep across the direction that these effects point to, so the model feels them less."""
        self.felt += effects.to(fields.device) @ self._thumbnails(fields)

    def gap(self, query: Tensor) -> float:
        """To the nearest that was sent."""
        return float(torch.cdist(self._thumbnails(query), self.sent).min())

    def decoy(self, size: float) -> Tensor:
        """The input's faded negative, under a field: far from it, and as natural."""
        middle = (self.domain.low + self.domain.high) / 2
        return self.under_field(middle + (middle - self.clean[None]) / 2, size)

    def under_field(self, query: Tensor, size: float) -> Tensor:
        return self._moved(query, size * self._directions(1))

    def softened(self, queries: Tensor, further: int = 0) -> Tensor:
        if not (level := self.level + further):
            return queries
        clean = self.clean.reshape(1, *self.shape)
        softened = _softened(clean, 1) + _softened(queries.reshape(-1, *self.shape) - clean, level)
        return self.domain.clip(softened.reshape(queries.shape))

    def separated(self, queries: Tensor) -> Tensor:
        """Each under a field that keeps it from all earlier ones, if it needs that. They are remembered as sent."""
        if not self.separation:
            return self.remember(queries)
        return torch.cat([self.remember(self._separated(query)) for query in queries.split(1)])

    def _separated(self, query: Tensor) -> Tensor:
        """Of several fields it takes the one that leads farthest from the others, so they can all be faint."""
        thumbnail = self._thumbnails(query)
        if self._clearances(thumbnail) >= 2 * self.separation:
            return query
        self.loudness = max(0.99 * self.loudness, ROOM)
        spread = math.exp(self.variety * abs(self.random.normal()))
        while True:
            size = spread * self.loudness * self.separation
            fields = min(size, LOUDEST) * self._directions(FIELDS)
            moved = self._moved(query, fields[self._clearances(thumbnail + fields).argmax()])
            if size >= LOUDEST or self._clearances(self._thumbnails(moved)) >= self.separation:
                return moved
            self.loudness *= 1.04

    def _clearances(self, thumbnails: Tensor) -> Tensor:
        from_home = torch.cdist(thumbnails, self.home) / ROOM
        return torch.cat([from_home, torch.cdist(thumbnails, self.sent)], 1).amin(1)

    def _thumbnails(self, queries: Tensor) -> Tensor:
        """Flat, and scaled so that their l2 distances are sizes."""
        pooled = F.adaptive_avg_pool2d(queries.reshape(-1, *self.shape), self.small[1:]).flatten(1)
        return pooled / (self.range * math.sqrt(pooled.shape[1]))

    def _directions(self, count: int) -> Tensor:
        """The thumbnails of smooth fields of size 1."""
        fields, felt = Smooth().sample((count, *self.small), self.generator).flatten(1), F.normalize(self.felt)
        return F.normalize(fields - (fields @ felt.T) * felt)

    def _moved(self, query: Tensor, thumbnail: Tensor) -> Tensor:
        field = F.interpolate(thumbnail.view(1, *self.small), self.shape[1:], mode="bicubic").view(query.shape)
        return self.domain.clip(query + self.range * math.sqrt(thumbnail.numel()) * field)


def _softened(images: Tensor, level: int) -> Tensor:
    brightness = images.mean(1, keepdim=True)
    return _low_pass(images - brightness, level) + _low_pass(brightness, level - BRIGHTNESS_LAG)


def _low_pass(images: Tensor, level: int) -> Tensor:
    if level <= 0:
        return images
    height, width = images.shape[-2:]
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)).to(images.device)
    kept = frequency <= BAND**level * frequency.max()
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(images) * kept, (height, width))
    return filtered
