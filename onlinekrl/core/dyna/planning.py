"""Sarsa learners that practise on a learned model: one for reward, and one for novelty."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.core import sarsa
from onlinekrl.core.compiler import inline, outline
from onlinekrl.core.dyna import ending
from onlinekrl.core.dyna.atlas import any_step, visits
from onlinekrl.core.dyna.experience import GAIN, LANDMARKS, PERIOD, Experience, copy, draw
from onlinekrl.core.dyna.world import World, imagine, look_up
from onlinekrl.core.memory import Array, Record, record, zeros
from onlinekrl.core.random import below, uniform
from onlinekrl.core.scale import wrap

FROM_START, FROM_CELL = 0.4, 0.4  # Shares of rollouts: of all, and of those that begin at a recorded step.
CAUTION = 0.1  # The chance, as the planner sees it, that leaving the data ends as badly as any episode has.
DISCOVERY = 100.0  # What leaving the data is worth to the explorer: the most that it can earn in a step, for ever.
UNTRIED = 0.01  # Its reward for an action that was never taken in a cell.
MARGIN = 0.05  # The share of each input's range by which the learners see past it.


class Dreamer(NamedTuple):
    """A learner in the state `x` of a rollout that has `info.left` of its `info.length` steps to go.

    A rollout is lost once it is `info.reach` half-ranges from every real state. The share `info.from_here` of rollouts
    begin where the plant is now. Once a log has been fitted (`info.logged`), each begins with a random action: a log
    can hold states that no rollout passes through.
    """

    info: Record
    learner: sarsa.Sarsa
    x: Array
    scratch: Array


def new_dreamer(learner: sarsa.Sarsa, curious: bool) -> Dreamer:
    """The explorer if `curious`, and otherwise the planner."""
    n_inputs = len(learner.port.scratch.obs)
    reach, length, from_here = (0.7, 150, 0.3) if curious else (0.3, 60, 0.1)
    reach *= math.sqrt(n_inputs)
    info = record(curious=curious, reach=reach, length=length, from_here=from_here, logged=False, left=0, action=0)
    return Dreamer(info, learner, zeros(n_inputs), zeros(n_inputs))


@inline
def mature(planner: sarsa.Sarsa, oldest: float) -> None:
    """A young planner tries much and learns fast. An older one learns the values of its greedy policy, precisely.

    Its age is in real steps' worth of planning. Capping it at the real steps keeps it young while data is scarce.
    """
    age = min(oldest, planner.info.steps / 300.0)
    youth = 1.0 / (1.0 + (age / 600.0) ** 2)
    planner.info.epsilon, planner.table.info.sharing = 0.004 + 0.036 * youth, 0.5 * youth
    planner.info.optimism = 0.05 + 0.25 / (1.0 + (age / 2000.0) ** 2)
    planner.table.info.slowest = min(7.0 + age / 150.0, 60.0)


@inline
def _show(d: Dreamer, e: Experience) -> None:
    """Write to `scratch` the rollout's state, clipped so that a stray one cannot stretch the kernels."""
    for i in range(len(d.x)):
        axis = e.scale.axes[i]
        margin = MARGIN * (axis.high - axis.low)
        clipped = axis.period == 0.0 and axis.low <= axis.high
        d.scratch[i] = min(max(d.x[i], axis.low - margin), axis.high + margin) if clipped else d.x[i]


@inline
def _pick_start(d: Dreamer, e: Experience, w: World, here: Array, rng: Array) -> None:
    luck = uniform(rng) - d.info.from_here
    if luck < 0.0:
        copy(here, d.x)
    elif luck < FROM_START:
        copy(e.starts[draw(e.starts, e.info.starts, rng)], d.x)
    else:
        row = any_step(w.atlas, rng) if uniform(rng) < FROM_CELL else draw(e.steps, e.info.steps, rng)
        copy(e.steps[row].before, d.x)


@inline
def _final_reward(e: Experience, frame: Array, x: Array) -> float:
    """That of the nearest recorded terminal state."""
    reward, least = 0.0, np.inf
    for row in range(min(e.info.ends, LANDMARKS)):
        distance2 = 0.0
        for i in range(len(x)):
            distance2 += (wrap(x[i] - e.ends[row].after[i], frame[i, PERIOD]) * frame[i, GAIN]) ** 2
        if distance2 < least:
            reward, least = e.ends[row].reward, distance2
    return reward


@inline
def _value_when_lost(d: Dreamer, e: Experience) -> float:
    """The planner's own estimate, moved towards the worst ending on record if that is worse.

    No update corrects an estimate out here, so it could feed on itself. One too large to be a return counts as 0.
    """
    estimates = d.learner.port.scratch.values
    sarsa.values(d.learner, d.scratch, estimates)
    worst, largest = np.inf, 0.0
    for row in range(min(e.info.ends, LANDMARKS)):
        worst, largest = min(worst, e.ends[row].reward), max(largest, abs(e.ends[row].reward))
    largest += max(-e.info.least_reward, e.info.most_reward, 0.0) / max(1.0 - d.learner.table.info.gamma, 1e-9)
    value = estimates[d.info.action] if abs(estimates[d.info.action]) <= 2.0 * largest else 0.0
    return value + CAUTION * (min(worst, value) - value)


@inline
def _transition(d: Dreamer, e: Experience, w: World, c: ending.Ending) -> tuple[float, bool]:
    """Advance the rollout's state. Returns the task's reward, and whether the episode ended."""
    reward, row = imagine(w, d.x, d.info.action)
    if e.info.labels:
        d.x[0] = np.rint(d.x[0])
    if ending.is_reliable(c, e):
        if ending.log_odds(c, d.x) > 0.0:
            return _final_reward(e, w.smooth.frame, d.x), True
    elif w.terminal[row]:
        return w.residuals[row, -1], True
    return min(max(reward, e.info.least_reward), e.info.most_reward) if e.info.steps > e.info.ends else 0.0, False


@outline
def practise(d: Dreamer, e: Experience, w: World, c: ending.Ending, here: Array, steps: int) -> None:
    """Take imagined steps, going on from where the last call stopped. The plant is in the state `here`."""
    info = d.info
    look_up(w, d.x)
    for _ in range(steps):
        if info.left == 0:
            _pick_start(d, e, w, here, d.learner.port.rng)
            if look_up(w, d.x) > info.reach:
                continue
            _show(d, e)
            info.action, info.left = sarsa.begin(d.learner, d.scratch), info.length
            if info.logged:
                info.action = below(d.learner.port.rng, len(d.learner.port.scratch.values))
        tried = visits(w.atlas, info.action)
        reward, terminated = _transition(d, e, w, c)
        strangeness = look_up(w, d.x) / info.reach
        lost = strangeness > 1.0 and not terminated
        _show(d, e)
        if info.curious:
            reward = DISCOVERY if lost else min(strangeness, 1.0) + UNTRIED / (1.0 + tried)
        elif lost:
            reward = _value_when_lost(d, e)
        info.left = 0 if terminated or lost else info.left - 1
        info.action = sarsa.advance(d.learner, d.scratch, reward, terminated or lost, info.left == 0, info.action)
