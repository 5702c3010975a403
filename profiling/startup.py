"""Seconds from import to the first action, in fresh processes, beside a minimal cached Numba script.

python profiling/startup.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_table

SCRIPTS = {
    "Minimal Numba script": "import numba, numpy\n@numba.njit(cache=True)\ndef f(x): return x[0]\nf(numpy.ones(2))",
    "`TrueOnlineSarsa`, to its first action": "import onlinekrl as krl\nkrl.TrueOnlineSarsa(2, 3).start([0.0, 0.0])",
}


def cold_and_warm(code: str) -> tuple[float, float]:
    """The wall time of the first run, with an empty cache, and the least of seven more."""
    with tempfile.TemporaryDirectory() as folder:
        script, times = Path(folder, "script.py"), []
        script.write_text(code)
        for _ in range(8):
            began = time.perf_counter()
            subprocess.run([sys.executable, script], env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)
            times.append(time.perf_counter() - began)
    return times[0], min(times[1:])


if __name__ == "__main__":
    print_table(["Script", "First run", "Warm cache"], ([name, *cold_and_warm(code)] for name, code in SCRIPTS.items()))
