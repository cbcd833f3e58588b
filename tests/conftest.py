import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import make_cifar, make_imagenet

from cert_lightning.__main__ import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def real_data():
    root = Path(os.environ.get("CERT_LIGHTNING_DATA", "data")).resolve()
    if not (root / "models" / "cifar10_resnet20.safetensors").exists():
        pytest.skip("needs real CIFAR and ImageNet images and the yardstick models under $CERT_LIGHTNING_DATA")
    return root


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """A data root with a few random images in each data set's layout."""
    root = tmp_path_factory.mktemp("data")
    make_cifar(root / "cifar10", "label", classes=10)
    make_cifar(root / "cifar100", "fine_label", classes=100)
    make_imagenet(root / "imagenet")
    return root


@pytest.fixture
def cli(capsys):
    """Runs a command through the real entry point, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed.err if status == 2 else printed.out

    return run
