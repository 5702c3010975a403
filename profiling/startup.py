"""CPU seconds to the first action, in fresh processes, beside a minimal cached Numba script.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python profiling/startup.py
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import print_table

MINIMAL = "import numba, numpy\n@numba.njit(cache=True)\ndef f(x): return x[0]\nf(numpy.ones(2))"
LEARNERS = {
    "TrueOnlineSarsa": "3",
    "ActorCritic": "-1.0, 1.0",
    "KLSPI": "3",
    "TrueOnlineDHP": "-1.0, 1.0, cost=krl.QuadraticCost(1.0, 1.0)",
    "KernelDyna": "3",
}


def in_turn(*codes: str) -> list[float]:
    """The CPU time of each script, to its last line. They share a cache, which starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        times = []
        for code in codes:
            script = Path(folder, f"script{codes.index(code)}.py")
            if not script.exists():
                script.write_text(f"{code}\nimport time\nprint(time.process_time())")
            times.append(
                float(subprocess.check_output([sys.executable, script], env=os.environ | {"NUMBA_CACHE_DIR": folder}))
            )
    return times


def rows() -> Iterator[list[object]]:
    """The minimal script, at the least of five tries, and each learner with 2 inputs and then with 5."""
    cold, warm = map(min, zip(*(in_turn(MINIMAL, MINIMAL) for _ in range(5)), strict=True))
    yield ["Minimal Numba script", cold, "1x", warm, "-"]
    for name, actions in LEARNERS.items():
        two, five = (f"import onlinekrl as krl\nkrl.{name}({n}, {actions}).start([0.0] * {n})" for n in (2, 5))
        first, again, other = in_turn(two, two, five)
        yield [f"`{name}`", first, f"{first / cold:.1f}x", again, other]


if __name__ == "__main__":
    print_table(["Script", "Empty cache", "Over the minimal script", "Warm cache", "Other inputs"], rows())
