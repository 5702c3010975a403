"""KLSPI's cost beside MushroomRL's LSPI and lean NumPy: a whole fit, a step, and a million transitions.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python profiling/klspi_speed.py [fit] [step] [million]

All three fit the same random mountain-car transitions, with the same Gaussian features and count of iterations. Only
our time includes choosing the centres: the others are handed them. MushroomRL is optional.
"""

import importlib.util
import itertools
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import onlinekrl as krl

ACTIONS, GAMMA, RIDGE = 3, 0.98, 5e-5
LOW, HIGH = np.array([-1.2, -0.07]), np.array([0.5, 0.07])
Features = Callable[[np.ndarray], np.ndarray]


def car_transitions(n: int) -> krl.Transitions:
    """One random step from each of n random states."""
    rng = np.random.default_rng(0)
    obs, actions = rng.uniform(LOW, HIGH, (n, 2)), rng.integers(ACTIONS, size=n)
    speed = np.clip(obs[:, 1] + 0.001 * (actions - 1) - 0.0025 * np.cos(3 * obs[:, 0]), -0.07, 0.07)
    position = np.maximum(obs[:, 0] + speed, -1.2)
    return krl.Transitions(obs, actions, -np.ones(n), np.c_[position, speed * (position > -1.2)], position >= 0.5)


def car_agent(centers: int) -> krl.KLSPI:
    """Widths of about one gap between centres."""
    return krl.KLSPI(2, ACTIONS, gamma=GAMMA, ridge=RIDGE, capacity=centers, width=(HIGH - LOW) / centers**0.5)


def seconds(job: Callable[[], Any], repeats: int) -> float:
    """The least CPU time of a few runs."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
    return min(times)


def numpy_features(agent: krl.KLSPI) -> Features:
    """The agent's kernel values, as one matrix product and one exp."""
    scale = 1.0 / agent.widths
    centers = np.ascontiguousarray((agent.centers * scale).T)
    half = 0.5 * (centers**2).sum(0)

    def features(obs: np.ndarray) -> np.ndarray:
        x = obs * scale
        exponent = x.dot(centers)
        exponent -= half
        exponent -= 0.5 * (x.dot(x) if x.ndim == 1 else (x * x).sum(1, keepdims=True))
        return np.exp(exponent, out=exponent)

    return features


def numpy_fit(data: krl.Transitions, features: Features, iterations: int) -> None:
    """LSPI with one product for each (action, next action) block, and the part that no policy changes cached."""
    actions, here, there = data.actions.astype(int), features(data.obs), features(data.next_obs)
    there[data.terminated] = 0.0
    here[here < 1e-30], there[there < 1e-30] = 0.0, 0.0  # Keeps subnormal numbers out of BLAS.
    d = here.shape[1]
    fixed, b, weights = np.zeros((ACTIONS, d, ACTIONS, d)), np.zeros((ACTIONS, d)), np.zeros((ACTIONS, d))
    for i in range(ACTIONS):
        own = here[actions == i]
        fixed[i, :, i], b[i] = own.T @ own + 1e-6 * np.eye(d), own.T @ data.rewards[actions == i]
    for _ in range(iterations):
        following, a = (there @ weights.T).argmax(1), fixed.copy()
        for i, j in itertools.product(range(ACTIONS), repeat=2):
            rows = ((actions == i) & (following == j)).nonzero()[0]
            a[i, :, j] -= GAMMA * (here[rows].T @ there[rows])
        weights = np.linalg.solve(a.reshape(ACTIONS * d, -1), b.ravel()).reshape(ACTIONS, d)


def mushroom_seconds(data: krl.Transitions, features: Features, size: int, iterations: int) -> float:
    """Its set-up, plus `iterations` times its fastest of two iterations: each does the same work."""
    from mushroom_rl.algorithms.value import LSPI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.features import Features as Wrapped
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter
    from mushroom_rl.utils.spaces import Box, Discrete

    stamps: list[float] = []

    class Stopwatch(Parameter):  # LSPI has no cap on iterations, but reads its tolerance before each.
        def __call__(self, *_: Any) -> float:
            stamps.append(time.process_time())
            return np.inf if len(stamps) > 2 else -1.0

    info = MDPInfo(Box(LOW, HIGH), Discrete(ACTIONS), GAMMA, 200)
    shapes = {"input_shape": (size,), "output_shape": (ACTIONS,), "n_actions": ACTIONS}
    basis = Wrapped(n_outputs=size, function=features)
    agent = LSPI(info, EpsGreedy(Parameter(0.0)), shapes, epsilon=Stopwatch(0.0), features=basis)
    columns = data.obs, data.actions.astype(int)[:, None], data.rewards, data.next_obs, data.terminated, data.terminated
    samples, began = list(zip(*columns, strict=True)), time.process_time()
    agent.fit(samples)
    return stamps[0] - began + iterations * float(np.diff(stamps).min())


