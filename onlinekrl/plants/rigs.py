"""Plants on which the learners are both tested and measured."""

import math
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.native.compiler import compiled
from onlinekrl.native.memory import Array
from onlinekrl.native.random import uniform
from onlinekrl.plants.plant import Plant

BINS = 30


class Machine(NamedTuple):
    """dx/dt = A x + B u, sampled every `dt`. It rests at `start`, and is to be held at `target`."""

    a: Any
    b: Any
    dt: float
    q: Any
    r: Any
    limits: tuple[float, float]
    start: Any
    target: Any
    noise: Any  # The sensors' standard deviations.


MACHINES = {
    "stage": Machine([[0, 1], [0, -2]], [0, 1000], 0.005, [1, 1e-3], 0.1, (-10, 10), [90, 0], [100, 0], [0.01, 2]),
    "slow oven": Machine([[-2e-4]], [2e-5], 1, [1], 1e-4, (0, 2000), [0], [107], [0.1]),
    "motor": Machine([[-2]], [100], 0.01, [0.01], 0.05, (-12, 12), [0], [200], [1]),
    "two tanks": Machine([[-0.02, 0], [0.02, -0.02]], [0.01, 0], 1, [1, 10], 1, (0, 4), [0, 0], [1, 1], [0.005] * 2),
    "balancer": Machine([[0, 1], [20, 0]], [0, 5], 0.01, [100, 1], 0.1, (-20, 20), [0.2, 0], [0, 0], [0.001, 0.02]),
}
# Nothing was tuned on these.
UNSEEN = {
    "spring": Machine([[0, 1], [-40, -0.5]], [0, 8], 0.02, [10, 0.1], 0.01, (-9, 9), [0, 0], [1, 0], [0.003, 0.03]),
    "heater": Machine([[-0.06, 0.05], [0.1, -0.1]], [0, 0.05], 1, [1, 0.1], 0.01, (0, 40), [0, 0], [40, 48], [0.1] * 2),
    "geared drive": Machine(
        [[0, 1, 0], [0, -1, 30], [0, -2, -40]],
        [0, 0, 20],
        0.01,
        [50, 0.1, 0.01],
        0.05,
        (-12, 12),
        [0, 0, 0],
        [3, 0, 0],
        [0.002, 0.1, 0.05],
    ),
    "mixer": Machine(
        [[-0.5, 0.2], [0.1, -0.3]], [[1, 0.4], [-0.3, 0.8]], 0.1, [1, 1], [0.1] * 2, (-5, 5), [0, 0], [2, 3], [0.02] * 2
    ),
}


def random_system(seed: int) -> tuple[Array, Array, Array]:
    """A, B and the states' units: 2 to 6 states up to 1,000 times apart, 1 to 3 actions, spectral radius 0.9 to 1.1.

    For odd seeds A is near the identity, as a quickly sampled plant's is.
    """
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 7), rng.integers(1, 4)
    a, b, units = rng.normal(size=(n, n)), rng.normal(size=(n, m)), 10 ** rng.uniform(-1.5, 1.5, n)
    if seed % 2:
        a, b = np.eye(len(a)) + 0.1 * a, 0.2 * b
    a *= rng.uniform(0.9, 1.1) / np.abs(np.linalg.eigvals(a)).max()
    return a * np.outer(units, 1 / units), b * units[:, None], units


@compiled
def _hang(x: Array, p: Array, rng: Array) -> None:
    x[0], x[1] = uniform(rng, -math.pi, math.pi), uniform(rng, -1.0, 1.0)


@compiled
def _swing(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    torque = min(max(u[0], -2.0), 2.0)
    cost = ((x[0] + math.pi) % math.tau - math.pi) ** 2 + 0.1 * x[1] ** 2 + 0.001 * torque**2
    x[1] = min(max(x[1] + 0.05 * (15.0 * math.sin(x[0]) + 3.0 * torque / p[0]), -8.0), 8.0)
    x[0] = (x[0] + 0.05 * x[1] + math.pi) % math.tau - math.pi
    return -cost, False


def pendulum(mass: float = 1.0) -> Plant:
    """Pendulum-v1's equations, seen as the angle from upright and its speed."""
    limits: dict[str, Any] = {"action_low": -2.0, "action_high": 2.0, "max_steps": 200}
    return Plant(reset=_hang, step=_swing, n_states=2, params=(mass,), periods=(math.tau, None), **limits)


@compiled
def _anywhere(x: Array, p: Array, rng: Array) -> None:
    x[0] = uniform(rng)


@compiled
def _jump(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    here = int(x[0] * BINS)
    x[0] = (p[3 * here + int(u[0])] + uniform(rng)) / BINS
    return p[3 * BINS + here], False


def scrambled() -> Plant:
    """Each action jumps from a bin of [0, 1] to one drawn by lot, and a fifth of the bins pay. Nothing is smooth."""
    rng = np.random.default_rng(0)
    table = np.r_[rng.integers(BINS, size=3 * BINS), rng.permutation(BINS) < BINS // 5]
    return Plant(reset=_anywhere, step=_jump, n_states=1, actions=3, params=table, max_steps=100)
