"""Every fit config through the real entry point, and the losses against independent values."""

import numpy as np
import pytest
import torch
import yaml
from diffusers import DDPMPipeline
from scipy import special, stats
from support import ROOT
from torch import nn

import cert_lightning as cl
from cert_lightning import training
from cert_lightning.models import Network
from cert_lightning.models.weights import save_network
from cert_lightning.training.optimization import Optimization

CONFIGS = ROOT / "configs" / "fit"
# The same families at a size that trains in a moment.
SHRUNK = {
    "wrn28-10": "wrn10-1",
    "resnext29-8x64": "resnext29-2x4",
    "resnet110-projection": "resnet8-projection",
    "ddpm32": "ddpm8",
    "ddpm64": "ddpm8",
    "ecapa1024": "ecapa16",
    "xvector512": "xvector16",
    "timm/resnet18": "timm/test_resnet",
}
SMALL = cl.Architecture("resnet8")


def tiny(config, data, folder, *more):
    settings = yaml.safe_load((CONFIGS / config).read_text())["model"]["init_args"]
    flags = [
        "--config",
        CONFIGS / config,
        "--run_dir",
        folder,
        "--data.root",
        data,
        "--data.limit",
        4,
        "--data.workers",
        0,
    ]
    flags += ["--trainer.enable_model_summary=false", "--trainer.num_sanity_val_steps=0"]
    if "vgg" in config or "imagenet" in config:  # most processors only emulate bfloat16
        flags += ["--trainer.precision=32-true"]
    flags += ["--trainer.max_epochs", 1, "--trainer.check_val_every_n_epoch", 1, "--trainer.accelerator", "cpu"]
    if (name := settings.get("architecture", {}).get("name")) in SHRUNK:
        flags += ["--model.architecture.name", SHRUNK[name]]
    if "librispeech" in config:
        flags += ["--data.subset", "test-clean", "--data.limit", 12]
    if "steps" in settings and "target" in settings:
        flags += ["--model.steps", 2, "--model.budget", 8]
    if "epsilon" in settings:
        flags += ["--model.pgd_steps", 2]
    return [*flags, *more]


@pytest.mark.parametrize("config", sorted({path.name for path in CONFIGS.glob("*.yaml")} - {"finetune.yaml"}))
def test_a_config_trains_and_its_checkpoint_loads_and_is_tested(cli, tiny_data, tmp_path, config):
    flags = tiny(config, tiny_data, tmp_path)
    cli("fit", *flags)
    exported, best = cl.load(tmp_path / "model.safetensors"), cl.load(tmp_path / "best.ckpt")
    torch.testing.assert_close(exported.state_dict(), best.state_dict())
    assert "test/" in cli("test", *flags)


def test_the_overlay_turns_a_recipe_to_cifar100(cli, tiny_data, tmp_path):
    flags = tiny("cifar10-resnet110.yaml", tiny_data, tmp_path)
    cli("fit", *flags[:2], "--config", CONFIGS / "overlays" / "cifar100.yaml", *flags[2:])
    assert cl.load(tmp_path / "best.ckpt").architecture == cl.Architecture("resnet8-projection", classes=100)


def test_a_fit_feeds_attack_and_fit_by_its_path(cli, tiny_data, tmp_path):
    cli("fit", *tiny("cifar10-resnet110.yaml", tiny_data, tmp_path / "first"))
    trained = tmp_path / "first" / "last.ckpt"
    cli("fit", *tiny("cifar10-resnet20-noise0.25.yaml", tiny_data, tmp_path / "second", "--model.weights", trained))
    assert cl.load(tmp_path / "second" / "best.ckpt").architecture.name == "resnet8-projection"
    flags = [
        "--model.target",
        trained,
        "--model.budget",
        33,
        "--data.root",
        tiny_data,
        "--run_dir",
        tmp_path / "attack",
    ]
    cli("attack", "--config", ROOT / "configs/attack/cifar10.yaml", *flags)
    assert 0 < max(record.queries for record in cl.read_records(tmp_path / "attack")) <= 33


def test_diffusers_loads_the_averaged_ddpm(cli, tiny_data, tmp_path):
    cli("fit", *tiny("cifar10-ddpm.yaml", tiny_data, tmp_path, "--trainer.max_epochs", 2))
    pipeline = DDPMPipeline.from_pretrained(tmp_path / "diffusers")
    assert pipeline.scheduler.config.beta_schedule == "linear"
    torch.testing.assert_close(pipeline.unet.state_dict(), cl.load(tmp_path / "best.ckpt").body.state_dict())
    last = torch.load(tmp_path / "last.ckpt", weights_only=True)
    key = "network.body.conv_in.weight"
    assert not torch.equal(last["state_dict"][key], last["current_model_state"][key])


def test_too_few_classes_are_named(cli, tiny_data, tmp_path):
    flags = tiny("cifar10-resnet110.yaml", tiny_data, tmp_path, "--model.architecture.classes", 2)
    assert "model.architecture.classes is 2" in cli("fit", *flags, status=2)


def test_a_loss_that_is_not_finite_stops_the_run(cli, tiny_data, tmp_path):
    flags = tiny(
        "cifar10-resnet110.yaml", tiny_data, tmp_path, "--model.optimization.rate", 1e30, "--trainer.max_epochs", 9
    )
    assert "lower the learning rate" in cli("fit", *flags, status=2)
    assert not (tmp_path / "model.safetensors").exists()


