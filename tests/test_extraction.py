"""Extraction through `fit`: its queries, its bill across interruptions, and SEAT's accounts."""

import json

import pytest
import safetensors.torch
import torch
from service import Service

import cert_lightning as cl
from cert_lightning.attacks import jacobian
from cert_lightning.data import CIFAR10
from cert_lightning.detectors import SEAT
from cert_lightning.training import extraction

ROWS = []  # the size of each batch that a victim has seen
WEIGHTS = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def scores(images):
    """Four classes, by the mean colour."""
    ROWS.append(len(images))
    return 40 * (images.mean((2, 3)) - 0.5) @ WEIGHTS


def labels(images):
    return scores(images).argmax(1)


def probabilities(images):
    return scores(images).softmax(1)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("photos"), torch.Generator().manual_seed(0)
    for index in range(160):
        image = 0.8 * torch.rand(3, 1, 1, generator=generator) + 0.2 * torch.rand(3, 8, 8, generator=generator)
        (folder / f"{index}.png").write_bytes(cl.Images().encode(image))
    return folder


@pytest.fixture
def fit(cli, photos, tmp_path, monkeypatch):
    """Four rounds of 10, 20, 40 and 64 queries. It returns the report, or else the error."""
    monkeypatch.setattr(extraction, "CHUNK", 8)
    ROWS.clear()

    def run(folder="run", target="scores", status=0, data=(), **settings):
        settings = {"seeds": 10, "budget": 64, "steps": 2, "benign": 10, "detectors": [], **settings}
        flags = [f"--model.{name}={value}" for name, value in settings.items()]
        source = json.dumps(target) if isinstance(target, dict) else f"test_extraction:{target}"
        printed = cli(
            *("fit", "--config", "configs/fit/extraction.yaml", "--run_dir", tmp_path / folder, *flags),
            *("--model.target", source, "--trainer.max_epochs", 4, "--trainer.enable_progress_bar", False),
            *("--data", "ImageFolder", "--data.root", photos, "--data.size", 8, "--data.validation", 0.25, *data),
            status=status,
        )
        return printed if status else json.loads((tmp_path / folder / "extraction.json").read_text())["rounds"]

    return run


def stored(folder):
    files = [safetensors.torch.load_file(path) for path in sorted(folder.glob("queries/[0-9]*"))]
    return [torch.cat([file[name] for file in files]) for name in ("pixels", "outputs")]


def test_the_steps_follow_a_linear_models_closed_form():
    weights, images = torch.randn(12, 3, generator=torch.Generator().manual_seed(0)), torch.rand(2, 3, 2, 2)
    bias, own = torch.tensor([500.0, 100, 300]), torch.tensor([0, 0])  # so sure that its softmax has no gradient

    def copy(batch):
        return batch.flatten(1) @ weights + bias

    toward_own = (weights[:, 0] - weights[:, 2]).sign()
    assert jacobian.original(copy, images, own, 3)[0].flatten().equal(toward_own)
    assert jacobian.original(copy, images, own, 4)[0].flatten().equal(-toward_own)
    expected = (weights[:, [2, 1]] - weights[:, :1]).sign().T
    assert jacobian.runner_up(copy, images, own, torch.tensor([0, 1])).flatten(1).equal(expected)


@pytest.mark.parametrize("target", ["labels", "probabilities"])
def test_the_copy_learns_the_target_and_guides_an_attack(fit, photos, tmp_path, target):
    rounds = fit(target=target, steps=25, data=["--data.batch_size", 16])
    assert [row["queries"] for row in rounds] == [10, 20, 40, 64]
    assert rounds[-1]["queries"] + rounds[-1]["overhead"] == sum(ROWS)
    path, images = tmp_path / "run" / "model.safetensors", torch.stack([*map(cl.Images().read, photos.iterdir())])
    agreement = (cl.load(path)(images).argmax(1) == labels(images)).float().mean()
    assert agreement > 0.75
    assert rounds[-1]["agreement"] == pytest.approx(float(agreement), abs=0.15)
    (record,) = cl.evaluate(labels, images[:1], attack=cl.attacks.Guided(surrogate=str(path)), budget=30)
    assert (record.surrogate, record.fooled) == ("resnet8", True)


