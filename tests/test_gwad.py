"""GWAD's histograms against NumPy's, and the shipped network on real images."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine

import cert_lightning as cl
from cert_lightning.data import CIFAR10
from cert_lightning.detectors import GWAD
from cert_lightning.detectors.gwad import Cosines, histograms


@pytest.fixture(scope="module")
def benign(real_data):
    return CIFAR10(root=real_data, limit=1).benign(1600)


@pytest.fixture(scope="module")
def images(benign):
    return torch.cat(list(benign[:600].batches()))


def probes(image, count):
    return image + 0.01 * torch.randn(count, *image.shape, generator=torch.Generator().manual_seed(0))


def flags(detector, queries, batch=100):
    watcher = detector.watch(None)
    return torch.cat([watcher(each) for each in queries.split(batch)])


def test_the_histogram_is_numpys_however_the_queries_are_batched():
    queries = torch.rand(258, 3, 32, 32, generator=torch.Generator().manual_seed(0)).cumsum(3) / 32
    steps = np.diff([each - each.mean() for each in queries.flatten(1).double().numpy()], axis=0)
    expected = [1 - cosine(first, second) for first, second in pairwise(steps)]
    found = torch.cat(list(map(Cosines(), queries.split([1, 1, 0, 1, 200, 55]))))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    counts, _ = np.histogram(found, 201, (-1.005, 1.005))
    np.testing.assert_allclose(histograms(found[None]).flatten(), counts / counts.max(), atol=1e-6)


@pytest.mark.parametrize("batch", [1, 300])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 50, 40)])
def test_probes_are_flagged_from_the_258th_query(shape, batch):
    assert flags(GWAD(), probes(torch.full(shape, 0.5), 262), batch).tolist() == [False] * 257 + [True] * 5


def test_filler_hides_probes_from_it_but_not_from_the_screened_form(images):
    mixed, is_probe = images.clone(), torch.rand(600, generator=torch.Generator().manual_seed(0)) < 0.45
    mixed[is_probe] = probes(images[0], int(is_probe.sum()))
    plain, screened = (flags(GWAD(screened=each), mixed) for each in (False, True))
    assert not flags(GWAD(), images).any()
    assert not plain.any()
    assert screened[is_probe][-5:].all()


def test_it_catches_attacks_that_it_was_not_trained_on(images):
    weights = torch.randn(3072, 10, generator=torch.Generator().manual_seed(0))
    for attack in (cl.attacks.CGBA(), cl.attacks.RayS()):
        (record,) = cl.evaluate(
            lambda x: x.flatten(1) @ weights, images[:1], attack=attack, detectors=[GWAD()], budget=300
        )
        assert record.detected, attack


def test_a_calibrated_threshold_holds_for_other_benign_images(benign):
    detector, unseen = GWAD(false_positive_rate=0.2).prepare(None, benign)
    others = torch.cat(list(unseen.batches()))
    orders = (torch.randperm(len(others), generator=torch.Generator().manual_seed(seed)) for seed in range(10))
    assert 0.05 < torch.cat([flags(detector, others[order])[257:] for order in orders]).float().mean() < 0.4
    with pytest.raises(cl.UsageError, match="more than 518 benign"):
        GWAD(false_positive_rate=0.2).prepare(None, benign[:500])


def test_another_kind_of_network_is_refused():
    with pytest.raises(cl.UsageError, match="not a GWAD network"):
        GWAD(network="cifar10-resnet20")
