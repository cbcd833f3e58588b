"""Times every feature on one thread, against the bare model or a peer in the same run.

python benchmarks/speed.py [PART ...]
"""

import sys

import speed_of_attacks
import speed_of_the_rest
import torch

PARTS = speed_of_attacks.PARTS | speed_of_the_rest.PARTS

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or PARTS:
        print(f"\n{name}\n")
        PARTS[name]()
