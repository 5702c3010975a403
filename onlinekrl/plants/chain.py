"""The chain walk of Xu, Hu and Lu (2007), section IV-A, and its exact solution."""

from collections.abc import Sequence

import numpy as np

from onlinekrl import checks
from onlinekrl.native.compiler import compiled
from onlinekrl.native.memory import Array
from onlinekrl.native.random import below, uniform
from onlinekrl.plants.plant import Plant

MAX_STATES = 1000
SUCCESS = 0  # The parameters are this probability, then the rewards of states 1, 2, ...


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    x[0] = 1 + below(rng, len(p) - 1)


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    state, right = int(x[0]), (u[0] > 0.5) == (uniform(rng) < p[SUCCESS])
    x[0] = min(state + 1, len(p) - 1) if right else max(state - 1, 1)
    return p[state], False


def chain(
    n_states: int = 20, *, rewarded: Sequence[int] | None = None, success: float = 0.9, max_steps: int | None = 5000
) -> Plant:
    """Input: the state's number, from 1. Actions 0 and 1 move left and right. Episodes start anywhere.

    Args:
        n_states: The length of the chain. A move off either end stays there.
        rewarded: The states that pay 1 for a step taken from them. As in the paper, the default is the two middle
            states of a chain of 4, and the two ends of any other.
        success: The probability that a move goes the way it was meant to, and not the other.
        max_steps: The time limit of an episode.
    """
    rewards = np.zeros(checks.integer("n_states", n_states, 2, MAX_STATES))
    if rewarded is None:
        rewarded = (2, 3) if n_states == 4 else (1, n_states)
    rewards[[checks.integer("a rewarded state", state, 1, n_states) - 1 for state in rewarded]] = 1.0
    params = (checks.number("success", success, 0.0, 1.0), *rewards.tolist())
    return Plant(reset=_reset, step=_step, n_states=1, actions=2, params=params, max_steps=max_steps)


def chain_values(plant: Plant, gamma: float = 0.9, policy: Sequence[int] | Array | None = None) -> Array:
    """The exact action values of a `chain`, shaped (states, 2): the optimal ones, or those of one action a state."""
    if plant.step is not _step:
        raise TypeError("chain_values needs a plant made by chain()")
    if checks.number("gamma", gamma, 0.0, 1.0) == 1.0:
        raise ValueError("gamma must be below 1, since the chain never ends")
    success, rewards = plant.params[SUCCESS], np.array(plant.params[1:])
    states, identity = np.arange(len(rewards)), np.eye(len(rewards))
    left, right = identity[np.maximum(states - 1, 0)], identity[np.minimum(states + 1, states[-1])]
    moves = np.stack([success * left + (1 - success) * right, success * right + (1 - success) * left], axis=1)

    def evaluate(actions: Array) -> Array:
        return rewards[:, None] + gamma * moves @ np.linalg.solve(identity - gamma * moves[states, actions], rewards)

    if policy is not None:
        if np.shape(policy) != states.shape or not np.isin(policy, (0, 1)).all():
            raise ValueError(f"policy must list an action, 0 or 1, for each of the {len(states)} states")
        return evaluate(np.asarray(policy, int))
    actions = np.zeros_like(states)
    while True:  # Policy iteration, which ends because each round strictly improves on the last.
        q = evaluate(actions)
        better = q[states, 1 - actions] > q[states, actions] + 1e-13 * q.max()
        if not better.any():
            return q
        actions ^= better
