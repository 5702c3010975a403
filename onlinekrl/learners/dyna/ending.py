"""Which states are terminal: those beyond a limit on one input, or those that a logistic regression picks out.

The regression is sparse, on the embedded inputs and their products. Whichever of the two errs less is used. While both
err too often, an imagined step is terminal if the real one that it replays was.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.learners.dyna.experience import HIGH, LANDMARKS, LOW, Experience, any_row, embed, is_wild, set_frame
from onlinekrl.learners.dyna.steps import draw
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros
from onlinekrl.native.random import uniform

STEP_SIZE, SHRINKAGE = 4.0, 1e-5
EMPHASIS = 0.05  # The share of lessons on terminal states, and also on the states just before them.
TOLERANCE = 0.5  # The most errors, for each terminal step recorded, of a classifier that is relied on.
REPLAY, LIMITS, REGRESSION = range(3)


class Ending(NamedTuple):
    """`info.missed` and `info.imagined` are recent shares of terminal and other steps that the regression got wrong."""

    info: Record
    limits: Array  # (inputs, 2)
    frame: Array
    weights: Array  # An upper triangle over the embedded state followed by a 1.
    scratch: Array


def new_ending(n_inputs: int, size: int) -> Ending:
    """For embedded states of length `size`."""
    info = record(missed=1.0, imagined=0.0, method=REPLAY)
    return Ending(info, zeros(n_inputs, 2), zeros(n_inputs, 3), zeros(size + 1, size + 1), zeros(size + 1))


@outline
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
def _is_beyond(c: Ending, x: Array) -> bool:
    beyond = False
    for i in range(len(x)):
        beyond |= not c.limits[i, LOW] <= x[i] <= c.limits[i, HIGH]
    return beyond


@inline
def is_terminal(c: Ending, x: Array) -> bool:
    """By the limits or by the regression, as `info.method` says."""
    return _is_beyond(c, x) if c.info.method == LIMITS else log_odds(c, x) > 0.0


@inline
def _try_limit(c: Ending, e: Experience, i: int, side: int) -> tuple[int, float]:
    """How many more terminal states a limit on input i explains, and that limit: midway between them and the rest."""
    axis, sign = e.survived.axes[i], 1.0 if side == HIGH else -1.0
    edge, count, nearest = axis.high if side == HIGH else axis.low, 0, np.inf
    for row in range(min(e.info.ends, LANDMARKS) if axis.period == 0.0 and axis.low < axis.high else 0):
        excess = sign * (e.ends.after[row, i] - edge)
        if excess > 0.0 and not _is_beyond(c, e.ends.after[row]):
            count, nearest = count + 1, min(nearest, excess)
    return count, edge + 0.5 * sign * nearest


@outline
def _fit_limits(c: Ending, e: Experience) -> float:
    """Add limits, the most telling first. Returns the errors for each terminal step; a limit is half an error."""
    for i in range(len(c.limits)):
        c.limits[i, LOW], c.limits[i, HIGH] = -np.inf, np.inf
    errors = ends = float(min(e.info.ends, LANDMARKS))
    while True:
        most, place, limit = 0, (0, 0), 0.0
        for i in range(len(c.limits)):
            for side in range(2):
                count, candidate = _try_limit(c, e, i, side)
                if count > most:
                    most, place, limit = count, (i, side), candidate
        if most == 0:
            return errors / ends
        c.limits[place], errors = limit, errors - most + 0.5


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
    """Learn from recorded steps, drawn at random, and choose the method."""
    set_frame(e.scale, c.frame)
    if e.info.ends == 0:
        return
    for _ in range(lessons):
        luck, end = uniform(rng), draw(e.info.ends, LANDMARKS, rng)
        if luck < EMPHASIS:
            c.info.missed += 0.01 * (1.0 - _learn(c, e.ends.after[end], True) - c.info.missed)
        elif luck < 2.0 * EMPHASIS:
            _learn(c, e.ends.before[end], False)
        else:
            row = any_row(e, rng)
            terminal = e.steps.info[row].terminated
            wrong = _learn(c, e.steps.after[row], terminal) and not terminal
            c.info.imagined += 0.0005 * (wrong - c.info.imagined)
    by_limits = _fit_limits(c, e)
    by_regression = c.info.missed + c.info.imagined * e.info.steps / e.info.ends
    c.info.method = LIMITS if by_limits < by_regression else REGRESSION
    if min(by_limits, by_regression) >= TOLERANCE:
        c.info.method = REPLAY
