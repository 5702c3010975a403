"""The alternatives to TrueOnlineSarsa, each as a function that learns from one episode of states."""

import random
from collections.abc import Callable

import numba
import numpy as np

from onlinekrl.native.memory import Array

GAMMA, LAM, EPSILON, ACTIONS = 0.99, 0.9, 0.05, 3
Episode = Callable[[list[Array]], None]


def gaussians(centers: Array, width: Array) -> Callable[[Array], Array]:
    """Gaussian features of one state, in as few NumPy calls as we could find."""
    scale = 1 / width
    transposed, half = np.ascontiguousarray((centers * scale).T), -0.5 * ((centers * scale) ** 2).sum(1)

    def features(state: Array) -> Array:
        x = state * scale
        exponent = x.dot(transposed)
        exponent += half
        exponent -= 0.5 * x.dot(x)
        return np.exp(exponent, out=exponent)

    return features


def lean_numpy(features: Callable[[Array], Array], size: int, n_actions: int, alpha: float = 0.01) -> Episode:
    """True online Sarsa(lambda) on a fixed dictionary, with no input checks."""
    weights, trace, fade = np.zeros((n_actions, size)), np.zeros((n_actions, size)), GAMMA * LAM

    def episode(states: list[Array]) -> None:
        nonlocal weights, trace
        trace[:] = 0
        f, action, old = features(states[0]), 0, 0.0
        for state in states[1:]:
            following = features(state)
            values = weights.dot(following).tolist()
            chosen = random.randrange(n_actions) if random.random() < EPSILON else values.index(max(values))
            own_weights, own_trace = weights[action], trace[action]
            value, bump = float(own_weights.dot(f)), 1.0 - alpha * fade * float(own_trace.dot(f))
            trace *= fade
            own_trace += bump * f
            weights += (alpha * (-1.0 + GAMMA * values[chosen] - old)) * trace
            own_weights -= (alpha * (value - old)) * f
            f, action, old = following, chosen, values[chosen]

    return episode


@numba.njit(fastmath=True)
def _dense_step(obs: Array, reward: float, centers: Array, rows: Array, info: Array) -> int:
    """`centers` ends in a column of inverse widths. `rows` holds the weights, the traces, the last features and the
    next, and `info` the last action and value."""
    last, f, size = rows[2 * ACTIONS], rows[2 * ACTIONS + 1], rows.shape[1]
    f[:] = 0.0
    for i in range(len(obs)):
        for j in range(size):
            f[j] += (obs[i] * centers[i, size] - centers[i, j]) ** 2
    for j in range(size):
        f[j] = np.exp(-0.5 * f[j])
    action, following, explore = 0, -np.inf, np.random.randint(ACTIONS) if np.random.random() < EPSILON else -1
    for a in range(ACTIONS):
        q = 0.0
        for j in range(size):
            q += rows[a, j] * f[j]
        if a == explore or (explore < 0 and q > following):
            action, following = a, q
    taken, value, overlap = int(info[0]), 0.0, 0.0
    for j in range(size):
        value += rows[taken, j] * last[j]
        overlap += rows[ACTIONS + taken, j] * last[j]
    error = reward + GAMMA * following - info[1]
    for a in range(ACTIONS):
        bump, fix = (0.01 * (1 - GAMMA * LAM * overlap), 0.01 * (info[1] - value)) if a == taken else (0.0, 0.0)
        for j in range(size):
            rows[ACTIONS + a, j] = GAMMA * LAM * rows[ACTIONS + a, j] + bump * last[j]
            rows[a, j] += error * rows[ACTIONS + a, j] + fix * last[j]
    for j in range(size):
        last[j] = f[j]
    info[0], info[1] = action, following
    return action


def lean_numba(centers: Array, width: Array) -> Episode:
    """`lean_numpy` as a Numba user would write it, for 3 actions, called from Python at each step."""
    table = np.ascontiguousarray(np.c_[(centers / width).T, 1 / width])
    rows, info = np.zeros((2 * ACTIONS + 2, len(centers))), np.zeros(2)

    def episode(states: list[Array]) -> None:
        rows[ACTIONS:] = 0.0
        for state in states[1:]:
            _dense_step(state, -1.0, table, rows, info)

    return episode


def swift(features: Callable[[Array], Array], size: int, n_actions: int) -> Episode:
    """The C++ package swiftsarsa, given only the features above 1e-3."""
    import swiftsarsa

    agent = swiftsarsa.SwiftSarsa(size, n_actions, LAM, 0.01, 1e-3, 0.5, 0.999, 1e-4, 1e-8)

    def episode(states: list[Array]) -> None:
        gamma = 0.0
        for state in states[1:]:
            f = features(state)
            kept = (f > 1e-3).nonzero()[0]
            pairs = list(zip(kept.tolist(), f[kept].tolist(), strict=True))
            values = agent.get_action_values(pairs)
            action = random.randrange(n_actions) if random.random() < EPSILON else values.index(max(values))
            agent.learn(pairs, -1.0, gamma, action)
            gamma = GAMMA

    return episode
