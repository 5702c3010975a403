"""Sarsa learners that practise on a learned model: one for reward, and one for novelty."""

import math
from typing import NamedTuple

from onlinekrl.kernels.growth import clear
from onlinekrl.kernels.scale import widen
from onlinekrl.learners.dyna import rollout
from onlinekrl.learners.dyna.atlas import visits
from onlinekrl.learners.dyna.ending import Ending
from onlinekrl.learners.dyna.experience import Experience
from onlinekrl.learners.dyna.world import World, look_up
from onlinekrl.learners.sarsa import algorithm
from onlinekrl.learners.sarsa import rules as sarsa
from onlinekrl.learners.sarsa.defaults import bonus_height, horizon
from onlinekrl.learners.sarsa.state import Sarsa
from onlinekrl.linear.lazy import raise_values
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, copy, record, zeros
from onlinekrl.native.random import below, uniform

AGE_UNIT, YOUTH = 300.0, 600.0  # The planner's steps in a unit of age; the age by which its random actions have halved.
CAUTION = 0.1  # The chance, as the planner sees it, that leaving the data ends as badly as any episode has.
DISCOVERY = 100.0  # What leaving the data is worth to the explorer: the most that it can earn in a step, for ever.
UNTRIED = 0.01  # Its reward for an action that was never taken in a cell.


class Dreamer(NamedTuple):
    """A learner in the state `x` of a rollout that has `info.left` of its `info.length` steps to go.

    A rollout is lost once it is `info.reach` half-ranges from every real state. The share `info.from_here` of rollouts
    begin where the plant is now, and `info.from_start` where an episode did. Once a log has been fitted
    (`info.logged`), each begins with a random action: a log can hold states that no rollout passes through.

    It has taken `info.practised` steps over all its lives. A life begins with widths of `info.share` of each range, and
    its values have been raised for a reward of `info.hope`.
    """

    info: Record
    learner: Sarsa
    x: Array
    scratch: Array


def new_dreamer(learner: Sarsa, curious: bool) -> Dreamer:
    """The explorer if `curious`, and otherwise the planner."""
    n_inputs = len(learner.port.scratch.obs)
    reach, length, from_here = (0.7, 150, 0.3) if curious else (0.38, 60, 0.1)
    info = record(
        curious=curious,
        reach=reach * math.sqrt(n_inputs),
        length=length,
        from_here=from_here,
        logged=False,
        left=0,
        action=0,
        practised=0,
        from_start=0.4,
        share=learner.dictionary.scale.info["share"],
        hope=0.0,
    )
    return Dreamer(info, learner, zeros(n_inputs), zeros(n_inputs))


@inline
def mature(d: Dreamer, e: Experience) -> None:
    """A young planner tries much and learns fast. An older one learns the values of its greedy policy, precisely.

    Its age is in real steps' worth of planning. Capping it at the real steps keeps it young while data is scarce.
    """
    planner = d.learner
    age = planner.info.steps / AGE_UNIT if d.info.logged else min(planner.info.steps / AGE_UNIT, e.info.steps)
    planner.info.epsilon = 0.004 + 0.056 / (1.0 + (age / YOUTH) ** 2)
    planner.info.optimism = 0.05 + 0.25 / (1.0 + (age / 2000.0) ** 2)
    planner.table.info.slowest = min(7.0 + age / 150.0, 60.0)
    # With coarse kernels, more of an error is common to all actions, and centres are best spent where episodes go.
    coarseness = planner.dictionary.scale.info.share / (planner.dictionary.scale.info.share + 0.08)
    planner.table.info.sharing, d.info.from_start = coarseness, 0.15 + 0.9 * coarseness**2
    if e.info.ends == 0:  # A constant added to the rewards then means nothing: size the bonus by their spread.
        spread = (e.info.most_reward - e.info.least_reward) * horizon(planner)
        planner.info.optimism *= planner.info.loss_share * spread / bonus_height(planner)
    else:  # The bonus is then sized by the return of an endless episode, far above what sets two policies apart.
        planner.info.optimism *= 0.1


@inline
def _raise_hope(d: Dreamer, e: Experience) -> None:
    """Values of 0 are optimistic only for costs, so a young planner's rise with the best reward."""
    planner = d.learner
    if e.info.most_reward > d.info.hope and planner.info.steps < YOUTH * AGE_UNIT and not d.info.curious:
        raise_values(planner.table, planner.dictionary, (e.info.most_reward - d.info.hope) * horizon(planner))
        d.info.hope = e.info.most_reward


@outline
def start_afresh(d: Dreamer) -> None:
    """Forget everything but the inputs' ranges."""
    planner = d.learner
    clear(planner.dictionary)
    widen(planner.dictionary.scale, d.info.share / planner.dictionary.scale.info.share)
    planner.info.steps, d.info.left, d.info.hope = 0, 0, 0.0


@inline
def _pick_start(d: Dreamer, e: Experience, w: World, here: Array, rng: Array) -> None:
    luck = uniform(rng) - d.info.from_here
    if luck < 0.0:
        copy(here, d.x)
    elif luck < d.info.from_start:
        rollout.recall_start(e, rng, d.x)
    else:
        rollout.recall_state(e, w, rng, d.x)


@inline
def _value_when_lost(d: Dreamer, e: Experience) -> float:
    """The planner's own estimate, moved towards the worst ending on record if that is worse.

    No update corrects an estimate out here, so it could feed on itself. It is held to what the rewards seen allow.
    """
    estimates, endless = d.learner.port.scratch.values, horizon(d.learner)
    sarsa.values(d.learner, d.scratch, estimates)
    worst, best = rollout.endings(e)
    low, high = min(e.info.least_reward * endless, worst), max(e.info.most_reward * endless, best)
    value = min(max(estimates[d.info.action], low), high)
    return value + CAUTION * (min(worst, value) - value)


@outline
def practise(d: Dreamer, e: Experience, w: World, c: Ending, here: Array, steps: int) -> None:
    """Take imagined steps, going on from where the last call stopped. The plant is in the state `here`."""
    info, rng = d.info, d.learner.port.rng
    info.practised += steps
    look_up(w, d.x)
    for _ in range(steps):
        if info.left == 0:
            _pick_start(d, e, w, here, rng)
            if look_up(w, d.x) > info.reach:
                continue
            rollout.show(e, w, rng, d.x, d.scratch)
            info.action, info.left = algorithm.begin(d.learner, d.scratch), info.length
            _raise_hope(d, e)
            if info.logged:
                info.action = below(rng, len(d.learner.port.scratch.values))
        tried = visits(w.atlas, info.action)
        reward, terminated = rollout.transition(e, w, c, d.x, info.action, 0.0)
        strangeness = look_up(w, d.x) / info.reach
        lost = strangeness > 1.0 and not terminated
        rollout.show(e, w, rng, d.x, d.scratch)
        if info.curious:
            reward = DISCOVERY if lost else min(strangeness, 1.0) + UNTRIED / (1.0 + tried)
        elif lost:
            reward = _value_when_lost(d, e)
        info.left = 0 if terminated or lost else info.left - 1
        info.action = algorithm.advance(d.learner, d.scratch, reward, terminated or lost, info.left == 0, info.action)
