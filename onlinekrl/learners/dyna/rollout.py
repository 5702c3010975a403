"""Imagined episodes: where they begin, how they go on, and what a learner sees of them."""

import numpy as np

from onlinekrl.kernels.nearest import measure, nearest_slot
from onlinekrl.learners.dyna import ending
from onlinekrl.learners.dyna.atlas import any_step
from onlinekrl.learners.dyna.experience import LANDMARKS, Experience, any_row
from onlinekrl.learners.dyna.steps import draw
from onlinekrl.learners.dyna.world import World, imagine
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, copy
from onlinekrl.native.random import uniform

FROM_CELL = 0.4  # The share of recorded states that are drawn by cell, which favours the rare ones.
MARGIN = 0.05  # The share of each input's range by which the learners see past it.


@outline
def show(e: Experience, w: World, rng: Array, x: Array, seen: Array) -> None:
    """Write to `seen` what the sensors would read in x, clipped so that a stray state cannot stretch the kernels."""
    for i in range(len(x)):
        axis = e.scale.axes[i]
        margin = MARGIN * (axis.high - axis.low)
        clipped = axis.period == 0.0 and axis.low <= axis.high
        reading = x[i] + w.blur[i] * (2.0 * uniform(rng) - 1.0) if w.blur[i] > 0.0 else x[i]
        seen[i] = min(max(reading, axis.low - margin), axis.high + margin) if clipped else reading


@inline
def recall_start(e: Experience, rng: Array, x: Array) -> None:
    """Write to x a state in which a real episode began."""
    copy(e.starts[draw(e.info.starts, LANDMARKS, rng)], x)


@outline
def recall_state(e: Experience, w: World, rng: Array, x: Array) -> None:
    """Write to x a state from which a real step was taken."""
    row = any_step(w.atlas, rng) if uniform(rng) < FROM_CELL else any_row(e, rng)
    copy(e.steps.before[row], x)


@inline
def _final_reward(e: Experience, x: Array) -> float:
    """That of the nearest recorded terminal state."""
    least = measure(x, e.terminals, e.scale.axes, True, None, len(e.terminals), e.scratch)
    return e.ends.info[nearest_slot(e.scratch, None, len(e.terminals), least)].reward


@outline
def endings(e: Experience) -> tuple[float, float]:
    """The least and the most reward of a terminal step; inf and -inf if there has been none."""
    worst, best = np.inf, -np.inf
    for row in range(min(e.info.ends, LANDMARKS)):
        worst, best = min(worst, e.ends.info[row].reward), max(best, e.ends.info[row].reward)
    return worst, best


@outline
def transition(e: Experience, w: World, c: ending.Ending, x: Array, action: int, least: float) -> tuple[float, bool]:
    """Advance x, just looked up. Returns the task's reward, and whether the episode ended."""
    reward, row = imagine(w, x, action, least)
    if e.info.labels:
        x[0] = np.rint(x[0])
    if c.info.method != ending.REPLAY:
        if ending.is_terminal(c, x):
            return _final_reward(e, x), True
    elif w.terminal[row]:
        return w.residuals[row, -1], True
    return min(max(reward, e.info.least_reward), e.info.most_reward) if e.info.steps > e.info.ends else 0.0, False
