"""The examples in the docs run."""

import re
import shlex
from itertools import pairwise

import pytest
import torch
from support import ROOT

from cert_lightning.folders.sweep import Sweep


def blocks(language):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [pytest.param(code, id=page.name) for page in pages for code in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs_and_prints_its_result(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(code, {})
    assert not re.search("error|refuted|None|^$", capsys.readouterr().out.strip())


@pytest.mark.parametrize("overlay", blocks("yaml"))
def test_an_overlay_parses(overlay, cli, tmp_path):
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
    printed = [cli(*arguments) for arguments in commands(ROOT / "README.md")]
    assert printed[-1].startswith("confirmed")
    assert len(list(tmp_path.glob("samples/*.png"))) == 100


@pytest.mark.parametrize("page", sorted(path.name for path in (ROOT / "docs").glob("*.md")))
def test_a_pages_commands_parse_and_its_links_lead_somewhere(cli, page):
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
