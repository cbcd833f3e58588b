"""The examples in the docs run."""

import re

import pytest
import torch
from support import ROOT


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
    (tmp_path / "overlay.yaml").write_text(overlay)
    with pytest.raises(SystemExit, match="0"):
        cli(
            "attack", "--config", "configs/attack/cifar10.yaml", "--config", tmp_path / "overlay.yaml", "--print_config"
        )
