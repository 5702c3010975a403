"""Choosing among discrete actions by their scores."""

import math

from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import below, uniform


@inline
def best(scores: Array) -> int:
    """The first action with the highest score."""
    choice = 0
    for action in range(1, len(scores)):
        if scores[action] > scores[choice]:
            choice = action
    return choice


@inline
def epsilon_greedy(scores: Array, epsilon: float, rng: Array) -> int:
    """Any action with probability `epsilon`, and otherwise a best one, at even odds."""
    if uniform(rng) < epsilon:
        return below(rng, len(scores))
    choice, ties = best(scores), 1
    for action in range(choice + 1, len(scores)):
        if scores[action] == scores[choice]:
            ties += 1
            if below(rng, ties) == 0:
                choice = action
    return choice


@inline
def gibbs(scores: Array, temperature: float, rng: Array) -> int:
    """An action drawn in proportion to exp(score / temperature). `scores` becomes those odds, summing to 1."""
    top, mass = scores[best(scores)], 0.0
    for action in range(len(scores)):
        scores[action] = 1.0 if scores[action] == top else math.exp((scores[action] - top) / temperature)
        mass += scores[action]
    choice, left = 0, uniform(rng)
    for action in range(len(scores)):
        scores[action] /= mass
        if left >= 0.0 and scores[action] > 0.0:
            choice = action
        left -= scores[action]
    return choice
