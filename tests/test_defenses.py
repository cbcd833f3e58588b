"""Smoothing, denoising, and every guard with every kind of attack."""

import json
from dataclasses import replace

import pytest
import torch
from scipy.stats import binomtest
from support import ROOT, Coin, Halfspace, grey, make_photos, own_photos, rows

import cert_lightning as cl
from cert_lightning.certify.sampler import usual_steps
from cert_lightning.data import CIFAR10
from cert_lightning.models import Network
from cert_lightning.models.denoisers import linear_schedule, timestep_for
from cert_lightning.models.weights import save_network
from cert_lightning.targets.outputs import labels_of

Smoothed = cl.defenses.Smoothed


@pytest.mark.parametrize("gap", [0.02, 0.05, 0.1])
def test_the_smoothed_radius_is_just_short_of_a_linear_models_distance(gap):
    smoothed = Smoothed(0.05, votes=500, radius_samples=20_000)
    ((label, radius),) = smoothed.certify(Halfspace(gap=gap), grey(1)[0])
    assert label == 0
    assert 0.85 * gap < radius <= gap


def test_on_the_boundary_it_abstains_and_the_input_is_not_attacked():
    assert Smoothed(0.05).certify(Halfspace(gap=0), grey(3)[0]) == [(-1, None)] * 3
    (record,) = cl.evaluate(Halfspace(gap=0), *grey(1), defenses=[Smoothed(0.05)])
    assert (record.status, record.prediction, record.queries) == ("already_wrong", -1, 0)


