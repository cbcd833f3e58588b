"""Tables and pages, also as a browser shows them."""

import csv
import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, make_photos

import cert_lightning as cl
from cert_lightning.__main__ import main
from cert_lightning.certify.noise import FAMILIES
from cert_lightning.folders.records import RecordStore
from cert_lightning.report.figures import density
from cert_lightning.report.paper import printed_figures
from cert_lightning.report.runs import Run

NAMES = ["<script>.png", "=1+1.png", "a..$x^$.png"]
ODD_RUN = "=<i>_50%|$\\x$"
MEASURE = """<script>onload = () => document.body.replaceChildren(JSON.stringify({
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    images: document.images.length,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    scripts: document.scripts.length - 1,
    text: document.body.innerText,
}))</script>"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    make_photos(root / "photos", NAMES, size=32)
    (root / "photos" / "labels.csv").write_text("path,label\n" + "".join(f"{name},../<b>\n" for name in NAMES))
    data = ["--data", "ImageFolder", "--data.root", str(root / "photos"), "--data.classes", "['../<b>', '=2']"]
    common = ["attack", "--model.target", "support:brightness_scores", "--model.budget", "200", *data]
    assert main([*common, "--model.detectors", "[Blacklight]", "--run_dir", str(root / "ours")]) == 0
    assert main([*common, "--model.attack", "HopSkipJump", "--run_dir", str(root / ODD_RUN)]) == 0
    assert main(["report", str(root / "ours"), str(root / ODD_RUN), "--out", str(root / "both")]) == 0
    return root


def browse(page, width, folder):
    """What Chromium makes of a copy of the page that may run our one measuring script."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    copy = folder / "copy.html"
    copy.write_text(re.sub("<meta http-equiv[^>]*>", "", page.read_text()).replace("<body>", f"<body>{MEASURE}"))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    command = [chromium, *flags, f"--user-data-dir={folder / 'profile'}", f"--window-size={width},900", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [500, 1400])
@pytest.mark.parametrize("name", ["ours", "both"])
def test_a_page_fits_its_window_and_names_stay_text(runs, tmp_path, name, width):
    seen = browse(runs / name / "report.html", width, tmp_path)
    assert (seen["overflow"], seen["broken"], seen["scripts"]) == (0, 0, 0)
    assert seen["images"] > 10
    for text in ["<script>.png", "../<b>", "Samples and the boundary", "The search in pictures"]:
        assert text in seen["text"]


def test_the_page_opens_with_the_verdict_and_needs_no_other_file(runs):
    page = (runs / "ours" / "report.html").read_text()
    opening = page[page.index("</h1>") : page.index("<table")]
    for words in (
        "100.0%</b> Clean accuracy",
        "is right on 0.0% of 3 inputs under attack at any distance",
        "For 3 of 3 it proved",
        "flagged 0 of 3 certifiable attacks, and 0.0% of 3 benign",
    ):
        assert words in opening
    assert all(source.startswith("data:") for source in re.findall('(?:src|href)="([^"]*)"', page))


def test_names_stay_text_in_every_table_and_path(runs):
    assert {path.name for path in runs.iterdir()} == {"photos", "ours", ODD_RUN, "both"}
    assert len(list(runs.glob("ours/certificates/*"))) == 3
    table = list(csv.DictReader((runs / "both" / "table.csv").read_text().splitlines()))
    theirs, ours = sorted((row for row in table if row["row"] == "run"), key=lambda row: row["run"])
    assert theirs["run"] == f"'{ODD_RUN}"
    assert float(ours["queries"]) == np.mean([record.queries for record in cl.read_records(runs / "ours")])
    assert r"=\<i\>\_50%\|\$\\x\$" in (runs / "both" / "table.md").read_text()
    assert r"\_50\%|\$\textbackslash{}x\$" in (runs / "both" / "table.tex").read_text()


def test_someone_elses_files_are_not_replaced(cli, runs, tmp_path):
    (tmp_path / "table.tex").write_text("mine")
    assert "not a report's" in cli("report", runs / "ours", "--out", tmp_path, status=2)
    cli("report", runs / "ours", runs / ODD_RUN, "--out", runs / "both")


def test_a_thousand_inputs_give_a_small_page(cli, runs, tmp_path):
    manifest, (record, *_) = json.loads((runs / "ours" / "run.json").read_text()), cl.read_records(runs / "ours")
    manifest["ids"] = [f"input-{index}" for index in range(1000)]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    for index, name in enumerate(manifest["ids"]):
        RecordStore(tmp_path).write(replace(record, id=name, queries=index + 1))
    cli("report", tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 1.5e6
    assert "input-999" in browse(tmp_path / "report.html", 1000, tmp_path)["text"]


def test_a_run_of_format_1_is_reported_without_torch(tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "run-1", tmp_path / "run")
    check = "import sys, cert_lightning.__main__ as cli; cli.main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    assert "Certified rate" in subprocess.check_output(
        [sys.executable, "-c", check, "report", tmp_path / "run"], text=True
    )


@pytest.mark.parametrize(
    "noise",
    [family(0.3, *[3] * (name == "GeneralizedNormal")) for name, family in FAMILIES.items() if name != "Smooth"],
    ids=repr,
)
def test_the_plotted_density_is_the_sampled_one(noise):
    values = np.linspace(-1, 1, 9)
    plotted = np.log(density(type(noise).__name__, 0.3, getattr(noise, "beta", None), values))
    assert np.ptp(plotted - noise.log_density(torch.from_numpy(values)).numpy()) < 1e-9


@pytest.mark.parametrize(
    ("settings", "defenses", "expected"),
    [
        (
            {"attack.class_path": "NES", "attack.norm": "linf", "attack.epsilon": 0.1},
            [],
            "Table 16, ResNet110: accuracy 0.0%, 256",
        ),
        ({"attack.class_path": "NES", "attack.norm": "linf", "attack.epsilon": 0.03}, [], None),
        ({"attack.class_path": "PointWise"}, ["RandPost(sigma=0.2)"], "Table 32"),
        ({"attack.p": 0.1, "target": "cifar10-resnet20-trades-l2"}, [], "Table 6, ResNet110: accuracy 0.0%, 461"),
        ({"attack.p": 0.9, "attack.noise.sigma": 0.25, "target": "a-noise0.5"}, [], "Table 13: 90.60% certified"),
        ({"attack.p": 0.9, "attack.noise.sigma": 0.1}, ["Denoised(unet16)"], "Table 11: 87.51%"),
        ({"attack.p": 0.9, "attack.noise.sigma": 0.25}, ["Smoothed()"], None),
    ],
)
def test_the_papers_figure_is_shown_only_for_its_own_setting(tmp_path, settings, defenses, expected):
    settings = {f"model.{key}": value for key, value in ({"target": "mine", "goal": "untargeted"} | settings).items()}
    manifest = {
        "settings": {"seed_everything": 0} | settings | {"data.class_path": "CIFAR10"},
        "model": {"name": "mine", "defenses": defenses},
    }
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "ids": [], **manifest}))
    printed = printed_figures(Run(tmp_path, {}))
    assert [text[: len(expected or "")] for text in printed] == ([expected] if expected else [])
