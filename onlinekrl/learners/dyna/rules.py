"""Dyna: record each real step, refine a model, and let two Sarsa learners practise on it.

The planner learns from the imagined reward, and its best policy so far, the champion, is the greedy one. The explorer
learns from novelty alone, so it behaves alike whatever the rewards are. It takes turns with the champion at the real
plant. A third, direct learner learns from the real steps alone, and takes over from both while the model is in doubt.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.agent.exploration import best, epsilon_greedy
from onlinekrl.agent.protocol import NOT_APPLIED, RULES, Port, Rules
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.periodic import wrap
from onlinekrl.kernels.scale import covers, leaves_constant
from onlinekrl.learners.dyna import ending, refitting, trials, turns
from onlinekrl.learners.dyna.experience import GAIN, PERIOD, Experience, add_start, add_step, is_clueless
from onlinekrl.learners.dyna.planning import Dreamer, mature, new_dreamer, practise
from onlinekrl.learners.dyna.world import World, look_up, move, new_world, regress
from onlinekrl.learners.sarsa import algorithm
from onlinekrl.learners.sarsa import rules as sarsa
from onlinekrl.learners.sarsa.state import Sarsa
from onlinekrl.native.compiler import allocating, inline, outline
from onlinekrl.native.memory import Array, Record, copy, record, zeros

FIT_SHARE, STUDY_SHARE = 0.065, 0.064  # Recorded steps refitted, and lessons on termination, for each imagined step.
RANDOM_STEPS, EPSILON = 20, 0.02
ERROR_WINDOW = 200
DOUBT_ON, DOUBT_OFF, DOUBT_WINDOW = 0.4, 0.12, 50  # Shares of recent steps that were badly predicted.
SURPRISE, JUMP = 0.08, 0.5  # In half-ranges: a typical miss that is too large, and a typical change that is a jump.
GRACE = 300  # Real steps before the model is judged, or counts as more than a sketch.
MISS, CHANGE, BLUNDERS = range(3)
CLUELESS, SKETCHY, MODELLED, ENDED = range(4)


class Dyna(NamedTuple):
    """`info.action` was chosen in the real state `x`. The real episode has `info.lasted` steps so far."""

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
    direct: Sarsa
    trial: trials.Trial
    scratch: Array

    @property
    def policy(self) -> Sarsa:
        """The learner whose greedy action is this one's."""
        if self.info["doubted"]:
            return self.direct
        return self.trial.champion if self.trial.info["crowned"] else self.planner.learner

    @property
    def dictionary(self) -> Dictionary:
        """That of the policy."""
        return self.policy.dictionary


def new_dyna(port: Port, e: Experience, learners: list[Sarsa], planning: int, curiosity: float) -> Dyna:
    """`planning` imagined steps follow each real one. `curiosity` multiplies the explorer's share of the real ones."""
    planner, champion, explorer, direct = learners
    n_inputs, n_actions = len(port.scratch.obs), len(port.scratch.values)
    world = new_world(e, n_actions)
    turn = {"exploring": False, "turn": 0, "credit": turns.HEAD_START * curiosity}
    progress = {"action": 0, "first": True, "tested": 0, "doubted": False}
    return Dyna(
        port,
        record(planning=planning, curiosity=curiosity, **progress, **turn, lasted=0, stage=CLUELESS),
        zeros(n_inputs),
        zeros(3, n_inputs),
        e,
        refitting.new_fit(e, n_actions),
        world,
        ending.new_ending(n_inputs, len(world.scratch.z)),
        new_dreamer(planner, curious=False),
        new_dreamer(explorer, curious=True),
        direct,
        trials.new_trial(champion),
        zeros(n_inputs),
    )


@inline
def _stage(e: Experience) -> int:
    """How much there is to plan with."""
    if is_clueless(e):
        return CLUELESS
    return ENDED if e.info.ends else SKETCHY if e.info.steps < GRACE else MODELLED


@outline
def think(s: Dyna, steps: int) -> None:
    """Spend a budget of imagined steps, with the share of fitting that goes with it."""
    e = s.experience
    if e.info.steps == 0:
        return
    refitting.work(s.fit, e, s.world, s.port.rng, 4 + int(FIT_SHARE * steps))
    ending.study(s.ending, e, s.port.rng, 1 + int(STUDY_SHARE * steps))
    if not s.world.info.ready or e.info.steps < 5:  # Until the ranges are confirmed, a wild reading cannot be clipped.
        return
    if _stage(e) > s.info.stage:  # The planner has used up its optimism, and its centres, on what was known before.
        trials.new_life(s.trial, s.planner)
        s.info.stage = _stage(e)
    curious = int(steps * turns.imagined_share(s.info, e))
    practise(s.explorer, e, s.world, s.ending, s.x, curious)
    steps -= curious
    if s.info.stage != CLUELESS:
        steps = trials.play(s.trial, s.planner, e, s.world, s.ending, steps)
    mature(s.planner, e)
    practise(s.planner, e, s.world, s.ending, s.x, steps)


