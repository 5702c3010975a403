"""The alternatives to TrueOnlineSarsa, each as a function that learns from one episode of states."""

import random
from collections.abc import Callable

import numpy as np

from onlinekrl.native.memory import Array

GAMMA, LAM, EPSILON = 0.99, 0.9, 0.05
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
