"""A user's own model, on their own data."""

import re
import runpy
import shutil
import sys

import pytest
import soundfile
import timm
import torch
from own import COLOURS, Net, make_colours, tinted
from support import ROOT, rows, voice
from test_docs import commands
from test_fitting import FINETUNE, assert_same_result

import cert_lightning as cl
from cert_lightning import training
from cert_lightning.data import ImageFolder, SpeakerFolder
from cert_lightning.models.heads import set_classes

QUICK = ["--trainer.max_epochs=1", "--data.batch_size=6", "--run_dir=fit"]
OWN = [*FINETUNE, "--model.weights=own:Net", "--data.root=photos", "--data.size=8", *QUICK]
LEARN = ["--trainer.max_epochs=4", "--model.optimization={method: adamw, rate: 0.05}"]
ATTACK = ["attack", "--data=ImageFolder", "--data.root=photos", "--model.budget=30", "--model.attack=HopSkipJump"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_colours(tmp_path / "photos")


def accuracy(printed):
    return float(re.search(r"test/accuracy\D+([\d.]+)", printed)[1])


def test_the_manuals_loop_in_a_tiny_form(cli, real_data, tmp_path, monkeypatch):
    shutil.rmtree("photos")
    monkeypatch.setenv("CERT_LIGHTNING_DATA", str(real_data))
    runpy.run_path(ROOT / "examples" / "class_folders.py")["write"]("photos", 40)
    tiny = {
        "fit": ["--trainer.max_epochs=1", "--data.workers=0"],
        "attack": ["--model.budget=100", "--model.referee_samples=4", "--require=0.99"],  # which both then fail
    }
    for command in commands(ROOT / "docs" / "hardening.md"):
        printed = cli(*command, *tiny.get(command[0], []), status=int(command[0] == "attack"))
    plain, robust = ([row["id"] for row in rows(tmp_path / "runs" / name)] for name in ("audit-plain", "audit-trades"))
    assert (
        plain
        == robust
        == [each.id for each in ImageFolder("photos", split="held-out", classes=["airplane", "bird", "truck"]).chosen()]
    )
    assert re.search("audit-plain.*audit-trades", printed, re.DOTALL)
    assert cl.load("runs/trades/model.safetensors").recipe["model.class_path"].endswith("Trades")


def test_an_attack_never_takes_what_the_model_was_trained_on(cli, photos, tmp_path, monkeypatch):
    used, model = set(), ["--model.target=fit/model.safetensors", "--model.architecture=own:Net"]
    for name in ("loss", "measure"):

        def spy(self, images, labels, method=getattr(training.Classifier, name)):  # noqa: B008
            used.update(image.contiguous().numpy().tobytes() for image in images)
            return method(self, images, labels)

        monkeypatch.setattr(training.Classifier, name, spy)
    cli("fit", *OWN, *LEARN, "--data.augmentation=[]", "--data.test_share=0.3")
    assert len(used) == 21
    shutil.copytree(photos / "red", photos / "red" / "copies")
    tinted("blue", 999).save(photos / "blue" / "new.png")
    assert "Taking 13 of 41 files" in cli(*ATTACK, *model, "--data.seed=5", "--run_dir=attack")
    records = list(cl.read_records("attack"))
    assert not used & {record.clean.numpy().tobytes() for record in records}
    assert all(record.label == COLOURS.index(record.id.split("/")[0]) for record in records)
    assert accuracy(cli("test", *OWN)) == 1


def test_a_new_head_keeps_the_rows_of_known_classes():
    network, images = cl.load("cifar10-resnet20"), torch.rand(2, 3, 32, 32)
    before = network(images)
    assert set_classes(network, ["dog", "wolf", "cat"])
    torch.testing.assert_close(network(images)[:, [0, 2]], before[:, [5, 3]])


def test_a_timm_model_keeps_its_body_and_its_file_has_names_and_preprocessing(cli, monkeypatch):
    create, body = timm.create_model, timm.create_model("test_resnet")
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained=False, **more: create(name, **more) if more else body
    )
    start, first = cl.load("timm/test_resnet").domain, body.conv1[0].weight.detach().clone()
    flags = [*OWN, "--model.weights=timm/test_resnet", "--model.optimization.rate=1e-6"]
    assert "inputs of 8 x 8 and a new head for 3 classes" in cli("fit", *flags)
    model = cl.load("fit/model.safetensors")
    assert (model.class_names, model.domain) == (COLOURS, cl.Images(8, start.crop, start.interpolation, 3))
    torch.testing.assert_close(model.body.conv1[0].weight, first, atol=1e-4, rtol=0)
    assert "labels are for 4 classes" in cli("test", *flags, "--data.classes=[a,red,green,blue]", status=2)
    assert "another order" in cli("test", *flags, "--data.classes=[red,green,blue]", status=2)


