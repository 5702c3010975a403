"""Time and peak memory of reading a plant log into transitions, beside the usual hand-written readers.

Usage: python profiling/read_csv.py [ROWS]
"""

import csv
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from onlinekrl import Transitions

STATE = ["pos", "vel", "angle", "rate"]
COLUMNS = [*STATE, "u", "r"]


def write_log(path: Path, rows: int, **style: str) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)).round(6), columns=COLUMNS)
    frame["u"] = rng.integers(-1, 2, rows)
    frame.insert(0, "time", np.arange(rows) / 100)
    frame["mode"] = "auto"
    frame.to_csv(path, index=False, **style)


def paired(table: np.ndarray) -> Transitions:
    return Transitions(table[:-1, :4], table[:-1, 4], table[:-1, 5], table[1:, :4])


def with_csv_module(path: Path) -> Transitions:
    with path.open() as file:
        return paired(np.array([[float(row[name]) for name in COLUMNS] for row in csv.DictReader(file)]))


def with_genfromtxt(path: Path) -> Transitions:
    return paired(np.genfromtxt(path, delimiter=",", skip_header=1, usecols=range(1, 7)))


def with_loadtxt(path: Path) -> Transitions:
    return paired(np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 7)))


def with_pandas(path: Path) -> Transitions:
    return paired(pd.read_csv(path)[COLUMNS].to_numpy())


def ours(path: Path) -> Transitions:
    return Transitions.from_csv(path, STATE, "u", "r", time="time")


def seconds(read: Callable[[Path], Any], path: Path) -> float:
    start = time.process_time()
    read(path)
    return time.process_time() - start


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        clean, european, tenth = (Path(folder, name) for name in ("clean.csv", "european.csv", "tenth.csv"))
        write_log(clean, rows)
        write_log(european, rows, sep=";", decimal=",")
        write_log(tenth, rows // 10)
        np.testing.assert_array_equal(ours(tenth).obs, with_csv_module(tenth).obs)
        cases = {
            "`Transitions.from_csv`": (ours, clean),
            "the same, semicolons and decimal commas": (ours, european),
            "the same, a tenth of the rows": (ours, tenth),
            "`pandas.read_csv`, no checks": (with_pandas, clean),
            "`numpy.loadtxt`, no checks": (with_loadtxt, clean),
            "`numpy.genfromtxt`": (with_genfromtxt, clean),
            "`csv.DictReader`": (with_csv_module, clean),
        }
        print(f"{rows:,} rows, 8 columns, {clean.stat().st_size / 1e6:.0f} MB\n")
        print("| Reader | Seconds |\n|---|---|")
        for name, (read, path) in cases.items():
            print(f"| {name} | {min(seconds(read, path) for _ in range(3)):.2f} |")
        tracemalloc.start()
        ours(clean)
        print(f"\nPeak memory of `from_csv` traced by Python: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