def linear_trades(**settings):
    """TRADES on a two-class linear model, for which the worst perturbation has a closed form."""
    torch.manual_seed(0)
    learner = training.Trades(architecture=cl.Architecture("resnet8", mean=(0,), std=(1,)), **settings)
    learner.network.body = nn.Sequential(nn.Flatten(), layer := nn.Linear(12, 2))
    slope = (layer.weight[1] - layer.weight[0]).detach()
    reach = learner.epsilon * float(slope.norm(p=1 if learner.norm == "linf" else 2))
    images = 0.3 + 0.4 * torch.rand(64, 3, 2, 2)
    layer.bias.data[1] -= learner.network(images).diff().mean().detach()  # the boundary runs through the images
    margins = learner.network(images).diff()[:, 0].detach().numpy()
    return learner, images, torch.randint(2, (64,)), margins, reach


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.1), ("l2", 0.25)])
def test_the_trades_loss_matches_the_closed_form(norm, epsilon):
    learner, images, labels, margins, reach = linear_trades(norm=norm, epsilon=epsilon, beta=5, steps=30)
    torch.manual_seed(1)
    moved = learner.network(learner.most_divergent(images)).diff()[:, 0].detach().numpy() - margins
    assert np.abs(moved) == pytest.approx(reach, rel=1e-3)
    clean, worst = (special.expit([-value, value]) for value in (margins, margins + np.sign(moved) * reach))
    expected = -np.log(clean[labels, np.arange(64)]).mean() + 5 * stats.entropy(clean, worst).mean()
    torch.manual_seed(1)
    assert learner.loss(images, labels).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.01), ("l2", 0.03)])
def test_robust_accuracy_matches_the_closed_form(norm, epsilon):
    learner, images, labels, margins, reach = linear_trades(norm=norm, epsilon=epsilon)
    with torch.inference_mode():
        robust = learner.measure(images, labels)["robust_accuracy"]
    assert robust.tolist() == (margins * (2 * labels.numpy() - 1) > reach).tolist()
    assert 0 < robust.sum() < ((margins > 0) == labels.numpy()).sum()


def test_trades_trains_every_weight_under_mixed_precision_and_moves_the_statistics_twice():
    learner = training.Trades(architecture=SMALL, steps=2)
    with torch.autocast("cpu", torch.bfloat16):
        learner.loss(torch.rand(4, 3, 32, 32), torch.arange(4)).backward()
    assert all(parameter.grad.any() for parameter in learner.parameters())
    assert learner.network.body.bn1.num_batches_tracked == 2


def test_the_denoiser_loss_is_equation_8_and_the_classifier_stays_frozen(tmp_path):
    save_network(Network(SMALL), tmp_path / "f.safetensors", {})
    learner = training.Denoiser(
        str(tmp_path / "f.safetensors"), cl.noise.Gaussian(0.25), architecture=cl.Architecture("unet4")
    ).train()
    outputs, images = [], torch.rand(5, 3, 32, 32)
    learner.network.register_forward_hook(lambda _, inputs, output: outputs.append(output.detach()))
    loss = learner.loss(images, torch.zeros(5))
    classifier = cl.load(tmp_path / "f.safetensors").requires_grad_(False)
    expected = [
        np.linalg.norm((denoised - image).ravel())
        + np.linalg.norm(classifier(denoised[None]) - classifier(image[None]))
        for denoised, image in zip(outputs[0], images, strict=True)
    ]
    assert loss.item() == pytest.approx(np.mean(expected), rel=1e-4)
    loss.backward()
    assert all(parameter.grad is None for parameter in learner.classifier.parameters())


def test_training_noise_is_fresh_at_each_step():
    learner, seen = training.Classifier(cl.noise.Laplace(0.05), architecture=SMALL), []
    learner.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for _ in range(2):
        learner.loss(torch.full((8, 3, 32, 32), 0.5), torch.arange(8))
    assert (seen[0] - seen[1]).std() == pytest.approx(0.05 * 2**0.5, rel=0.05)


def test_one_step_denoising_is_measured_at_twice_sigma():
    architecture = cl.Architecture("ddpm8", mean=(0.5,), std=(0.5,))
    learner = training.Diffusion(sigma=0.05, architecture=architecture)
    nn.init.zeros_(learner.network.body.conv_out.weight)
    nn.init.zeros_(learner.network.body.conv_out.bias)  # predicts no noise, so all of it stays
    assert learner.measure(torch.full((4, 3, 32, 32), 0.5), None)["rmse"].mean().item() == pytest.approx(0.05, rel=0.05)


def test_the_step_schedule_agrees_with_torchs():
    def rates(make):
        optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 0.1)
        scheduler = make(optimizer)
        return [(optimizer.param_groups[0]["lr"], optimizer.step(), scheduler.step())[0] for _ in range(50)]

    ours = Optimization(schedule="steps", milestones=(2, 4), factor=0.2)
    theirs = rates(lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [20, 40], 0.2))
    assert rates(lambda optimizer: ours.scheduler(optimizer, 50, 10)) == pytest.approx(theirs)
