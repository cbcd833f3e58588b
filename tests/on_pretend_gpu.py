"""The main paths on a pretend device. It patches torch, so `test_device.py` runs this in a process of its own."""

import math
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from support import Halfspace, grey, make_photos

import cert_lightning as cl
from cert_lightning.__main__ import main

import pretend_gpu  # isort: skip

pretend_gpu.factories()
pretend_gpu.queueing()
pretend_gpu.lightning()
DEVICE, IMAGES = pretend_gpu.DEV, torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LARGE = (3, 105, 105)


def on_the_device(work):
    pretend_gpu.OPS.clear()
    result = work()
    assert pretend_gpu.OPS["aten.convolution.default"] + pretend_gpu.OPS["aten.convolution_overrideable.default"] > 0
    return result


def attack(model, inputs=IMAGES, **options):
    records = on_the_device(lambda: cl.evaluate(model, inputs, budget=40, referee_samples=4, **options))
    assert all(record.attacked for record in records), [record.message for record in records]
    return records


def from_python():
    network = cl.load("cifar10-resnet20").to(DEVICE)
    records = attack(network, attack=cl.attacks.Certifiable(surrogate="cifar10-noise-detector"))
    attack(lambda batch: network(batch), IMAGES.to(DEVICE), attack=cl.attacks.Square())
    attack(lambda batch: network(batch).argmax(1), attack=cl.attacks.RayS())
    attack(network, defenses=[cl.defenses.Denoised()], detectors=[cl.detectors.NoiseDetector()])
    assert on_the_device(lambda: cl.verify(records[0].certificate, network, samples=20)).same_target
    metric = cl.metrics.Queries().to(DEVICE)
    metric.update(records)
    assert metric.compute()["count"] == 2


def with_large_inputs(attack, count=1, model=None, shape=LARGE, **options):
    plane = Halfspace(shape, gap=0.02).to(DEVICE)
    records = cl.evaluate(model or plane, *grey(count, shape), attack=attack, **{"budget": 80} | options)
    for record in records:
        assert (record.status, record.generator) == ("success", "Pretend GPU"), record.message
        assert record.l2_distance == pytest.approx(float((record.adversarial - record.clean).norm()), rel=1e-3)
        assert record.norm != "l2" or record.distance == pytest.approx(record.l2_distance, rel=1e-3)
    assert model or sum(record.queries + record.overhead for record in records) == plane.rows
    return records


def large_queries_are_made_on_the_device_and_only_a_batch_is_waited_for():
    plane, calls, traffic = Halfspace(LARGE, gap=0.02).to(DEVICE), [], []

    def model(batch):
        calls.append(len(batch))
        return plane(batch)

    for budget in (80, 80, 180):  # the last difference leaves out what a run or an input costs once
        pretend_gpu.TRAFFIC.clear()
        cl.evaluate(model, *grey(2, LARGE), attack=cl.attacks.Guided(), budget=budget, batch_size=4)
        traffic.append(pretend_gpu.TRAFFIC.copy() | Counter(calls=len(calls)))
        calls.clear()
    more = traffic[2] - traffic[1]
    assert 50 <= more["waits"] <= more["calls"] + 2 < 60, more  # each input keeps one more picture
    assert 0 < more["bytes to the device"] < 200 * 100, more
    assert more["bytes to the host"] < 3 * 4 * math.prod(LARGE), more


def a_certificate_from_the_device_holds_on_the_host():
    plane, seen = Halfspace(LARGE, gap=0.02).to(DEVICE), []

    def model(batch):
        seen.append(batch)
        return plane(batch)

    attack = cl.attacks.Certifiable(0.5, cl.noise.Gaussian(0.01), alpha=0.01)
    (alone,) = with_large_inputs(attack, 1, model, ids=["b"], batch_size=2, referee_samples=0)
    _, among = with_large_inputs(attack, 2, model, ids=["a", "b"], batch_size=16, referee_samples=16)
    assert alone.certificate.center.equal(among.certificate.center)
    assert cl.verify(alone.certificate, Halfspace(LARGE, gap=0.02), samples=100, seed=0).verdict != "refuted"
    samples = next(batch for batch in reversed(seen) if len(batch) > 4).cpu()
    assert samples.equal(cl.Images().quantize(samples))


def every_kind_of_search_runs_on_the_device():
    example = 0.5 + Halfspace(LARGE).normal[None]
    with_large_inputs(cl.attacks.Certifiable(epsilon=3.0, noise=cl.noise.Smooth(0.01)), referee_samples=4)
    with_large_inputs(cl.attacks.Guided(surrogate=Halfspace(LARGE, seed=1).to(DEVICE)))
    with_large_inputs(cl.attacks.Guided(), targets=1, examples=(example, [1]), rounded=True)
    with_large_inputs(cl.attacks.Guided(), shape=(2**15,))
    for labels_only in (False, True):
        with_large_inputs(cl.attacks.Auto(epsilon=0.02, labels_only=labels_only), budget=150, referee_samples=4)
    (record,) = cl.evaluate(Halfspace(LARGE).to(DEVICE), *grey(1, LARGE), budget=30, defenses=[cl.defenses.RandPre()])
    assert (record.attacked, record.generator) == (True, "cpu")


def the_next_batch_is_sent_before_the_last_is_waited_for():
    plane, unread, sizes = Halfspace().to(DEVICE), [], []

    def model(batch):
        unread.append(len(pretend_gpu.ARRIVING))
        sizes.append(len(batch))
        return plane(batch)

    records = cl.evaluate(model, *grey(4), attack=cl.attacks.Square(0.001), budget=50, batch_size=64)
    assert sum(unread) > 0.8 * len(unread)
    assert [(record.status, record.queries) for record in records] == [("failed", 50)] * 4
    sizes.clear()
    cl.evaluate(model, *grey(48), attack=cl.attacks.Square(0.001), budget=20, batch_size=8)
    assert sum(sizes) > 6 * len(sizes), sizes  # new inputs keep the batches full


def from_the_command_line(folder):
    photos = make_photos(folder / "photos", [f"{index}.png" for index in range(8)], size=32)
    common = ["--model.target=cifar10-resnet20", "--model.budget=40", "--data=ImageFolder", f"--data.root={photos}"]
    tradeoff = ["--model.detectors=[NearestNeighbor]", "--model.false_positive_rate=0.3", "--model.sigmas=[0.025]"]
    commands = [
        ["attack", *common, "--data.ids=[0.png]", "--model.referee_samples=4", f"--run_dir={folder}/a"],
        [
            "verify",
            f"{folder}/a/certificates/0.png.safetensors",
            f"--config={folder}/a/config.yaml",
            "-n=20",
            "--device=gpu",
        ],
        [
            "tradeoff",
            *common,
            *tradeoff,
            "--model.betas=[0.01]",
            "--data.limit=1",
            "--model.device=gpu",
            f"--run_dir={folder}/t",
        ],
    ]
    for command in commands:
        assert on_the_device(lambda command=command: main(command)) in (0, 3)


from_python()
large_queries_are_made_on_the_device_and_only_a_batch_is_waited_for()
a_certificate_from_the_device_holds_on_the_host()
every_kind_of_search_runs_on_the_device()
the_next_batch_is_sent_before_the_last_is_waited_for()
from_the_command_line(Path(sys.argv[1]))
