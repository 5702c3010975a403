"""Which states are terminal: sparse logistic regression on the embedded inputs and their products."""

import math
from typing import NamedTuple

from onlinekrl.core.compiler import inline, outline
from onlinekrl.core.dyna.experience import Experience, draw, embed, is_wild, set_frame
from onlinekrl.core.memory import Array, Record, record, zeros
from onlinekrl.core.random import uniform

STEP_SIZE, SHRINKAGE = 4.0, 1e-5
EMPHASIS = 0.05  # The share of lessons on terminal states, and also on the states just before them.
TOLERANCE = 0.5  # The most errors, for each terminal step recorded, of a classifier that is relied on.


class Ending(NamedTuple):
    """`info.missed` and `info.imagined` are the recent shares of terminal and of other steps that it got wrong."""

    info: Record
    frame: Array
    weights: Array  # An upper triangle over the embedded state followed by a 1.
    scratch: Array


def new_ending(n_inputs: int, size: int) -> Ending:
    """For embedded states of length `size`."""
    return Ending(record(missed=1.0, imagined=0.0), zeros(n_inputs, 3), zeros(size + 1, size + 1), zeros(size + 1))


@inline
def log_odds(c: Ending, x: Array) -> float:
    """Positive if x is more likely terminal than not."""
    z, total = c.scratch, 0.0
    embed(c.frame, x, z)
    z[-1] = 1.0
    for i in range(len(z)):
        row = 0.0
        for j in range(i, len(z)):
            row += c.weights[i, j] * z[j]
        total += row * z[i]
    return total


@inline
def is_reliable(c: Ending, e: Experience) -> bool:
    """Whether it tells the recorded terminal states from the rest."""
    return c.info.missed + c.info.imagined * e.info.steps / max(e.info.ends, 1) < TOLERANCE


@outline
def _learn(c: Ending, x: Array, terminal: bool) -> bool:
    """One step of gradient descent, then one of shrinkage. Returns whether x was called terminal."""
    odds, z = log_odds(c, x), c.scratch
    if is_wild(z):
        return terminal
    norm2 = 0.0
    for i in range(len(z)):
        norm2 += z[i] * z[i]
    step = STEP_SIZE * (terminal - 0.5 - 0.5 * math.tanh(0.5 * odds)) / (norm2 * norm2)
    for i in range(len(z)):
        for j in range(i, len(z)):
            weight, shrinkage = c.weights[i, j] + step * z[i] * z[j], SHRINKAGE if i < len(z) - 1 else 0.0
            c.weights[i, j] = weight - min(max(weight, -shrinkage), shrinkage)
    return odds > 0.0


@outline
def study(c: Ending, e: Experience, rng: Array, lessons: int) -> None:
    """Learn from recorded steps, drawn at random."""
    set_frame(e.scale, c.frame)
    for _ in range(lessons if e.info.ends else 0):
        luck, end = uniform(rng), e.ends[draw(e.ends, e.info.ends, rng)]
        if luck < EMPHASIS:
            c.info.missed += 0.01 * (1.0 - _learn(c, end.after, end.terminated) - c.info.missed)
        elif luck < 2.0 * EMPHASIS:
            _learn(c, end.before, not end.terminated)
        else:
            step = e.steps[draw(e.steps, e.info.steps, rng)]
            wrong = _learn(c, step.after, step.terminated) and not step.terminated
            c.info.imagined += 0.0005 * (wrong - c.info.imagined)