def fit_row(n: int, size: int) -> str:
    """One size of problem, for as many iterations as ours takes to converge."""
    data, agent = car_transitions(n), car_agent(size)
    iterations = agent.fit(data).iterations
    assert agent.n_centers == size
    features, repeats = numpy_features(agent), 2 + 8_000_000 // (n * size)
    ours = seconds(lambda: agent.fit(data), repeats)
    lean = seconds(lambda: numpy_fit(data, features, iterations), repeats)
    theirs = mushroom_seconds(data, features, size, iterations) if importlib.util.find_spec("mushroom_rl") else np.nan
    times = f"{ours:.3f} | {lean:.3f} ({lean / ours:.1f}x) | {theirs:.2f} ({theirs / ours:.1f}x)"
    return f"| {n:,} | {size} | {iterations} | {times} |"


def fit_table() -> None:
    """CPU seconds for a whole fit."""
    print("| Samples | Features per action | Iterations | `fit`, s | NumPy, s | MushroomRL, s |\n" + "|---" * 6 + "|")
    for n, size in itertools.product((3000, 30_000), (130, 500)):
        print(fit_row(n, size), flush=True)


class NumpyCollector:
    """The same step by hand: values, TD error, a ring of transitions and an epsilon-greedy choice, with no checks."""

    def __init__(self, agent: krl.KLSPI) -> None:
        self.features, self.weights, self.prior = numpy_features(agent), agent.weights, agent.prior[0]
        self.obs, self.next_obs = np.zeros((2, 20_000, agent.n_inputs))
        self.actions, self.rewards, self.ends = np.zeros((3, 20_000))
        self.last, self.action, self.value, self.stored = np.zeros(agent.n_inputs), 0, 0.0, 0

    def act(self, obs: np.ndarray) -> int:
        return self.features(obs).dot(self.weights).argmax()

    def step(self, obs: np.ndarray, reward: float, terminated: bool = False) -> int:
        values, row = self.features(obs).dot(self.weights), self.stored % 20_000
        greedy = values.argmax()
        self.td_error = reward + GAMMA * (self.prior + values.item(greedy)) - self.value
        self.obs[row], self.next_obs[row] = self.last, obs
        self.actions[row], self.rewards[row], self.ends[row] = self.action, reward, terminated
        self.action = random.randrange(len(values)) if random.random() < 0.1 else greedy
        self.last, self.value, self.stored = obs, self.prior + values.item(self.action), self.stored + 1
        return self.action


def call_times(learner: Any, stream: list[np.ndarray]) -> tuple[float, float]:
    """Microseconds for a step and for an act."""
    step, act = learner.step, learner.act
    jobs = (lambda: [step(obs, -1.0) for obs in stream]), (lambda: [act(obs) for obs in stream])
    stepping, acting = (1e6 * seconds(job, 15) / len(stream) for job in jobs)
    return stepping, acting


def step_table() -> None:
    """Calls from Python between refits."""
    print("| Inputs | Centres | `step`, us | NumPy, us | `act`, us | NumPy, us |\n" + "|---" * 6 + "|")
    rng = np.random.default_rng(0)
    for inputs, size in itertools.product((2, 4), (64, 150, 500)):
        obs = rng.random((2001, inputs))
        agent = krl.KLSPI(inputs, ACTIONS, capacity=size, width=size ** (-1 / inputs), refit_every=None)
        agent.fit(krl.Transitions(obs[:-1], rng.integers(ACTIONS, size=2000), rng.random(2000), obs[1:]), 1)
        agent.start(obs[0])
        pairs = zip(call_times(agent, list(obs)), call_times(NumpyCollector(agent), list(obs)), strict=True)
        cells = " | ".join(f"{ours:.2f} | {lean:.2f} ({lean / ours:.1f}x)" for ours, lean in pairs)
        print(f"| {inputs} | {agent.n_centers} | {cells} |", flush=True)


def large_fit(n: int) -> None:
    """One row of `million_table`, in a process of its own so that its peak memory is its own."""
    data, agent, began = car_transitions(n), car_agent(500), time.process_time()
    result = agent.fit(data, progress=True)
    spent, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"| {n:,} | {result.iterations} | {spent:.1f} | {1e6 * spent / n:.1f} | {megabytes:.0f} |")


def million_table() -> None:
    """Large fits with 500 centres."""
    print("| Samples | Iterations | `fit`, s | us a sample | Peak memory of the process, MB |\n" + "|---" * 5 + "|")
    for n in (250_000, 1_000_000):
        sys.stdout.flush()
        subprocess.run([sys.executable, __file__, str(n)], check=True)


if __name__ == "__main__":
    tables = {"million": million_table, "step": step_table, "fit": fit_table}  # A child inherits our peak memory.
    for name in sys.argv[1:] or tables:
        if name.isdigit():
            large_fit(int(name))
        else:
            tables[name]()
            print()