@pytest.mark.parametrize("ones", range(0, 31, 2))
def test_it_abstains_when_scipys_test_does(ones):
    class Votes(cl.defenses.Defense):
        def answer(self, inputs, generator, ask):
            yield from ()
            return (torch.arange(len(inputs)) * 30 // len(inputs) < ones).long()

        independent_rows = True

    guards = [Smoothed(0.1, votes=30, alpha=0.01, radius_samples=0), Votes()]
    label = cl.evaluate(Coin(0), grey(1)[0], attack=cl.attacks.RandomSearch(), budget=1, defenses=guards)[0].prediction
    assert label == (int(ones > 15) if binomtest(ones, 30).pvalue <= 0.01 else -1)


def test_one_smoothed_prediction_is_one_query_and_no_example_lies_within_the_radius():
    model = Halfspace(gap=0.1)
    attack = cl.attacks.HopSkipJump()
    (record,) = cl.evaluate(model, *grey(1), attack=attack, budget=300, defenses=[Smoothed(0.05, votes=20)])
    assert record.queries == 300
    assert record.queries + record.overhead == model.rows > 20 * 300
    assert 0.07 < record.certified_radius <= 0.1 <= record.distance


def test_an_abstention_is_no_success():
    def torn(images):  # sure of the grey image, and a coin beyond it
        return ((images.mean((1, 2, 3)) - 0.5).abs() > 0.02) & (images[:, 0, 0, 0] * 1e4 % 2 < 1)

    (record,) = cl.evaluate(torn, *grey(1), budget=150, defenses=[Smoothed(0.01, votes=40, alpha=1e-6)])
    assert record.status == "abstained"


GUARDS = {
    "defenses": [
        cl.defenses.AAA(),
        cl.defenses.RandPre(),
        cl.defenses.RandPost(),
        cl.defenses.Denoised(),
        Smoothed(0.02, 12, 0.01, 0),
    ],
    "detectors": [getattr(cl.detectors, name)() for name in cl.detectors.__all__ if name != "Detector"],
}


@pytest.mark.parametrize("attack", ["Certifiable", "Square", "HopSkipJump", "SparseEvo"])
def test_all_guards_combine_with_each_kind_of_attack_and_every_row_is_counted(attack):
    model, inputs = Halfspace((3, 32, 32), gap=3), grey(1, (3, 32, 32))
    (record,) = cl.evaluate(
        model, *inputs, attack=getattr(cl.attacks, attack)(), budget=20, referee_samples=5, **GUARDS
    )
    assert record.attacked
    assert record.queries + record.overhead == model.rows
    assert list(record.detections) == [type(detector).__name__ for detector in GUARDS["detectors"]]


def test_the_denoiser_restores_accuracy_under_noise(real_data):
    examples = CIFAR10(root=real_data).test_examples[:100]
    images = torch.stack([cl.Images().read(example.source) for example in examples])
    noisy = (images + cl.noise.Gaussian(0.25).sample(images.shape, torch.Generator().manual_seed(0))).clamp(0, 1)
    labels, model = torch.tensor([example.label for example in examples]), cl.load("cifar10-resnet20")
    before, after = (
        model(view).argmax(1).eq(labels).sum() for view in (noisy, cl.defenses.Denoised().before(noisy, None))
    )
    assert before < 25
    assert after > 55


@pytest.mark.parametrize(("sigma", "step"), [(0.12, 70), (0.25, 145), (0.5, 259), (1.0, 396)])
def test_sigma_doubles_on_a_diffusion_models_scale(sigma, step):
    assert timestep_for(linear_schedule(1000), sigma) == step


def save_ddpm(path, seed=0):
    torch.manual_seed(seed)
    save_network(Network(cl.Architecture("ddpm8", size=8, mean=(0.5,), std=(0.5,))), path, {"model.timesteps": 20})
    return str(path)


@pytest.mark.parametrize("steps", ["one", "all"])
def test_a_perfect_noise_predictor_gives_back_the_clean_image(tmp_path, steps):
    denoiser, clean = cl.DiffusionDenoiser(save_ddpm(tmp_path / "d.safetensors"), steps), torch.rand(2, 3, 8, 8)
    signal, asked = torch.linspace(1e-4, 0.02, 20).neg().add(1).cumprod(0), []

    def oracle(state, step):
        asked.append((step, state))
        return type(
            "Output", (), {"sample": (state - signal[step].sqrt() * (2 * clean - 1)) / (1 - signal[step]).sqrt()}
        )

    denoiser.auxiliary.model.body.forward = oracle
    noisy = clean + 0.1 * torch.randn_like(clean)
    torch.testing.assert_close(denoiser(noisy, 0.1, torch.Generator()), clean, atol=1e-4, rtol=0)
    first = int((((1 - signal) / signal).sqrt() >= 0.2).nonzero()[0])
    assert [step for step, _ in asked] == ([first] if steps == "one" else list(range(first, -1, -1)))
    torch.testing.assert_close(asked[0][1], signal[first].sqrt() * (2 * noisy - 1))


@pytest.mark.parametrize(("steps", "search"), [("one", "paper"), ("all", "guided")])
def test_the_denoiser_is_part_of_the_certificate(cli, tmp_path, steps, search):
    source, run = save_ddpm(tmp_path / "d.safetensors"), tmp_path / "run"
    denoiser = f"{{class_path: DiffusionDenoiser, init_args: {{source: {source}, steps: {steps}}}}}"
    flags = ["--model.attack.denoiser", denoiser, "--model.attack.search", search, "--model.budget", 400]
    data = ["--data", "ImageFolder", "--data.root", make_photos(tmp_path / "photos", ["a.png"])]
    cli("attack", "--model.target", "support:brightness", *flags, *data, "--run_dir", run)
    assert rows(run)[0]["status"] == "success"
    path = run / "certificates" / "a.png.safetensors"
    certificate = cl.Certificate.load(path)
    assert not cli("verify", path, "--target", "support:brightness", "-n", 200).startswith("refuted")

    cli("sample", path, "-n", 2, "--out", tmp_path / "out")
    written = torch.stack([cl.Images().read(file) for file in sorted((tmp_path / "out").iterdir())])
    assert torch.equal(written, certificate.sample(2))
    noisy = replace(certificate.sampler, steps=usual_steps(certificate.noise))
    assert not torch.equal(written, replace(certificate, sampler=noisy).sample(2))

    (tmp_path / "d.safetensors").rename(tmp_path / "moved.safetensors")
    assert "neither" in cli("sample", path, "--out", tmp_path / "other", status=2)
    save_ddpm(tmp_path / "d.safetensors", seed=1)
    assert "not the denoiser that was certified" in cli("verify", path, "--target", "support:brightness", status=2)
    cli("sample", path, "-n", 2, "--out", tmp_path / "out", "--denoiser", tmp_path / "moved.safetensors")


def test_every_query_of_the_search_is_denoised_too(tmp_path):
    denoiser, seen = cl.DiffusionDenoiser(save_ddpm(tmp_path / "d.safetensors")), []
    denoiser.auxiliary.model.body.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=cl.attacks.Certifiable(denoiser=denoiser), budget=200)
    assert sum(seen) == record.queries + 100


def test_a_diffusion_defense_is_named_in_the_certificate(tmp_path):
    source = save_ddpm(tmp_path / "d.safetensors")
    defenses = [cl.defenses.Denoised(cl.DiffusionDenoiser(source, sigma=sigma)) for sigma in (0.03, 0.05)]
    (record,) = cl.evaluate(model := Halfspace(), *grey(1), defenses=defenses[:1], budget=200)
    assert [cl.verify(record.certificate, model, defenses=[each], samples=9).same_target for each in defenses] == [
        True,
        False,
    ]


