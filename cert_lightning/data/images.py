"""What all image data modules share: the model's resolution, and the validation split."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from torch.utils.data import DataLoader

from cert_lightning.core.errors import require
from cert_lightning.data.base import Batch, Data, Example, shuffled
from cert_lightning.data.batches import Augmentation, Photos
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images


class ImageData(Data):
    """A source of images.

    Args:
        root: The folder that holds the data. By default $CERT_LIGHTNING_DATA, or else ./data.
        size: The side, or the height and width, to which images are brought for a model that does not state one.
        channels: 1 reads greyscale, for a model that does not state that.
        augmentation: What fit does to training images. By default [crop, flip].
    """

    dataset: ClassVar[type[Photos]] = Photos
    smallest_crop: ClassVar[float] = 0.08  # share of a photo's area
    domain: Images

    def __init__(
        self,
        root: str | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        channels: int | None = None,
        augmentation: list[Literal["crop", "flip"]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, **kwargs)
        self.domain = Images(size, channels=channels)
        steps = ["crop", "flip"] if augmentation is None else augmentation
        self.augmentation = Augmentation(self.smallest_crop if "crop" in steps else None, "flip" in steps)

    def serve(self, domain: Domain) -> None:
        super().serve(domain)
        assert isinstance(domain, Images)
        own = self.domain
        fits = None in (own.sides, domain.sides) or own.sides == domain.sides
        require(fits, f"data.size is {own.size}, but the model takes {domain.size}")
        self.domain = replace(domain, size=domain.size or own.size, channels=domain.channels or own.channels)

    def fitted(self) -> list[Example]:
        return [*self.training_split[0], *self.training_split[1]]

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._images(self.training_split[0], train=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._images(self.training_split[1])

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._images(self.chosen())

    @cached_property
    def training_split(self) -> tuple[list[Example], list[Example]]:
        # No seed here: a model that starts from another's weights must hold out the same images.
        examples = shuffled(self.examples(train=True), "validation")
        held_out = max(1, round(self.validation * len(examples)))
        return self._sample(examples[held_out:]), self._sample(examples[:held_out])

    def _images(self, examples: list[Example], train: bool = False) -> DataLoader[Batch]:
        require(examples, f"{self.root} has too few images to train on")
        dataset = self.dataset(examples, self.domain, self.augmentation if train else Augmentation())
        return self._loader(dataset, self.batch_size, train)
