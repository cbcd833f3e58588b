"""The wheel, away from the checkout."""

import os
import subprocess
import sys
import zipfile

from support import ROOT


def test_the_wheel_holds_all_that_the_commands_need(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert (site / "cert_lightning" / "py.typed").exists()
    assert "cert-lightning = cert_lightning.__main__:main" in next(site.glob("*/entry_points.txt")).read_text()
    program = "import sys, cert_lightning.__main__ as cli; print(cli.__file__); sys.exit(cli.main())"
    flags = ["--model.target=cifar10-resnet20", "--data.limit=1"]
    printed = subprocess.check_output(
        [sys.executable, "-c", program, "attack", "--config", "configs/attack/demo.yaml", *flags],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        text=True,
    )
    assert printed.startswith(str(site))
    assert "magnified" in next(tmp_path.glob("runs/demo-*/report.html")).read_text()
