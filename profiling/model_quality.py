"""How well and how fast `KernelModel` learns, at its defaults.

Usage: python profiling/model_quality.py [logs FOLDER] [bodies] [fits] [streams]

`logs` reads cascaded_tanks.csv and the three TCLab logs from FOLDER. `bodies` needs `gymnasium[mujoco]`.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from timing import print_table, resident_megabytes

from onlinekrl import KernelModel, Transitions
from onlinekrl.native.memory import Array

Rows = Iterator[list[object]]


def log_of(obs: Array, actions: Array) -> Transitions:
    return Transitions(obs[:-1], actions[: len(obs) - 1], None, obs[1:])


def fitted(data: Transitions, **options: int) -> KernelModel:
    return KernelModel(data.n_inputs, data.actions[0].size, **options).fit(data)


def tanks(folder: Path) -> Rows:
    table = pd.read_csv(folder / "cascaded_tanks.csv")
    logs = {part: log_of(table["y" + part].to_numpy(), table["u" + part].to_numpy()) for part in ("Est", "Val")}
    for first, second in (("Est", "Val"), ("Val", "Est")):
        data, new = logs[first], logs[second]
        varied = [
            fitted(data[cut:], capacity=size).free_run_error(new)[0] for cut in (0, 5, 11) for size in (64, 96, 160)
        ]
        errors = [fitted(data, capacity=size).free_run_error(new)[0] for size in (128, 0)]
        yield [first, second, *errors, f"{min(varied):.2f} to {max(varied):.2f}"]


def least_squares_path(obs: Array, actions: Array, given: int, order: int = 10) -> Array:
    """The free run of an ARX model, fitted to the first `given` readings."""

    def regressors(path: Array, t: int) -> Array:
        return np.r_[1.0, path[t - order : t].ravel(), actions[t - order : t].ravel()]

    weights = np.linalg.lstsq(np.array([regressors(obs, t) for t in range(order, given)]), obs[order:given])[0]
    path = obs.copy()
    for t in range(given, len(obs)):
        path[t] = regressors(path, t) @ weights
    return path


def heaters(folder: Path) -> Rows:
    for name, size in (("tclab_no_header.csv", 1), ("tclab_random_steps.txt", 2), ("tclab_two_heaters.txt", 2)):
        table = np.loadtxt(folder / name, delimiter=",", skiprows=size - 1)
        actions, obs = table[:-1, 1 : 1 + size], table[:, 1 + size : 1 + 2 * size]
        for share in (0.5, 2 / 3, 0.75):
            given = int(share * len(obs))
            model = fitted(log_of(obs[:given], actions))
            paths = model.simulate(obs[:given], actions), least_squares_path(obs, actions, given), obs[given - 1]
            errors = [float(np.sqrt(np.square(path - obs)[given:].mean())) for path in paths]
            low, high = np.percentile(model.sample_paths(obs[:given], actions, 400, seed=0), [5, 95], axis=0)
            yield [name, f"{share:.0%}", *errors, f"{((low <= obs) & (obs <= high))[given:].mean():.0%}"]


def bodies() -> Rows:
    for name in ("Reacher-v5", "InvertedDoublePendulum-v5", "Swimmer-v5", "Hopper-v5"):
        data = Transitions.collect(gym.make(name), steps=3000, seed=100)
        new, row = data[2000:], list[object]([name])
        for capacity in (0, 128, 256):
            began = time.process_time()
            model = fitted(data[:2000], capacity=capacity)
            seconds, errors = time.process_time() - began, model.predict_log(data).mean[2000:] - new.next_obs
            spread = (new.next_obs - new.obs).std(0)
            row.append(f"{np.median(np.abs(errors[:, spread > 1e-9]) / spread[spread > 1e-9]):.2g} ({seconds:.1f} s)")
        yield row


def lags(steps: int, n_inputs: int, n_actuators: int, bent: bool, seed: int = 100) -> Transitions:
    """Noisy first-order lags behind 5 samples of dead time, under random levels. If `bent`, the actuators saturate."""
    rng = np.random.default_rng(seed)
    actions = np.repeat(rng.normal(size=(steps // 10, n_actuators)), 10, 0)
    mixing = rng.uniform(0.1, 0.3, (n_actuators, n_inputs))
    pushes = np.r_[np.zeros((5, n_inputs)), (np.tanh(actions) if bent else actions) @ mixing]
    obs = np.zeros((steps + 1, n_inputs))
    for t in range(steps):
        obs[t + 1] = 0.9 * obs[t] + pushes[t]
    return log_of(obs + 0.01 * rng.normal(size=obs.shape), actions)


PLANTS = {
    "1 by 1, linear": (1, 1, False),
    "1 by 1, saturating": (1, 1, True),
    "4 by 2, saturating": (4, 2, True),
    "64 by 64, linear": (64, 64, False),
}


def fits() -> Rows:
    for name, plant in PLANTS.items():
        row: list[object] = [name]
        for steps in (3000, 30_000, 300_000)[: 2 if plant[0] == 64 else 3]:
            data, began = lags(steps, *plant), time.process_time()
            fitted(data)
            row.append(time.process_time() - began)
        yield row + [""] * (4 - len(row))


class Timed(KernelModel):
    """Keeps the CPU time of each slice."""

    slices: list[float]

    def work(self) -> bool:
        began = time.thread_time()
        is_new = super().work()
        self.slices.append(time.thread_time() - began)
        return is_new


def stream(data: Transitions, passes: int = 1) -> tuple[Array, list[float]]:
    """The microseconds of each slice, and the resident memory after each pass over the data."""
    model, sizes = Timed(data.n_inputs, data.actions[0].size), []
    model.slices = []
    for _ in range(passes):
        model.start(data.obs[0])
        for action, obs in zip(data.actions, data.next_obs, strict=True):
            model.step(action, obs)
        sizes.append(resident_megabytes())
    return 1e6 * np.array(model.slices), sizes


def streams() -> Rows:
    for name, plant in PLANTS.items():
        data = lags(100_000, *plant)
        slices = np.minimum(stream(data)[0], stream(data)[0])  # The same slices twice, to shed the machine's noise.
        yield [name, slices.sum() / len(data), *(f"{time:.0f}" for time in np.percentile(slices, [50, 99, 100]))]


def main(words: list[str]) -> None:
    fitted(lags(500, 1, 1, True))
    if "logs" in words:
        folder = Path(words[words.index("logs") + 1])
        print_table(["Fitted to", "Scored on", "Defaults", "Affine only", "Nine variations"], tanks(folder))
        print_table(["Log", "Fitted to", "`KernelModel`", "ARX(10)", "Last value", "In the 90% band"], heaters(folder))
    if "bodies" in words:
        print_table(["Task", "Affine only", "128 centres", "256 centres"], bodies())
    if "fits" in words:
        print_table(["Plant", "3,000 rows", "30,000", "300,000"], fits())
    if "streams" in words:
        print_table(["Plant", "Refits, a step", "Median slice", "99th percentile", "Longest"], streams())
        sizes = stream(lags(100_000, 1, 1, True), 10)[1]
        print(
            f"\nResident MB after 100,000, 500,000 and 1,000,000 steps: {sizes[0]:.0f}, {sizes[4]:.0f}, {sizes[9]:.0f}"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["fits", "streams"])
