"""Sampling, storing, shifting and verifying a certificate."""

import json
from dataclasses import replace

import pytest
import safetensors.torch
import soundfile
import torch
from scipy.stats import norm
from support import ROOT, Halfspace, grey

import cert_lightning as cl
from cert_lightning.certify.sampler import usual_steps


def certify(model=None, shape=(3, 8, 8), **settings):
    attack = cl.attacks.Certifiable(**settings)
    return cl.evaluate(model or Halfspace(), *grey(1, shape), attack=attack, budget=600)[0].certificate


@pytest.fixture(scope="module")
def certificate():
    return certify()


@pytest.fixture(scope="module")
def roomy():
    """A true certificate with room to shift: 99% of its samples work, and it claims a bound of 0.95."""
    model, issued = Halfspace(), certify()
    center = 0.5 + model.normal * (model.gap + 0.025 * norm.ppf(0.99))
    evidence = replace(issued.evidence, lower_bound=0.95)
    return replace(
        issued,
        sampler=replace(issued.sampler, center=center),
        tested_center=center,
        lower_bound=0.95,
        evidence=evidence,
    )


def test_samples_succeed_at_the_true_rate_and_repeat_with_a_seed(certificate):
    samples = certificate.sample(4000, seed=1)
    rate = Halfspace()(samples).argmax(1).float().mean()
    assert rate == pytest.approx(Halfspace().true_rate(certificate.center, 0.025), abs=0.025)
    assert torch.equal(samples[:5], certificate.sample(5, seed=1))
    assert not torch.equal(samples[:5], certificate.sample(5, seed=2))


def test_the_certifier_sample_and_verify_draw_from_separate_streams():
    seen = []

    def model(inputs):
        seen.extend(row.numpy().tobytes() for row in inputs if (row != 0.5).any())
        return torch.tensor([int((row != 0.5).any()) for row in inputs])

    issued = certify(model)
    during_the_run = set(seen)
    seen.clear()
    cl.verify(issued, model, samples=50, seed=0)
    sampled = {row.numpy().tobytes() for row in issued.sample(50, seed=0)}
    assert len(during_the_run | sampled | set(seen)) == len(during_the_run) + 100


@pytest.mark.parametrize("channels", [1, 3])
def test_a_written_png_reads_back_as_the_certified_sample(channels, tmp_path):
    shape = (channels, 8, 8)
    issued = certify(Halfspace(shape), shape, noise=cl.noise.Cauchy(0.02))
    cropping = cl.Images(size=8, crop=0.875, channels=channels)
    read_back = [cropping.read(path) for path in issued.write_samples(tmp_path, 20, seed=3)]
    assert torch.equal(torch.stack(read_back), issued.sample(20, seed=3))


def test_a_written_wav_reads_back_as_the_certified_sample(tmp_path):
    issued = certify(Halfspace((200,)), (200,))
    (path,) = issued.write_samples(tmp_path, 1)
    assert torch.equal(torch.from_numpy(soundfile.read(path, dtype="float32")[0]), issued.sample(1)[0])


def test_samples_never_replace_another_file(certificate, tmp_path):
    (path,) = certificate.write_samples(tmp_path, 1)
    path.write_bytes(b"mine")
    with pytest.raises(cl.UsageError, match="exists"):
        certificate.write_samples(tmp_path, 1)
    assert path.read_bytes() == b"mine"


def test_the_file_keeps_everything(tmp_path):
    issued = certify(noise=cl.noise.GeneralizedNormal(0.03, 3.0))
    issued.save(tmp_path / "c.safetensors")
    loaded = cl.Certificate.load(tmp_path / "c.safetensors")
    assert repr(loaded) == repr(issued)
    assert torch.equal(loaded.sample(3), issued.sample(3))
    assert torch.equal(loaded.clean, issued.clean)


def test_a_stored_run_of_format_1_opens_whole():
    (record,) = cl.read_records(ROOT / "tests/stored/run-1")
    assert (record.status, record.adversarial.shape) == ("success", (3, 8, 8))
    assert record.certificate.distance == pytest.approx(record.center_distance)
    assert cl.verify(record.certificate, lambda images: images.mean((1, 2, 3)) > 0.52, seed=0).verdict == "confirmed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "format version 99"),
        ({"sampler": {"domain": "image", "steps": [{"step": "os.system"}]}}, "not a readable certificate"),
        ({"sampler": {"domain": "image", "steps": [{"step": "AddNoise", "family": "eval"}]}}, "not a readable"),
        ({"sampler": {"domain": "image", "steps": [{"step": "Round"}]}}, "a sampler's steps are"),
        ({"p": 0.99}, "p <= lower bound"),
        ({"goal": "cat"}, "not a readable certificate"),
    ],
)
def test_an_altered_file_is_refused(certificate, tmp_path, change, message):
    path = tmp_path / "c.safetensors"
    certificate.save(path)
    with safetensors.safe_open(path, "pt") as file:
        fields = json.loads(file.metadata()["certificate"]) | change
    path.write_bytes(safetensors.torch.save(safetensors.torch.load_file(path), {"certificate": json.dumps(fields)}))
    with pytest.raises(cl.UsageError, match=message):
        cl.Certificate.load(path)


def test_a_truncated_file_is_refused(certificate, tmp_path):
    path = tmp_path / "c.safetensors"
    certificate.save(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(cl.UsageError, match="not a readable certificate"):
        cl.Certificate.load(path)


def test_a_shift_straight_at_the_boundary_keeps_its_claim(roomy):
    model = Halfspace()
    shifted = roomy.shift(-0.05 * model.normal)
    assert shifted.lower_bound == pytest.approx(norm.cdf(norm.ppf(0.95) - 2), abs=1e-4)
    assert model.true_rate(shifted.center, 0.025) > shifted.lower_bound
    assert shifted.alpha == roomy.alpha


def test_shifts_are_measured_from_the_tested_centre(roomy):
    step = -0.05 * Halfspace().normal
    assert roomy.shift(step).shift(-step).lower_bound == pytest.approx(0.95, abs=1e-4)
    with pytest.raises(cl.UsageError, match=r"below p = 0\.1"):
        roomy.shift(step).shift(step)
    assert roomy.shift(2 * step, p=0.005).p == 0.005


def test_an_estimated_shift_adds_its_level_to_alpha(roomy):
    shifted = replace(roomy, sampler=replace(roomy.sampler, steps=usual_steps(cl.noise.Laplace(0.025)))).shift(
        -0.01 * Halfspace().normal, level=0.002
    )
    assert shifted.alpha == pytest.approx(0.003)
    assert 0.7 < shifted.lower_bound < 0.95


def test_verify_gives_each_verdict_and_knows_the_model(certificate):
    exactly_p = Halfspace(gap=float(Halfspace(gap=0).margin(certificate.center[None])) - 0.025 * norm.ppf(0.1))
    outcomes = [
        cl.verify(certificate, model, seed=0)
        for model in (Halfspace(), Halfspace(seed=1, gap=1), lambda inputs: exactly_p(inputs))
    ]
    assert [(outcome.verdict, outcome.same_target) for outcome in outcomes] == [
        ("confirmed", True),
        ("refuted", False),
        ("inconclusive", None),
    ]
    assert 1000 < exactly_p.rows < 1030
