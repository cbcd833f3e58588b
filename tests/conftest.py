import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import make_cifar, make_imagenet, make_librispeech

from cert_lightning.__main__ import main
from cert_lightning.models import Architecture, Network, loading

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
    """A data root with a few random inputs in each data set's layout."""
    root = tmp_path_factory.mktemp("data")
    make_cifar(root / "cifar10", "label", classes=10)
    make_cifar(root / "cifar100", "fine_label", classes=100)
    make_imagenet(root / "imagenet")
    make_librispeech(root / "LibriSpeech" / "test-clean")
    (root / "LibriSpeech" / "train-clean-100").symlink_to("test-clean")
    return root


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("cert_lightning.targets.base.FIRST_PAUSE", 1e-4)


@pytest.fixture
def hub_stand_ins(monkeypatch):
    """Small random networks in place of those on the hub."""

    def network(name, **settings):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return Network(Architecture(name, **settings))

    monkeypatch.setattr(loading, "_pretrained_timm", lambda name: network("timm/test_resnet", classes=1000, size=64))
    monkeypatch.setattr(loading, "_pretrained_ddpm", lambda: network("ddpm8", mean=(0.5,), std=(0.5,)))
    monkeypatch.setattr(loading, "_pretrained_speaker_encoder", lambda name: network("ecapa16"))


@pytest.fixture
def cli(capsys):
    """Runs a command through the real entry point, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed.err if status == 2 or "error: " in printed.err else printed.out

    return run
