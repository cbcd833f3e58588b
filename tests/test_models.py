"""Networks and weights files."""

import os

import pytest
import safetensors.torch
import timm
import torch
from support import ROOT, brightness

import cert_lightning as cl
from cert_lightning.data import CIFAR10
from cert_lightning.models import Network, loading
from cert_lightning.models.acceleration import accelerated
from cert_lightning.models.identity import identify
from cert_lightning.models.weights import save_network


def network(name, **settings):
    """In eval mode, with batch statistics that are not the trivial ones."""
    torch.manual_seed(0)
    built = Network(cl.Architecture(name, **settings))
    built(torch.rand(4, 3, 32, 32))
    return built.eval()


def accuracy(model, root, count):
    data = CIFAR10(root, ids=list(range(count)), batch_size=50)
    with torch.no_grad():
        return sum(int((model(images).argmax(1) == labels).sum()) for images, labels in data.test_dataloader()) / count


@pytest.mark.parametrize(
    ("name", "millions"),
    [("resnet20", 0.27), ("resnet110", 1.73), ("vgg16", 14.7), ("wrn28-10", 36.5), ("resnext29-8x64", 34.4)],
)
def test_parameter_counts_are_the_published_ones(name, millions):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in Network(cl.Architecture(name)).parameters())
    assert count / 1e6 == pytest.approx(millions, rel=0.005)


@pytest.mark.parametrize(
    "name", ["resnet8-projection", "wrn10-1", "resnext29-2x4", "timm/resnet10t", "timm/efficientnet_b0"]
)
def test_the_fast_copy_differs_only_in_rounding(name):
    plain, images = network(name), torch.rand(3, 3, 32, 32)
    before = identify(plain)
    torch.testing.assert_close(accelerated(plain)(images), plain(images), rtol=1e-3, atol=1e-4)
    assert identify(plain) == before


def test_third_party_weights_reach_their_published_accuracy(real_data):
    model = cl.load(real_data / "models" / "cifar10_resnet20.safetensors", "resnet20")
    assert accuracy(accelerated(model), real_data, 2000) == pytest.approx(0.9165, abs=0.001)


@pytest.mark.parametrize(("name", "least"), [("cifar10-resnet20", 0.87), ("cifar10-resnet20-trades-linf", 0.62)])
def test_shipped_classifiers_classify(real_data, name, least):
    assert accuracy(cl.load(name), real_data, 500) >= least


def test_every_shipped_checkpoint_loads_and_is_listed_with_its_config():
    files = list((ROOT / "checkpoints").glob("*.safetensors"))
    assert {file.stem for file in files} == set(loading.shipped_checksums())
    assert sum(file.stat().st_size for file in files) < 40e6
    table = (ROOT / "checkpoints" / "README.md").read_text()
    for name, checksum in loading.shipped_checksums().items():
        shape = (8000,) if "speech" in name else (1, 1, 201) if "gwad" in name else (3, 32, 32)
        assert cl.load(name)(torch.rand(1, *shape)).isfinite().all()
        assert checksum[:12] in table
        assert (ROOT / "configs" / "fit" / f"{name}.yaml").exists()


def test_a_shipped_file_that_was_altered_is_refused(tmp_path, monkeypatch):
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  mine.safetensors\n")
    save_network(network("resnet8"), tmp_path / "mine.safetensors", {})
    monkeypatch.setattr(loading, "CHECKPOINTS", tmp_path)
    with pytest.raises(cl.UsageError, match="checksum"):
        cl.load("mine")


def test_our_file_carries_its_preprocessing(tmp_path):
    saved, images = network("resnet8", classes=3, mean=(0.1,), std=(2.0,)), torch.rand(2, 3, 32, 32)
    save_network(saved, tmp_path / "w.safetensors", {})
    assert torch.equal(cl.load(tmp_path / "w.safetensors")(images), saved(images))


@pytest.mark.parametrize("form", ["plain.pt", "wrapped.th", "parallel.safetensors"])
def test_state_dicts_from_elsewhere_load(tmp_path, form):
    saved, images = network("resnet8"), torch.rand(2, 3, 32, 32)
    state = saved.body.state_dict()
    prefixed = {f"module.{key}": value for key, value in state.items()}
    if form.endswith("safetensors"):
        safetensors.torch.save_file(prefixed, tmp_path / form)
    else:
        torch.save(state if form == "plain.pt" else {"state_dict": prefixed, "epoch": 3}, tmp_path / form)
    assert torch.equal(cl.load(tmp_path / form, "resnet8")(images), saved(images))
    with pytest.raises(cl.UsageError, match="name its architecture"):
        cl.load(tmp_path / form)
    with pytest.raises(cl.UsageError, match=r"missing: layer1.1.conv1.weight.*wrong shape: linear.weight \(10, 64\)"):
        cl.load(tmp_path / form, cl.Architecture("resnet14", classes=100))


def test_loading_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {}, "hyper_parameters": Payload()}, tmp_path / "w.ckpt")
    with pytest.raises(cl.UsageError, match="read safely"):
        cl.load(tmp_path / "w.ckpt", "resnet8")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["w.ckpt", "w.safetensors"])
def test_a_web_page_is_no_checkpoint(tmp_path, name):
    (tmp_path / name).write_text("<!doctype html><title>Sign in</title>")
    with pytest.raises(cl.UsageError, match="not a weights file"):
        cl.load(tmp_path / name)


def test_a_timm_model_brings_its_own_preprocessing(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name))  # no download
    model = cl.load("timm/resnet18.a1_in1k")
    assert model.domain == cl.Images(224, 0.95, "bicubic", 3)
    assert not model.body.training


def test_an_import_path_names_a_model_or_its_factory():
    assert loading.resolve("support:brightness") is brightness
    assert loading.resolve("support:Halfspace").gap == 0.2
    with pytest.raises(cl.UsageError, match="cannot import support:absent"):
        loading.resolve("support:absent")


def test_the_published_ddpm_has_its_published_variance_and_an_earlier_certificate_keeps_its_own(hub_stand_ins):
    denoiser = cl.DiffusionDenoiser(steps="all", sigma=0.25)
    fields = denoiser.fields()
    earlier = {key: value for key, value in fields.items() if key != "variance"}
    betas = torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)
    signal = (1 - betas).cumprod(0)
    for stored, expected in [(fields, betas[5]), (earlier, betas[5] * (1 - signal[4]) / (1 - signal[5]))]:
        restored = cl.DiffusionDenoiser.from_fields(stored)
        assert float(restored.schedule._get_variance(5)) == pytest.approx(float(expected), rel=1e-2)
        assert restored.fields() == stored
