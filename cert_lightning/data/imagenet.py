"""ImageNet-1k in folders named by WordNet id. An image's id is its file name without the extension."""

from cert_lightning.core.errors import require
from cert_lightning.data.base import Example
from cert_lightning.data.images import ImageData
from cert_lightning.data.layout import files_under
from cert_lightning.models.class_names import imagenet_indices, imagenet_names


class ImageNet(ImageData):
    """ROOT/imagenet/val/WNID/* and, for fit, ROOT/imagenet/train/WNID/*. Classes may be missing."""

    def class_names(self) -> list[str]:
        return imagenet_names()

    def examples(self, train: bool) -> list[Example]:
        folder = self.root / "imagenet" / ("train" if train else "val")
        files = [folder / path for path in files_under(folder, self.domain)]
        indices = imagenet_indices()
        for file in files:
            require(file.parent.name in indices, f"{file} is not in a folder named by an ImageNet WordNet id")
        require(len({file.stem for file in files}) == len(files), "two ImageNet files have the same name")
        return [Example(file.stem, file, indices[file.parent.name]) for file in files]
