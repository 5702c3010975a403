"""What the speed benchmarks share."""

import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onlinekrl.native.memory import Array


def race(jobs: dict[str, Callable[[], object]], seconds: float = 0.5) -> dict[str, float]:
    """Each job's least CPU time in seconds. The jobs take turns, so that a slow spell of the machine hits them all."""
    best, rounds = dict.fromkeys(jobs, np.inf), 0
    for job in jobs.values():
        job()
    stop = time.process_time() + seconds
    while rounds < 3 or time.process_time() < stop:
        for name, job in jobs.items():
            began = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - began)
        rounds += 1
    return best


def spiral(n_inputs: int, steps: int = 200) -> Array:
    """A smooth trajectory that winds outward through the unit box."""
    t, i = np.arange(steps + 1)[:, None], np.arange(n_inputs)
    return 0.5 + (0.1 + 0.35 * t / steps) * np.sin(2 * np.pi * t / (80 - 13 * (i // 2)) + np.pi / 2 * i)


def resident_megabytes() -> float:
    """The memory that this process holds now (Linux)."""
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096 / 1e6


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
