"""Detectors against slow and plain references, and on real images."""

import hashlib
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.color import rgb2hsv
from skimage.feature import local_binary_pattern
from skimage.measure import block_reduce
from support import Halfspace, grey

import cert_lightning as cl
from cert_lightning.data import CIFAR10
from cert_lightning.detectors import PIHA, Blacklight, FeatureSqueezing, NearestNeighbor, StatefulDetection
from cert_lightning.detectors.blacklight import FingerprintIndex, _keys
from cert_lightning.detectors.vector_store import VectorStore, euclidean, with_square
from cert_lightning.tradeoff.carlini_wagner import carlini_wagner
from cert_lightning.tradeoff.experiments import detection_curve, loss_gain


def uniform(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def copies(image, count, sigma):
    return (image + cl.noise.Gaussian(sigma).sample((count, *image.shape), torch.Generator().manual_seed(1))).clamp(
        0, 1
    )


@pytest.fixture(scope="module")
def cifar(real_data):
    return torch.stack([cl.Images().read(example.source) for example in CIFAR10(root=real_data).test_examples])


@pytest.mark.parametrize("window", [2, 20])
@pytest.mark.parametrize("kind", ["fast", "sha256"])
def test_a_fingerprint_is_the_largest_hashes_of_salted_windows(kind, window):
    image, (salt, powers, _) = uniform(1, 3, 8, 8), _keys(0, 192)
    levels = [
        round((value + shift) * 255 % 255 / 50) for value, shift in zip(image.flatten().tolist(), salt, strict=True)
    ]

    def hashed(values):
        if kind == "sha256":
            return int.from_bytes(hashlib.sha256(bytes(values)).digest()[:8])
        return sum(value * int(powers[0]) ** place for place, value in enumerate(values, 1)) % 2**64

    expected = sorted({hashed(levels[start : start + window]) for start in range(193 - window)})[-50:]
    assert sorted(Blacklight(hash=kind, window=window).features(image)[0]) == expected


@given(st.lists(st.frozensets(st.integers(0, 30), min_size=1, max_size=8), max_size=40), st.integers(1, 16))
def test_the_index_agrees_with_comparing_every_stored_fingerprint(sets, capacity):
    index = FingerprintIndex(capacity, None)
    expected = [max((len(new & old) for old in sets[:at][-capacity:]), default=0) for at, new in enumerate(sets)]
    assert index.match([tuple(values) for values in sets]).tolist() == expected
    assert set(index.owners) == set().union(*sets[-capacity:])


@pytest.mark.parametrize("sigma", [0.001, 0.005, 0.008, 0.025])
def test_the_fast_hash_detects_like_sha256(cifar, sigma):
    stream = torch.cat([copies(image, 12, sigma) for image in cifar[:12]])
    fast, published = (Blacklight(hash=kind).scorer()(stream) for kind in ("fast", "sha256"))
    assert float(fast.mean()) == pytest.approx(float(published.mean()), abs=1.5)
    assert float((fast > 25).float().mean()) == pytest.approx(float((published > 25).float().mean()), abs=0.15)


def test_blacklight_misses_the_certifiable_attack_and_catches_a_standard_one(cifar):
    model, settings = cl.load("cifar10-resnet20"), {"detectors": [Blacklight()], "budget": 300}
    for search in ("guided", "paper"):
        records = cl.evaluate(model, cifar[:2], attack=cl.attacks.Certifiable(search=search), **settings)
        assert not any(record.detected for record in records)
    records = cl.evaluate(model, cifar[:2], attack=cl.attacks.HopSkipJump(), benign=cifar, **settings)
    assert all(record.flagged_queries > 100 for record in records)
    assert records[0].detections["Blacklight"].benign == 5000
    assert records[0].false_positive_rate <= 0.001


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@pytest.mark.parametrize("size", [(32, 32), (35, 50)])
def test_piha_agrees_with_scikit_image(size):
    images = torch.nn.functional.interpolate(uniform(6, 3, 9, 9), size, mode="bicubic").clamp(0, 1)
    for image, features in zip(images.double().numpy(), PIHA().features(images), strict=True):
        blurred = ndimage.gaussian_filter(image, (0, 1, 1), radius=(0, 1, 1), mode="mirror")
        hue = np.pad(rgb2hsv(blurred, channel_axis=0)[0], [(0, 7 - side % 7) for side in size])
        assert features.tolist() == local_binary_pattern(block_reduce(hue, 7), 8, 1).ravel().tolist()


@given(st.integers(1, 3), st.integers(3, 12), st.integers(0, 5))
def test_a_vector_store_agrees_with_scipy(neighbors, capacity, prefill):
    vectors, benign = uniform(30, 4), uniform(prefill, 4, seed=1)
    background = VectorStore(euclidean, neighbors, 5, None)
    if prefill:
        background.add(with_square(benign))
    store = VectorStore(euclidean, neighbors, capacity, background)
    for at, vector in enumerate(vectors):
        nearest = np.sort(cdist(vector[None], torch.cat([benign, vectors[:at][-capacity:]]))[0])[:neighbors]
        expected = nearest.mean() if len(nearest) == neighbors else np.inf
        assert float(store.match(with_square(vector[None]))) == pytest.approx(expected, abs=1e-4)
    assert store.columns.shape[1] == capacity


@pytest.mark.parametrize("kind", [Blacklight, PIHA, NearestNeighbor, StatefulDetection])
def test_flags_do_not_depend_on_how_queries_are_batched(kind):
    stream = torch.cat([uniform(4, 3, 32, 32), copies(uniform(3, 32, 32, seed=2), 110, 0.001)])
    flags = [torch.cat(list(map(kind().watch(None), stream.split(size)))) for size in (1, 7, 200)]
    assert flags[0].tolist() == flags[1].tolist() == flags[2].tolist()
    flagged = flags[0].nonzero().flatten().tolist()
    if kind is StatefulDetection:  # it waits for 50 neighbours, and empties its store at each flag
        assert flagged[0] >= 50
        assert flagged[1:] == [flagged[0] + 51]
    else:
        assert flagged[0] >= 5
        assert len(flagged) > 100


def test_a_calibrated_threshold_gives_the_named_rate_on_other_images(cifar):
    detectors = [NearestNeighbor(false_positive_rate=rate) for rate in (0.01, 0.1)]
    (record,) = cl.evaluate(cl.load("cifar10-resnet20"), cifar[:1], detectors=detectors, benign=cifar, budget=20)
    strict, lax = record.detections["NearestNeighbor"], record.detections["NearestNeighbor 2"]
    assert strict.benign == 2500
    assert strict.false_positives / 2500 == pytest.approx(0.01, abs=0.007)
    assert lax.false_positives / 2500 == pytest.approx(0.1, abs=0.025)
    assert detectors[0].threshold == NearestNeighbor().threshold  # the user's own object is as it was


def test_a_prefilled_store_is_seen_by_every_attack_and_changed_by_none():
    benign = [*grey(1)[0], *uniform(3, 3, 8, 8)]
    for prefill, first in [(0, 2), (1, 1)]:
        records = cl.evaluate(
            Halfspace(), *grey(2), detectors=[NearestNeighbor(prefill=prefill)], benign=benign, budget=50
        )
        assert [record.queries_to_detection for record in records] == [first] * 2
        assert records[0].detections["NearestNeighbor"].benign == 4 - prefill


def test_a_rejecting_detector_blocks_the_attack():
    model, detectors = Halfspace(gap=3), [NearestNeighbor(threshold=10, reject=True)]
    (record,) = cl.evaluate(model, *grey(1), detectors=detectors, budget=200)
    assert (record.status, record.certificate) == ("blocked", None)


def test_the_squeezers_agree_with_scipy():
    images = uniform(2, 3, 8, 8)
    depth, median, _ = FeatureSqueezing(bits=2).squeezed(images)
    assert np.array_equal(median, ndimage.median_filter(images, (1, 1, 2, 2), mode="reflect"))
    assert depth.unique().tolist() == pytest.approx([0, 1 / 3, 2 / 3, 1])


def test_the_noise_detector_tells_noisy_images_from_clean(cifar):
    watcher = cl.detectors.NoiseDetector().watch(None)
    assert watcher(copies(cifar[0], 50, 0.025)).all()
    assert watcher(cifar[:200]).sum() <= 2


@pytest.mark.parametrize(
    ("make", "inputs", "cause"),
    [
        (lambda: PIHA(), torch.zeros(1, 99), "images only"),
        (lambda: PIHA(), torch.zeros(1, 1, 8, 8), "colour"),
        (lambda: Blacklight(prefill=5), grey(1)[0], "of 1 benign"),
        (lambda: Blacklight(false_positive_rate=0.001), grey(2)[0], "takes 2,000 benign inputs"),
        (lambda: Blacklight(20, 0.1), grey(1)[0], "not both"),
        (lambda: Blacklight, grey(1)[0], "not an instance"),
        (lambda: FeatureSqueezing(), grey(1)[0], "returns scores"),
    ],
)
def test_a_mistake_names_its_cause(make, inputs, cause):
    with pytest.raises(cl.UsageError, match=cause):
        cl.evaluate(lambda batch: [0] * len(batch), inputs, detectors=[make()])


def test_carlini_wagner_finds_a_linear_models_distance():
    model, (images, labels) = Halfspace(gap=0.3), grey(2)
    found = carlini_wagner(model, images, labels)
    assert model(found).argmax(1).tolist() == [1, 1]
    assert (found - images).flatten(1).norm(dim=1).tolist() == pytest.approx([0.3, 0.3], rel=0.1)


def test_a_curve_counts_scores_on_the_suspicious_side():
    curve = detection_curve(NearestNeighbor(), torch.tensor([1.0, 2, 3, 4]), torch.tensor([0.5, 2.5]))
    assert curve == {"false_positives": [0, 0.25, 0.5, 0.75, 1], "detection": [0.5, 0.5, 1, 1, 1]}


def test_an_estimated_gradient_gains_what_its_cosine_predicts():
    gain = loss_gain(Halfspace(gap=0), grey(1)[0][0], 0, 0.01, torch.Generator().manual_seed(1))
    assert gain == pytest.approx(0.005 * 192**0.5 * (50 / (50 + 192)) ** 0.5, rel=0.25)


def test_tradeoff_measures_draws_and_resumes(cli, real_data, tmp_path):
    small = ["--data.limit", 3, "--model.benign", 100, "--model.false_positive_rate", 0.02, "--model.budget", 60]
    small += ["--model.sigmas", "[0.002, 0.25]", "--model.betas", "[0.001, 0.25]", "--run_dir", tmp_path]
    command = ["tradeoff", "--config", "configs/tradeoff/cifar10.yaml", *small]
    assert "Measuring" in cli(*command)
    results = json.loads((tmp_path / "tradeoff.json").read_text())
    rates = [
        results[part]["summary"]["detectors"]["Blacklight"]["detection_rate"] for part in ("sigma 0.002", "sigma 0.25")
    ]
    assert [rate["value"] for rate in rates] == [1, 0]
    assert [curve["detection"][0] for curve in results["detectors"]["Blacklight"]["curves"].values()] == [1, 0]
    assert results["white box"]["FeatureSqueezing"]["count"] == 3
    assert len(list(tmp_path.glob("figures/*.svg"))) == (tmp_path / "report.html").read_text().count("<img") == 5
    assert "Measuring" not in cli(*command)
    assert "model.budget was 60" in cli(*command, "--model.budget", 70, status=2)