def test_a_users_class_starts_from_its_checkpoint_and_is_imported_only_when_named(cli, monkeypatch):
    torch.save({"state_dict": {f"net.{key}": value for key, value in Net(7, 1).state_dict().items()}}, "mine.ckpt")
    architecture = "{name: 'own:Net', settings: {classes: 7, channels: 1}, size: 8, channels: 1, mean: [0.5], std: [1]}"
    flags = [*FINETUNE, *QUICK, "--data.root=photos", "--model.weights=mine.ckpt", "--model.architecture", architecture]
    cli("fit", *flags)
    cli("test", *flags)
    assert cl.load("fit/best.ckpt", "own:Net")(torch.rand(2, 1, 8, 8)).shape == (2, 3)
    torch.save(Net(7, 1).state_dict(), "mine.ckpt")
    assert "the starting weights changed" in cli("fit", *flags, status=2)
    monkeypatch.delitem(sys.modules, "own")
    with pytest.raises(cl.UsageError, match="a file alone imports no code"):
        cl.load("fit/model.safetensors")
    assert "own" not in sys.modules


@pytest.mark.parametrize(
    ("data", "prefix"),
    [
        (["--data=own.ColourModule"], "--data."),
        (["--data=Datasets", "--data.train=own.Colours", "--data.batch_size=5"], "--data.train."),
    ],
)
def test_a_users_datamodule_or_dataset_trains_resumes_and_is_checked(cli, monkeypatch, data, prefix):
    flags = ["--model=Classifier", "--model.weights=own:Net", *data, *LEARN, "--trainer.callbacks=[own.Saboteur]"]
    cli("fit", *flags, "--run_dir=whole")
    assert accuracy(cli("test", *flags, "--run_dir=whole")) == 1
    monkeypatch.setenv("STOP", "0:6:SIGTERM")
    cli("fit", *flags, "--run_dir=stopped", status=3)
    cli("fit", *flags, "--run_dir=stopped")
    assert_same_result("whole", "stopped")
    assert "let the model normalise" in cli("fit", *flags, f"{prefix}scale=4", status=2)
    monkeypatch.setattr("own.tinted", lambda colour, seed: tinted(colour, seed + 1))
    assert "the data changed" in cli("fit", *flags, "--run_dir=whole", status=2)


@pytest.mark.parametrize("config", ["unet0.25", "noise-detector", "similarity-encoder"])
def test_denoisers_and_detectors_train_on_a_folder(cli, config):
    flags = [f"--config=configs/fit/cifar10-{config}.yaml", "--data=ImageFolder", "--data.root=photos", *QUICK]
    flags += ["--trainer.precision=32-true"]
    if config == "unet0.25":
        cli("fit", *OWN, "--run_dir=mine")
        flags += ["--model.classifier=mine/model.safetensors", "--model.classifier_architecture=own:Net"]
    else:
        flags += ["--data.size=16", f"--data.unlabelled={config == 'noise-detector'}"]
    cli("fit", *flags)
    assert cl.load("fit/model.safetensors").domain.size == (8 if config == "unet0.25" else 16)
    assert re.search("Taking 6 of 30.*test/", cli("test", *flags), re.DOTALL)


def test_a_speaker_encoder_trains_on_a_folder_and_is_attacked_on_other_voices(cli, tmp_path):
    for speaker in range(7):
        (tmp_path / "voices" / f"voice {speaker}").mkdir(parents=True)
        for take in range(2):
            soundfile.write(f"voices/voice {speaker}/{take}.wav", voice(speaker, take), 16_000)
    data = ["--data=SpeakerFolder", "--data.root=voices"]
    flags = ["--model=SpeakerEmbedder", "--model.architecture={name: ecapa16, classes: 2}", *data, *QUICK]
    cli("fit", *flags)
    assert "test/equal_error_rate" in cli("test", *flags)
    cli(*ATTACK[:1], *ATTACK[3:], *data, "--model.target=fit/model.safetensors", "--run_dir=attack")
    fitted = {example.id.split("/")[0] for example in SpeakerFolder("voices").fitted()}
    attacked = {record.id.split("/")[0] for record in cl.read_records("attack")}
    assert (len(fitted), len(attacked), len(fitted | attacked)) == (5, 2, 7)


def test_files_that_cannot_be_read_are_named_before_training(cli, photos):
    for example in ImageFolder(photos, classes=COLOURS).examples(train=True)[:2]:
        example.source.write_bytes(example.source.read_bytes()[:70])
    assert re.search("2 of the files must be mended.*blue/.*png.*blue/.*png", cli("fit", *OWN, status=2))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--data.unlabelled=true", "two classes or more"),
        ("--data.size=null", "set data.size"),
        ("--data.size=16", "own:Net fails on inputs of shape (3, 16, 16)"),
        ("--data.classes=[red,green]", "the label 'blue'"),
        ("--model.weights=own:with_softmax", "training needs logits"),
        ("--trainer.max_epochs=-1", "needs an end"),
        ("--model.weights=own:Absent", "cannot import own:Absent"),
    ],
)
def test_a_mistake_gives_one_line(cli, flag, cause):
    (line,) = cli("fit", *OWN, flag, status=2).splitlines()
    assert cause in line
