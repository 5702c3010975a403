"""Dyna: record each real step, refine a model, and let two Sarsa learners practise on it.

The planner learns from the imagined reward, and is the greedy policy. The explorer learns from novelty alone, so it
behaves alike whatever the rewards are. They take turns at the real plant. A third, direct learner learns from the real
steps alone, and takes over from both while the model is in doubt.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.core import sarsa
from onlinekrl.core.compiler import inline, outline
from onlinekrl.core.dictionary import Dictionary
from onlinekrl.core.dyna import ending, refitting
from onlinekrl.core.dyna.experience import Experience, add_start, add_step, copy
from onlinekrl.core.dyna.planning import Dreamer, mature, new_dreamer, practise
from onlinekrl.core.dyna.world import World, look_up, move, new_world, regress
from onlinekrl.core.exploration import best, epsilon_greedy
from onlinekrl.core.memory import Array, Record, record, zeros
from onlinekrl.core.pointers import BY_ADDRESS
from onlinekrl.core.protocol import NOT_APPLIED, RULES, Port, Rules
from onlinekrl.core.scale import leaves_constant, wrap

FIT_SHARE, STUDY_SHARE = 0.05, 0.064  # Recorded steps refitted, and lessons on termination, for each imagined step.
TURN = 200  # The most real steps in a turn. The end of an episode ends it too.
HEAD_START, HALF_LIFE = 150.0, 500.0  # The explorer's first credit, and the real steps by which its share has halved.
RANDOM_STEPS, EPSILON = 20, 0.02
ERROR_WINDOW = 200
DOUBT_ON, DOUBT_OFF, DOUBT_WINDOW = 0.4, 0.12, 50  # Shares of recent steps that were badly predicted.
GRACE = 300  # Real steps before the model is judged.
MISS, CHANGE, BLUNDERS = range(3)


class Dyna(NamedTuple):
    """`info.action` was chosen in the real state `x`. The explorer is owed `info.credit` real steps."""

    port: Port
    info: Record
    x: Array
    errors: Array  # (3, inputs): recent mean squares of the model's miss and of the real change; the share of blunders.
    experience: Experience
    fit: refitting.Fit
    world: World
    ending: ending.Ending
    planner: Dreamer
    explorer: Dreamer
    direct: sarsa.Sarsa
    scratch: Array

    @property
    def policy(self) -> sarsa.Sarsa:
        """The learner whose greedy action is this one's."""
        return self.direct if self.info["doubted"] else self.planner.learner

    @property
    def dictionary(self) -> Dictionary:
        """That of the policy."""
        return self.policy.dictionary


def new_dyna(port: Port, e: Experience, learners: list[sarsa.Sarsa], planning: int, curiosity: float) -> Dyna:
    """`planning` imagined steps follow each real one. `curiosity` multiplies the explorer's share of the real ones."""
    planner, explorer, direct = learners
    n_inputs, n_actions = len(port.scratch.obs), len(port.scratch.values)
    world = new_world(e, n_actions)
    turns = {"exploring": False, "turn": 0, "credit": HEAD_START * curiosity}
    return Dyna(
        port,
        record(planning=planning, curiosity=curiosity, action=0, first=True, tested=0, doubted=False, **turns),
        zeros(n_inputs),
        zeros(3, n_inputs),
        e,
        refitting.new_fit(e, n_actions),
        world,
        ending.new_ending(n_inputs, len(world.scratch.z)),
        new_dreamer(planner, curious=False),
        new_dreamer(explorer, curious=True),
        direct,
        zeros(n_inputs),
    )


@inline
def _clueless(e: Experience) -> bool:
    """Whether every step so far has earned the same, and none has ended an episode: there is nothing to plan for."""
    return e.info.ends == 0 and e.info.least_reward >= e.info.most_reward


@outline
def think(s: Dyna, steps: int) -> None:
    """Spend a budget of imagined steps, with the share of fitting that goes with it."""
    e = s.experience
    if e.info.steps == 0:
        return
    refitting.work(s.fit, e, s.world, s.port.rng, 4 + int(FIT_SHARE * steps))
    ending.study(s.ending, e, s.port.rng, 1 + int(STUDY_SHARE * steps))
    if s.world.info.ready and e.info.steps >= 5:  # Until the ranges are confirmed, a wild reading cannot be clipped.
        curious = int(steps * (0.9 if _clueless(e) else 0.5)) if s.info.exploring else 0
        mature(s.planner.learner, np.inf if s.planner.info.logged else e.info.steps)
        practise(s.explorer, e, s.world, s.ending, s.x, curious)
        practise(s.planner, e, s.world, s.ending, s.x, steps - curious)


@inline
def _next_turn(s: Dyna) -> None:
    s.info.exploring, s.info.turn = s.info.curiosity > 0.0 and (s.info.credit > 0.0 or _clueless(s.experience)), 0


