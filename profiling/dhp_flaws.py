"""How TrueOnlineDHP copes, under its defaults, with noisy sensors and with an actuator that acts a sample late.

OMP_NUM_THREADS=1 python profiling/dhp_flaws.py
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import print_table

from onlinekrl.plants.rigs import MACHINES

sys.path.append(str(Path(__file__).parents[1] / "demos"))
import dhp_rigs as rigs
from dhp_trials import SEEDS

PASS = 1.25
FLAWS = {"Noise": (60_000, True, 0.0), "Delay": (10_000, False, 1.0), "Both": (60_000, True, 1.0)}


def rows() -> Iterator[list[Any]]:
    """For each machine and flaw: the seeds within `PASS` of the LQR's cost, the median and the worst."""
    for name, machine in (MACHINES | rigs.UNSEEN).items():
        costs = [np.array([rigs.trial(machine, seed, *flaw) for seed in SEEDS]) for flaw in FLAWS.values()]
        yield [name.capitalize(), *(f"{(c <= PASS).sum()}, {np.median(c):.3g}, {c.max():.3g}" for c in costs)]


if __name__ == "__main__":
    print_table(["Plant", *FLAWS], rows())
