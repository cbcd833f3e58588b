"""Times the engine and the features on one thread, each beside a peer or the bare model in the same run.

python benchmarks/speed.py [host] [simulated] [traffic] [features]

`host` needs foolbox and torchattacks: see peers.py. If $EARLIER names another checkout, it times that too.
"""

import sys

import torch
from speed_of_features import features
from speed_of_the_host import host, simulated, traffic

PARTS = {"host": host, "simulated": simulated, "features": features, "traffic": traffic}  # the last patches torch

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, part in PARTS.items():
        if name in (sys.argv[1:] or PARTS):
            print(f"\n{name}\n")
            part()