@inline
def _policy(s: Dyna) -> Sarsa:
    if s.info.doubted:
        return s.direct
    return s.trial.champion if s.trial.info.crowned else s.planner.learner


@inline
def _judge_model(s: Dyna) -> None:
    """Doubt a model that often blunders on most of the inputs that move, unless sensor noise is the cause.

    Recent steps can flatter it, as on a short cycle, so its surprise over the whole memory counts too. No sensor noise
    explains a large one in an input that jumps about its range. With a cell for each label, the model replays real
    steps exactly, however wrong its regression.
    """
    moving = poor = 0
    for i in range(len(s.x)):
        moving += s.errors[CHANGE, i] > 0.0
        blunders, noisy = s.errors[BLUNDERS, i], s.fit.filter.gains[i] < 0.7
        gain = s.world.smooth.frame[i, GAIN]
        surprising, jumps = s.fit.filter.noise[i] * gain > SURPRISE, s.errors[CHANGE, i] * gain**2 > JUMP**2
        if s.info.doubted:
            poor += blunders > DOUBT_OFF or surprising
        else:
            poor += (blunders > DOUBT_ON and not noisy) or (surprising and jumps)
    informed = s.info.tested >= max(GRACE, s.experience.info.steps // 2)  # The direct learner sees no log.
    tabular = s.experience.info.labels and s.world.atlas.info.radius < s.world.smooth.frame[0, GAIN]
    s.info.doubted = informed and 2 * poor > moving and not tabular


@inline
def _driver(s: Dyna) -> Sarsa:
    """The learner that acts. Outside the ranges that the champion practised in, only the planner can know better."""
    if s.info.exploring:
        return s.explorer.learner
    planner, policy = s.planner.learner, _policy(s)
    strange = not covers(policy.dictionary.scale, s.x) and covers(planner.dictionary.scale, s.x)
    return planner if strange and planner.info.steps > 0 and not s.info.doubted else policy


@outline
def _choose(s: Dyna) -> int:
    if s.info.doubted and s.info.curiosity > 0.0:
        s.info.action = s.direct.info.action
        return s.info.action
    values = s.port.scratch.values
    sarsa.values(_driver(s), s.x, values)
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
        period = max(s.experience.scale.axes[i].period, -s.world.smooth.frame[i, PERIOD])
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
    algorithm.begin(s.direct, x)
    s.info.first, s.info.lasted = True, 0
    turns.next_turn(s.info, s.experience)
    return _choose(s)


@inline
def advance(s: Dyna, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Record the real step that led to x, plan, and choose."""
    taken = s.info.action if applied == NOT_APPLIED else applied
    _test(s, taken, reward, x, terminated)
    add_step(s.experience, s.x, taken, reward, x, terminated, s.info.first)
    algorithm.advance(s.direct, x, reward, terminated, truncated, taken)
    _judge_model(s)
    s.info.first, s.info.lasted = False, s.info.lasted + 1
    if truncated or s.trial.info.time_limit:
        s.trial.info.time_limit = max(s.trial.info.time_limit, s.info.lasted)
    if not terminated:
        copy(x, s.x)
    turns.count_step(s.info, s.experience)
    think(s, s.info.planning)
    return _choose(s)


@inline
def greedy(s: Dyna, x: Array) -> int:
    """The champion's, or the direct learner's while the model is in doubt."""
    return sarsa.greedy(_policy(s), x)


@allocating
def greedy_batch(s: Dyna, batch: Array, choices: Array) -> bool:
    """`greedy` for each row."""
    return sarsa.greedy_batch(_policy(s), batch, choices)


@inline
def values(s: Dyna, x: Array, out: Array) -> None:
    """The champion's, or the direct learner's while the model is in doubt."""
    sarsa.values(_policy(s), x, out)


@inline
def novelty(s: Dyna, x: Array) -> float:
    """The distance to the nearest cell of real states, in radii. The planner's centres are imagined, so say nothing."""
    look_up(s.world, x)
    return np.inf if leaves_constant(s.experience.scale, x) else math.sqrt(s.world.atlas.scratch.info.distance2)


RULES[Dyna] = Rules(begin, advance, greedy, values, novelty, idle=think, greedy_batch=greedy_batch)
