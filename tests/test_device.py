"""Device mistakes show on a pretend GPU, which computes on the CPU by CUDA's rules."""

import subprocess
import sys

from support import ROOT


def test_the_main_paths_run_on_a_pretend_device(tmp_path):
    script = ROOT / "tests" / "on_pretend_gpu.py"
    finished = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=400)
    assert finished.returncode == 0, finished.stderr[-3000:]
