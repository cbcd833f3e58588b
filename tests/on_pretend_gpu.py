"""The main paths on a pretend device. It patches torch, so `test_device.py` runs this in a process of its own."""

import sys
from pathlib import Path

import torch
from support import make_photos

import cert_lightning as cl
from cert_lightning.__main__ import main

import pretend_gpu  # isort: skip

pretend_gpu.factories()
pretend_gpu.lightning()
DEVICE, IMAGES = pretend_gpu.DEV, torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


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
from_the_command_line(Path(sys.argv[1]))
