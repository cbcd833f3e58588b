"""The examples in the docs run."""

import re
import shlex
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from service import Service
from support import ROOT, brightness, make_photos, own_photos, rows
from test_loading import Lit, save_onnx, save_transformers
from torchvision.models import WeightsEnum, squeezenet1_1
from transformers import ViTImageProcessor

import cert_lightning as cl
from cert_lightning.folders.sweep import Sweep

OWN_CLASSES = (ROOT / "examples" / "own_classes.py").read_text()


def blocks(language):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [pytest.param(code, id=page.name) for page in pages for code in pattern.findall(page.read_text())]


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """The module of the page on extending, and its overlay."""
    overlay = next(each.values[0] for each in blocks("yaml") if each.id == "extending.md")
    (tmp_path / "mine.py").write_text(OWN_CLASSES)
    monkeypatch.syspath_prepend(tmp_path)
    yield overlay
    sys.modules.pop("mine", None)


def test_a_users_own_classes_run_from_yaml_resume_and_verify(cli, tmp_path, mine):
    (tmp_path / "mine.yaml").write_text(mine)
    command, run = [*own_photos(tmp_path, 2), "--config", tmp_path / "mine.yaml"], tmp_path / "run"
    cli(*command)
    first = rows(run)
    assert [(row["status"], row["detected"]) for row in first] == [("success", "False")] * 2
    (run / "records" / "1.png.safetensors").unlink()
    assert "Reusing 1 of 2" in cli(*command)
    assert [row["distance"] for row in rows(run)] == [row["distance"] for row in first]

    verify = ["verify", run / "certificates" / "0.png.safetensors", "--config", run / "config.yaml", "-n", 200]
    assert cli(*verify).startswith("confirmed")
    assert "NOT the model" not in cli(*verify)
    source = (tmp_path / "mine.py").read_text()
    for old, new in [(".round() / self", ".ceil() / self"), ("center + self.step", "self.step + center + 0")]:
        (tmp_path / "mine.py").write_text(source.replace(old, new))
        del sys.modules["mine"]
        assert "changed" in cli(*command, status=2)


@pytest.mark.parametrize("overlay", [each for each in blocks("yaml") if each.id in ("models.md", "http.md")])
def test_each_kind_of_target_goes_to_a_report(cli, tmp_path, monkeypatch, hub_stand_ins, overlay):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_TOKEN", "made-up-token")
    monkeypatch.setitem(sys.modules, "mypackage", SimpleNamespace(Classifier=Lit, predict=brightness))
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *_, **__: squeezenet1_1().state_dict())
    make_photos(tmp_path / "photos", ["a.png"])
    save_onnx(tmp_path / "model.onnx", "n", "nhwc", "FLOAT")
    save_transformers(tmp_path / "microsoft" / "resnet-50", ViTImageProcessor(size={"height": 16, "width": 16}))
    torch.save({"state_dict": Lit(10).state_dict()}, "last.ckpt")
    torch.save(cl.load("cifar10-resnet20").body.state_dict(), "weights.pt")
    torch.export.save(torch.export.export(Lit(10).model, (torch.rand(2, 3, 8, 8),)), "model.pt2")

    def answer(body):
        if b'"inputs"' in body:
            return {"outputs": [{"name": "logits", "shape": [1, 2], "datatype": "FP32", "data": [2.5, -1]}]}
        return {"result": [{"label": "cat", "score": 0.9}]} if b"form-data" in body else "cat"

    assert len(overlay.splitlines()) + len(commands(ROOT / "docs" / "models.md")) <= 10
    with Service(answer) as service:
        text = (
            re.sub(r"http://localhost:8000", service.url, overlay).replace("224", "8").replace("batch: 32", "batch: 1")
        )
        (tmp_path / "target.yaml").write_text(text)
        cli(*commands(ROOT / "docs" / "models.md")[0], "--model.budget=10", "--model.referee_samples=2")
    assert rows(tmp_path / "runs" / "mine")[0]["queries"] != "0"
    assert (tmp_path / "runs" / "mine" / "report.html").exists()


@pytest.mark.parametrize("code", [*blocks("python"), pytest.param(OWN_CLASSES, id="own_classes.py")])
def test_a_python_example_runs_and_prints_its_result(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(code, {"__name__": "__main__"})
    assert not re.search("error|refuted|None|^$", capsys.readouterr().out.strip())


@pytest.mark.parametrize("overlay", blocks("yaml"))
def test_an_overlay_parses(overlay, cli, tmp_path, mine):
    (path := tmp_path / "overlay.yaml").write_text(overlay)
    cells = [cell.arguments for cell in Sweep([str(path)]).cells] if "grid:" in overlay else None
    for arguments in cells or [["--config", "configs/attack/cifar10.yaml", "--config", path]]:
        with pytest.raises(SystemExit, match="0"):
            cli("attack", *arguments, "--print_config")


def commands(page):
    """The arguments of each of our commands in a page's shell examples."""
    shell = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"-m cert_lightning (.*)", shell)]


def test_the_readmes_commands_run(cli, real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CERT_LIGHTNING_DATA", str(real_data))
    monkeypatch.chdir(tmp_path)
    printed = [cli(*each, status=int("--require" in each)) for each in commands(ROOT / "README.md")]
    assert printed[-1].startswith("confirmed")
    assert len(list(tmp_path.glob("samples/*.png"))) == 100


@pytest.mark.parametrize("page", sorted(path.name for path in (ROOT / "docs").glob("*.md")))
def test_a_pages_commands_parse_and_its_links_lead_somewhere(cli, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "target.yaml").write_text("model: {target: model.onnx}")
    for arguments in commands(ROOT / "docs" / page):
        if arguments[0] == "sweep":
            assert Sweep([value for flag, value in pairwise(arguments) if flag == "--config"]).cells
        elif arguments[0] in ("attack", "fit", "test", "tradeoff"):
            with pytest.raises(SystemExit, match="0"):
                cli(*arguments, "--print_config")
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / "docs" / page).read_text()):
        target = ROOT / "docs" / (path or page)
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