@inline
def _count_turn(s: Dyna) -> None:
    info, steps = s.info, s.experience.info.steps
    if not _clueless(s.experience):
        share = max(1.0 / (1.0 + (steps / HALF_LIFE) ** 2), min(3.0 / math.sqrt(steps), 1.0))
        info.credit += min(info.curiosity * share, 1.0) - info.exploring
    info.turn += 1
    if info.turn >= TURN:
        _next_turn(s)


@inline
def _policy(s: Dyna) -> sarsa.Sarsa:
    return s.direct if s.info.doubted else s.planner.learner


@inline
def _judge_model(s: Dyna) -> None:
    """Doubt a model that often blunders on most of the inputs that move, unless sensor noise is the cause."""
    moving = poor = 0
    for i in range(len(s.x)):
        moving += s.errors[CHANGE, i] > 0.0
        blunders, noisy = s.errors[BLUNDERS, i], s.fit.filter.gains[i] < 0.7
        poor += blunders > DOUBT_OFF if s.info.doubted else blunders > DOUBT_ON and not noisy
    informed = s.info.tested >= max(GRACE, s.experience.info.steps // 2)  # The direct learner sees no log.
    s.info.doubted = informed and 2 * poor > moving


@inline
def _choose(s: Dyna) -> int:
    if s.info.doubted and s.info.curiosity > 0.0:
        s.info.action = s.direct.info.action
        return s.info.action
    values = s.port.scratch.values
    sarsa.values(s.explorer.learner if s.info.exploring else _policy(s), s.x, values)
    blind = s.experience.info.steps < RANDOM_STEPS
    s.info.action = epsilon_greedy(values, 1.0 if blind else EPSILON * min(s.info.curiosity, 1.0), s.port.rng)
    return s.info.action


@inline
def _test(s: Dyna, action: int, reward: float, x: Array, terminated: bool) -> None:
    """Score the model and the policy's values on a real step that neither has seen."""
    predicted, values, policy = s.scratch, s.port.scratch.values, _policy(s)
    regress(s.world.smooth, s.world.scratch, s.x, action)
    copy(s.x, predicted)
    move(s.world.smooth, predicted, s.world.scratch.outputs)
    s.info.tested += 1
    rate = 1.0 / min(s.info.tested, ERROR_WINDOW)
    for i in range(len(x)):
        period = s.experience.scale.axes[i].period
        miss2 = wrap(x[i] - predicted[i], period) ** 2
        s.errors[MISS, i] += rate * (miss2 - s.errors[MISS, i])
        s.errors[CHANGE, i] += rate * (wrap(x[i] - s.x[i], period) ** 2 - s.errors[CHANGE, i])
        blunder = miss2 > 0.25 * s.errors[CHANGE, i] > 0.0
        s.errors[BLUNDERS, i] += (blunder - s.errors[BLUNDERS, i]) / DOUBT_WINDOW
    sarsa.values(policy, x, values)
    target = reward + (0.0 if terminated else policy.table.info.gamma * values[best(values)])
    sarsa.values(policy, s.x, values)
    s.port.info.td_error = target - values[action]


@inline
def begin(s: Dyna, x: Array) -> int:
    """Note where episodes start, and pass the turn."""
    add_start(s.experience, x)
    copy(x, s.x)
    sarsa.begin(s.direct, x)
    s.info.first = True
    _next_turn(s)
    return _choose(s)


@inline
def advance(s: Dyna, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Record the real step that led to x, plan, and choose."""
    taken = s.info.action if applied == NOT_APPLIED else applied
    _test(s, taken, reward, x, terminated)
    add_step(s.experience, s.x, taken, reward, x, terminated, s.info.first)
    sarsa.advance(s.direct, x, reward, terminated, truncated, taken)
    _judge_model(s)
    s.info.first = False
    if not terminated:
        copy(x, s.x)
    _count_turn(s)
    think(s, s.info.planning)
    return _choose(s)


@inline
def greedy(s: Dyna, x: Array) -> int:
    """The planner's, or the direct learner's while the model is in doubt."""
    return sarsa.greedy(_policy(s), x)


@inline
def screen(s: Dyna, batch: Array, choices: Array) -> None:
    """`greedy` for the rows that have a clear winner."""
    sarsa.screen(_policy(s), batch, choices)


@inline
def values(s: Dyna, x: Array, out: Array) -> None:
    """The planner's, or the direct learner's while the model is in doubt."""
    sarsa.values(_policy(s), x, out)


@inline
def novelty(s: Dyna, x: Array) -> float:
    """The distance to the nearest cell of real states, in radii. The planner's centres are imagined, so say nothing."""
    look_up(s.world, x)
    return np.inf if leaves_constant(s.experience.scale, x) else math.sqrt(s.world.atlas.scratch.info.distance2)


RULES[Dyna] = Rules(begin, advance, greedy, values, novelty, idle=think, screen=screen)
BY_ADDRESS.add(Dyna)
