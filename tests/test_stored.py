"""What released versions stored opens whole, and resumes."""

import csv
import json
import shutil

import pytest
from support import ROOT, save_fixed_ddpm

import cert_lightning as cl
from cert_lightning.metrics.summary import summarise

RUNS = [
    "image",
    "abstained",
    "speech",
    "denoised",
    *(f"sweep/cells/{name}" for name in ("paper", "Square", "HopSkipJump")),
]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "stored" / "0.2.0", folder := tmp_path / "stored"))
    save_fixed_ddpm(folder / "ddpm.safetensors")
    return folder


def assert_as_printed(run):
    printed = list(csv.DictReader((run / "results.csv").read_text().splitlines()))
    for record, row in zip(cl.read_records(run), printed, strict=True):
        assert {name: "" if (value := record.row()[name]) is None else str(value) for name in row} == row
        assert (record.adversarial is not None) == bool(row["distance"])
        assert bool(record.certificate) == bool(row["lower_bound"])


@pytest.mark.parametrize("run", RUNS)
def test_records_hold_what_their_release_printed(stored, run):
    assert_as_printed(stored / run)


@pytest.mark.parametrize("run", ["image", "speech", "denoised"])
def test_certificates_sample_and_verify(cli, stored, run):
    certificate = sorted(stored.glob(f"{run}/certificates/*"))[0]
    cli("sample", certificate, "-n", 2)
    assert len(list(stored.glob("samples/*"))) == 2
    assert cli("verify", certificate, "--config", f"{run}/config.yaml", "-n", 300, "--seed", 0).startswith("confirmed")


@pytest.mark.parametrize("run", ["image", "speech", "denoised"])
def test_a_run_resumes_and_keeps_its_files(cli, stored, run):
    *kept, lost = sorted(stored.glob(f"{run}/records/*"))
    before = [path.read_bytes() for path in kept]
    lost.unlink()
    if run == "image":
        assert "bounded only the centre" in cli("attack", "--config", "image/config.yaml", status=2)
    cli("attack", "--config", f"{run}/config.yaml", "--model.attack.epsilon", "null")
    assert [path.read_bytes() for path in kept] == before
    assert lost.exists()


@pytest.mark.parametrize("run", ["bounded", "auto"])
def test_a_run_of_release_0_3_opens_verifies_and_resumes(cli, tmp_path, monkeypatch, run):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "stored" / "0.3.0", folder := tmp_path / "stored"))
    assert_as_printed(folder / run)
    certificate = folder / run / "certificates" / "0.png.safetensors"
    assert cli("verify", certificate, "--config", f"{run}/config.yaml", "-n", 300, "--seed", 0).startswith("confirmed")
    (folder / run / "records" / "1.png.safetensors").unlink()
    assert "Reusing 1 of 2" in cli("attack", "--config", f"{run}/config.yaml")


def test_earlier_records_are_judged_by_todays_rule(stored):
    beyond_the_bound = summarise(list(cl.read_records("sweep/cells/HopSkipJump")))
    assert (beyond_the_bound["accuracy_under_attack"], beyond_the_bound["epsilon"]) == (1, 0.01)
    assert [record.accuracy for record in cl.read_records("image")] == pytest.approx([0.6, 0])
    assert [record.accuracy for record in cl.read_records("abstained")] == [None, 0]  # its fooling queries are lost


def test_a_sweep_resumes_and_reports(cli, stored):
    assert "Failed" not in cli("sweep", "--config", "sweep.yaml", "--run_dir", "sweep", status=3)
    assert "HopSkipJump" in (stored / "sweep" / "report.html").read_text()


def test_a_tradeoff_folder_is_reported_without_measuring_again(cli, stored):
    before = json.loads((stored / "tradeoff" / "tradeoff.json").read_text())
    assert "Measuring" not in cli("tradeoff", "--config", "tradeoff/config.yaml")
    assert json.loads((stored / "tradeoff" / "tradeoff.json").read_text()) == before


def test_both_kinds_of_weights_load_as_one_network(stored):
    exported, checkpoint = cl.load("fit/model.safetensors"), cl.load("fit/last.ckpt")
    assert exported.architecture == checkpoint.architecture == cl.Architecture("resnet8")
    assert exported.body.linear.weight.equal(checkpoint.body.linear.weight)
