"""Verifies every certificate of a sweep, on fresh samples and fresh defense noise.

python benchmarks/upheld.py SWEEP_FOLDER SAMPLES
"""

import io
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from common import print_row
from timing import ROOT

from cert_lightning.__main__ import main

VERDICTS = ("confirmed", "inconclusive", "refuted")

if __name__ == "__main__":
    sys.path.append(str(ROOT))
    folder, samples = sys.argv[1:]
    print_row("Cell", *VERDICTS)
    for cell in sorted(Path(folder).glob("cells/*")):
        verdicts = Counter[str]()
        for certificate in cell.glob("certificates/*"):
            with redirect_stdout(io.StringIO()) as printed:
                main(["verify", str(certificate), "--config", str(cell / "config.yaml"), "--samples", samples])
            verdicts[printed.getvalue().partition(":")[0]] += 1
        assert verdicts.keys() <= set(VERDICTS), verdicts
        if verdicts:
            print_row(cell.name, *(verdicts[verdict] for verdict in VERDICTS))