@pytest.mark.parametrize("method", ["jacobian", "top-3"])
def test_an_interrupted_fit_pays_for_no_stored_answer_and_ends_as_an_unbroken_one(fit, tmp_path, method):
    watcher = {"class_path": "NearestNeighbor", "init_args": {"threshold": 0.11, "ban_after": 3}}
    settings = {"method": method, "defenses": ["RandPost"], "detectors": [watcher]}
    unbroken = fit("unbroken", **settings)
    assert unbroken[-1]["accounts"] > 2
    whole = sum(ROWS)
    ROWS.clear()
    assert "max_queries" in fit(max_queries=whole - 10, status=3, **settings)
    assert 40 < len(stored(tmp_path / "run")[0]) < 64
    resumed = fit(**settings)
    assert resumed[-1]["queries"] + resumed[-1]["overhead"] == sum(ROWS) < whole + 30  # the first checks again
    assert [row | {"overhead": 0} for row in resumed] == [row | {"overhead": 0} for row in unbroken]
    torch.testing.assert_close(stored(tmp_path / "run"), stored(tmp_path / "unbroken"), equal_nan=True, atol=0, rtol=0)
    pixels = stored(tmp_path / "run")[0].int().flatten(1)
    assert set((pixels[10:20, None] - pixels[:10]).abs().amax(2).amin(1).tolist()) <= {25, 26}  # a step of 0.1


def test_a_refusal_is_never_a_label(fit, tmp_path, monkeypatch):
    taught, loss = [], extraction.Extraction.loss
    monkeypatch.setattr(extraction.Extraction, "loss", lambda *given: taught.append(given[2]) or loss(*given))
    watcher = {"class_path": "NearestNeighbor", "init_args": {"threshold": 0.2, "reject": True}}
    rounds = fit(target="labels", method="top-3", detectors=[watcher])
    assert rounds[-1]["unanswered"] == (stored(tmp_path / "run")[1] == -1).sum() > 40
    assert torch.cat(taught).min() >= 0


def test_a_changed_target_is_not_resumed(fit, monkeypatch):
    fit(max_queries=90, status=3)
    monkeypatch.setattr(f"{__name__}.WEIGHTS", -WEIGHTS)
    assert "answers changed" in fit(status=2)


def test_a_service_is_copied_and_every_request_is_counted(fit):
    asked = []
    with Service(lambda body: asked.append(1) or "abcd"[int(labels(cl.Images().read(body)[None]))]) as service:
        rounds = fit(target={"class_path": "HTTP", "init_args": {"url": service.url, "classes": list("abcd")}})
    assert rounds[-1]["queries"] + rounds[-1]["overhead"] == len(asked)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": 0}, "model.seeds must be positive"),
        ({"target": "labels", "defenses": ["AAA"]}, "needs scores"),
        ({"target": "labels", "architecture.classes": 2}, "model.architecture.classes is 2"),
    ],
)
def test_a_mistake_is_named(fit, settings, message):
    assert message in fit(status=2, **settings)


@pytest.mark.parametrize("batch", [1, 7, 60])
def test_seat_flags_where_a_plain_count_of_pairs_does(batch):
    images = torch.rand(60, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    embedded = cl.load("cifar10-seat-encoder")(images).detach()
    threshold, expected, start = float(torch.pdist(embedded).sort().values[200:202].mean()), [], 0
    for end in range(60):
        if (torch.pdist(embedded[start : end + 1]) < threshold).sum() >= 5:
            expected.append(end)
            start = end + 1
    watcher = SEAT(threshold, pairs=5).watch(None)
    assert torch.cat([watcher(each) for each in images.split(batch)]).nonzero()[:, 0].tolist() == expected != []


def test_seat_bans_gradient_steps_and_calibrates_to_its_rate_on_real_images(real_data):
    benign = CIFAR10(root=real_data, limit=1).benign(600)
    images = torch.cat(list(benign[:100].batches()))
    steps = jacobian.toward(cl.load("cifar10-resnet20"), images, torch.zeros(100, dtype=torch.long))
    flags = SEAT().watch(None)(torch.cat([images, (images + 0.1 * steps).clamp(0, 1)]))
    assert (flags[:100].sum(), flags[100:].sum()) == (0, 1)
    detector, unseen = SEAT(false_positive_rate=0.02).prepare(None, benign)
    watcher = detector.watch(None)
    assert 3 <= sum(watcher(each).sum() for each in unseen.batches()) <= 9  # 2% of 300
