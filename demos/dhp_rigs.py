"""DHP on linear rigs with the flaws of real ones: noisy sensors, and an actuator that acts a sample late."""

from typing import Any

import numba
import numpy as np
import scipy.linalg

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.native.memory import Array
from onlinekrl.plants.rigs import Machine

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


def sampled(machine: Machine) -> tuple[Array, Array]:
    """A and B from one sample to the next."""
    n = len(machine.q)
    both = np.c_[machine.a, np.reshape(machine.b, (n, -1))]
    step = scipy.linalg.expm(machine.dt * np.r_[both, np.zeros((both.shape[1] - n, both.shape[1]))])
    return step[:n, :n].copy(), step[:n, n:].copy()


@numba.njit
def _loop(state: Any, a: Array, b: Array, x: Array, noise: Array, late: float) -> Array:
    log = np.empty((len(noise), len(x) + b.shape[1]))
    u = jit.start(state, x + noise[-1]).copy()
    before = np.zeros_like(u)
    for t in range(len(log)):
        log[t, : len(x)], log[t, len(x) :] = x, u
        x = a @ x + b @ ((1.0 - late) * u + late * before)
        before[:] = u
        u[:] = jit.step(state, x + noise[t], 0.0)
    return log


def run(agent: Any, machine: Machine, steps: int, seed: int, noisy: bool = False, late: float = 0.0) -> Array:
    """Rows of the true (x, u) from the machine's start. `late` is the share of an action that comes a sample late."""
    noise = noisy * np.random.default_rng(seed).normal(size=(steps, len(machine.q))) * machine.noise
    return _loop(agent.state, *sampled(machine), np.array(machine.start, float), noise, late)


def learner(machine: Machine, seed: int, **options: Any) -> krl.TrueOnlineDHP:
    """A new learner for the machine."""
    cost = krl.QuadraticCost(machine.q, machine.r)
    limits = (np.full(np.size(machine.r), limit) for limit in machine.limits)
    return krl.TrueOnlineDHP(len(machine.q), *limits, cost=cost, setpoint=machine.target, seed=seed, **options)


def best_gain(machine: Machine) -> Array:
    """The K of the discounted LQR."""
    a, b = (0.99**0.5 * matrix for matrix in sampled(machine))
    r = np.diag(np.atleast_1d(machine.r))
    s = scipy.linalg.solve_discrete_are(a, b, np.diag(machine.q), r)
    return np.linalg.solve(r + b.T @ s @ b, b.T @ s @ a)


def move_cost(agent: krl.TrueOnlineDHP, machine: Machine, late: float = 0.0, steps: int = 6000) -> float:
    """Freeze the agent. Returns its cost for the move without noise, over that of a clipped LQR with no delay."""
    (a, b), gain, target = sampled(machine), best_gain(machine), np.array(machine.target, float)
    hold, x, ideal = np.linalg.lstsq(b, target - a @ target)[0], np.array(machine.start, float), []
    for _ in range(steps):
        u = np.clip(hold - gain @ (x - target), *machine.limits)
        ideal.append(np.r_[x, u])
        x = a @ x + b @ u
    agent.learning = False
    logs = run(agent, machine, steps, 0, late=late), np.array(ideal)
    ours, best = (((log - np.r_[target, hold]) ** 2 @ np.r_[machine.q, machine.r]).sum() for log in logs)
    return ours / best


def trial(machine: Machine, seed: int, steps: int, noisy: bool = False, late: float = 0.0) -> float:
    """`move_cost` after one move and a hold, `steps` in all; inf if the plant runs away."""
    agent = learner(machine, seed)
    try:
        run(agent, machine, steps, seed, noisy, late)
        return move_cost(agent, machine, late)
    except (ValueError, FloatingPointError):
        return np.inf
