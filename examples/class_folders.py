"""Writes the airplanes, birds and trucks among CIFAR-10's first test images as class folders, to stand in for yours.

python examples/class_folders.py FOLDER [NUMBER OF TEST IMAGES]
"""

import sys
from pathlib import Path

from cert_lightning.data import CIFAR10


def write(folder: str, count: int | str = 5000) -> None:
    data = CIFAR10()
    for example in data.chosen()[: int(count)]:
        if (name := data.class_names()[example.label]) in ("airplane", "bird", "truck"):
            Path(folder, name).mkdir(parents=True, exist_ok=True)
            data.domain.open(example.source).save(Path(folder, name, f"{example.id}.png"))


if __name__ == "__main__":
    write(*sys.argv[1:])