def test_an_attack_at_a_lower_resolution_is_enlarged_inside_the_target(cli, tmp_path):
    target = ["--model.target", "cifar10-resnet20", "--model.enlarge_from", 16]
    photos = ["--data", "ImageFolder", "--data.root", make_photos(tmp_path / "photos", ["a.png"], 40)]
    cli("attack", *target, *photos, "--model.budget", 150, "--run_dir", tmp_path / "r")
    (record,) = cl.read_records(tmp_path / "r")
    assert record.certificate.center.shape == (3, 16, 16)
    path = tmp_path / "r/certificates/a.png.safetensors"
    assert "This is the model" in cli("verify", path, "--config", tmp_path / "r/config.yaml", "-n", 50)
    assert "takes images of shape" in cli("verify", path, "--target", "cifar10-resnet20", status=2)


@pytest.mark.parametrize("overlay", sorted(path.name for path in (ROOT / "configs" / "defenses").glob("*.yaml")))
def test_each_overlay_works_through_the_command(cli, real_data, tmp_path, overlay):
    flags = ["--data.ids", "[1]", "--model.budget", 10, "--model.benign", 20, "--model.attack", "Square"]
    cli(
        "attack",
        "--config",
        "configs/attack/cifar10.yaml",
        "--config",
        f"configs/defenses/{overlay}",
        *flags,
        "--run_dir",
        tmp_path,
    )
    (row,) = rows(tmp_path)
    assert row["status"] in (("blocked",) if overlay == "rejecting.yaml" else ("success", "failed"))
    assert bool(row["certified_radius"]) == (overlay == "smoothed.yaml")
    assert bool(row["false_positive_rate"]) == (overlay in ("blacklight.yaml", "all-detectors.yaml", "rejecting.yaml"))


def test_a_diffusion_defense_is_set_in_yaml_and_verified_from_the_config(cli, tmp_path):
    denoiser = {
        "class_path": "DiffusionDenoiser",
        "init_args": {"source": save_ddpm(tmp_path / "d.safetensors"), "sigma": 0.02},
    }
    cli(
        *own_photos(tmp_path, 1),
        "--model.defenses",
        json.dumps([{"class_path": "Denoised", "init_args": {"denoiser": denoiser}}]),
    )
    path = tmp_path / "run" / "certificates" / "0.png.safetensors"
    assert "steps=one, sigma=0.02" in cl.Certificate.load(path).target["defenses"][0]
    assert "NOT the model" not in cli("verify", path, "--config", tmp_path / "run" / "config.yaml", "-n", 100)


def test_a_query_that_a_defense_answers_by_itself_is_billed_too():
    class Refuser(cl.defenses.Defense):
        refusals = 0

        def answer(self, inputs, generator, ask):
            if (inputs == 0.5).all():
                return (yield from ask(inputs))
            self.refusals += len(inputs)
            assert self.refusals <= 30
            return torch.full((len(inputs),), -1)

    model = Halfspace()
    (record,) = cl.evaluate(model, *grey(1), attack=cl.attacks.RandomSearch(), defenses=[Refuser()], budget=30)
    assert (record.status, record.queries, record.overhead) == ("undecided", 30, model.rows)


@pytest.mark.parametrize(
    ("form", "gap", "shown"),
    [
        ("linear", 1, 5),
        ("linear", 5.5, 0.5),
        ("linear", 7, 11),
        ("sine", 1.5, 5.7),
        ("sine", 10.5, 6.3),
        ("sine", 3, 3),
    ],
)
@pytest.mark.parametrize("as_probabilities", [False, True])
def test_aaa_shows_the_published_gap_and_moves_only_the_top_logit(form, gap, shown, as_probabilities):
    logits = torch.tensor([[-3, 2 + gap, 2.0]])
    bent = cl.defenses.AAA(form).after(logits.softmax(1) if as_probabilities else logits, None)
    assert (bent - bent[0, 2])[0].tolist() == pytest.approx([-5, shown, 0], abs=1e-4)


@pytest.mark.parametrize("form", ["linear", "sine"])
def test_aaa_keeps_every_label_and_every_refusal(form):
    edges = [[0, 0, 0], [100, 106 - 1e-5, 0], [0, torch.inf, 1], [0, 1, 0], [torch.nan, 1, 0], [-torch.inf] * 3]
    scores = torch.cat([torch.tensor(edges), 10 * torch.randn(1000, 3, generator=torch.Generator().manual_seed(0))])
    assert labels_of(cl.defenses.AAA(form).after(scores, None)).equal(labels_of(scores))


def test_aaa_stops_square_on_real_images_and_not_auto(real_data):
    model, examples = cl.load("cifar10-resnet20"), CIFAR10(root=real_data).test_examples[:4]
    images = [cl.Images().read(example.source) for example in examples]

    def fooled(attack, *defenses):
        return sum(each.fooled for each in cl.evaluate(model, images, attack=attack, budget=150, defenses=defenses))

    assert fooled(cl.attacks.Square(), cl.defenses.AAA()) <= 1 < 3 <= fooled(cl.attacks.Square())
    assert fooled(cl.attacks.Auto(certify=None), cl.defenses.AAA()) == 4
