"""A kernel actor-critic: the policies of equations 8-11 in Zhu et al. (2017), on a true online TD(lambda) critic.

For n discrete actions, the actor's outputs are n Gibbs preferences, then each action's mean TD error, which serves only
to report action values. For n continuous ones, scaled to [-1, 1], they are n means, then the logarithms of n factors on
the spreads if those are learned. docs/actor-critic.md has the whole update.
"""

import math
from typing import NamedTuple

from onlinekrl.agent.exploration import best, gibbs
from onlinekrl.agent.protocol import NOT_APPLIED, RULES, Port, Rules
from onlinekrl.kernels.blending import as_columns, blend_columns, new_columns
from onlinekrl.kernels.dictionary import (
    Dictionary,
    Features,
    copy_features,
    distance,
    locate,
    locate_inline,
    new_features,
)
from onlinekrl.kernels.growth import is_new
from onlinekrl.kernels.scale import observe
from onlinekrl.kernels.screening import screen_dictionary
from onlinekrl.learners.actor_critic.actor import (
    PER_OUTPUT,
    TRACE,
    WEIGHT,
    add,
    clear_traces,
    inherit,
    predict,
    product,
    reinforce,
)
from onlinekrl.linear.table import BONUS, VALUE, Table, clear_trace, estimate, estimate_values, grow, learn
from onlinekrl.native.compiler import allocating, compiled, inline, outline
from onlinekrl.native.lanes import Lanes, load, splat
from onlinekrl.native.memory import Array, Record, record, zeros
from onlinekrl.native.random import normal

MEAN_LIMIT = 2.0  # Of the weights of a mean: room to saturate the action, but not to run away.
PREFERENCE_LIMIT = 4.0  # Of those of a preference, so that no action's probability vanishes.
NARROWEST, WIDEST = math.log(0.25), math.log(2.0)  # Of those of a spread's factor.
OUTLIER = 3.0  # An advantage counts for at most this many times its usual size, and an override this many spreads.
POWER_RATE = 1e-3  # The rate at which that usual size is tracked.
SPREAD_RATE = 0.1  # A spread's step, relative to a mean's.
ERROR_RATE = 0.1  # The step of an action's mean TD error.
SETTLED = 0.2  # The share of the spread that is left where visits are plentiful.

_AXIS = [(name, float) for name in ("low", "high", "initial_spread", "mean", "spread", "noise")]


class Work(NamedTuple):
    """What is known of the state just observed."""

    features: Features
    estimates: Array
    outputs: Array


class ActorCritic(NamedTuple):
    """The last action was drawn in the state whose features are `pending`. One of `odds` and `axes` is empty."""

    port: Port
    info: Record
    dictionary: Dictionary
    table: Table  # The critic, with the actor in its spare rows.
    pending: Features
    odds: Array  # The probability that each discrete action had.
    axes: Array  # For each continuous action: its limits, and the mean, spread and standard noise of its last draw.
    scratch: Work


def new_actor_critic(
    port: Port,
    dictionary: Dictionary,
    table: Table,
    n_actions: int,
    gaussian: Array,
    actor_step: float,
    correlation: float,
    patience: float,
) -> ActorCritic:
    """`table` has one action, and `PER_OUTPUT` spare rows for each output.

    Either `n_actions` counts the discrete actions, or `gaussian` has a row (low, high, scaled spread) for each
    continuous one. A spread is divided by sqrt(1 + visits / patience), until only `SETTLED` of it is left.
    """
    info = record(
        actor_step=float(actor_step),
        correlation=float(correlation),
        patience=float(patience),
        action=0,
        best_reward=0.0,
        power=0.0,
    )
    axes = zeros(len(gaussian), dtype=_AXIS)
    axes["low"], axes["high"], axes["initial_spread"] = gaussian.T
    work = Work(new_features(dictionary), zeros(2, 1), zeros((table.rows.shape[1] - 1 - WEIGHT) // PER_OUTPUT))
    return ActorCritic(port, info, dictionary, table, new_features(dictionary), zeros(n_actions), axes, work)


@inline
def _in_units(axis: Record, scaled: float) -> float:
    return min(max(0.5 * ((1.0 - scaled) * axis.low + (1.0 + scaled) * axis.high), axis.low), axis.high)


@inline
def _spread(s: ActorCritic, j: int) -> float:
    """Equation 11, whose printed form has no parameter, at the state just located."""
    rows, outputs, n = s.table.rows, s.scratch.outputs, len(s.axes)
    visits = product(rows, rows.shape[1] - 1, s.scratch.features)
    spread = s.axes[j].initial_spread * max(1.0 / math.sqrt(1.0 + visits / s.info.patience), SETTLED)
    return spread * math.exp(outputs[n + j]) if len(outputs) > n else spread


@inline
def _draw(s: ActorCritic, correlation: float) -> int:
    """Equations 8-10. Gaussian noise is correlated from step to step, so that a slow plant feels it."""
    outputs = s.scratch.outputs
    predict(s.table.rows, s.scratch.features, outputs, 0, len(outputs))
    for j in range(len(s.axes)):
        axis = s.axes[j]
        axis.mean, axis.spread = outputs[j], _spread(s, j)
        axis.noise = correlation * axis.noise + math.sqrt(1.0 - correlation**2) * normal(s.port.rng)
        s.port.scratch.action[j] = _in_units(axis, axis.mean + axis.spread * axis.noise)
    for action in range(len(s.odds)):
        s.odds[action] = outputs[action]
    return gibbs(s.odds, 1.0, s.port.rng) if len(s.odds) else 0


@inline
def _deviation(axis: Record, applied: float) -> float:
    """How many spreads from the mean an applied action was. If it was the one drawn, that counts before clipping."""
    drawn = _in_units(axis, axis.mean + axis.spread * axis.noise)
    if abs(applied - drawn) <= 2e-7 * abs(drawn):  # It may have been through float32.
        return axis.noise
    scaled = (2.0 * applied - axis.low - axis.high) / (axis.high - axis.low)
    return min(max((scaled - min(max(axis.mean, -1.0), 1.0)) / axis.spread, -OUTLIER), OUTLIER)


@inline
def _advantage(s: ActorCritic, reward: float, terminated: bool, value_target: float, bonus_target: float) -> float:
    """The TD error of a critic that had started at the value of the best reward so far, in units of its usual size.

    That start is what makes the actor indifferent to a positive constant in the rewards. The bonus U, which starts at 1
    and learns from a reward of 0, lets it be chosen afterwards.
    """
    info, before = s.info, s.table.estimates
    if not terminated:
        info.best_reward = max(info.best_reward, reward)
    height = info.best_reward / max(1.0 - s.table.info.gamma, 1e-3)
    error = value_target - before[VALUE, 0] + height * (bonus_target - before[BONUS, 0])
    rounding = (1e-6 * reward) ** 2 + 1e-290  # Errors below this are not a signal to be magnified.
    info.power += max(POWER_RATE, 1.0 / (s.port.info.steps + 1)) * (min(error**2, 1e300) + rounding - info.power)
    return min(max(error / math.sqrt(info.power), -OUTLIER), OUTLIER)


@inline
def _follow(s: ActorCritic, k: int, score: float, advantage: float, low: float, high: float) -> None:
    """The policy gradient for output k: e += score f / (f . f);  psi += beta advantage e;  e *= gamma lam."""
    add(s.table.rows, TRACE + PER_OUTPUT * k, score / s.pending.info.energy, s.pending)
    fade = s.table.info.gamma * s.table.info.lam
    reinforce(s.table.rows, s.dictionary, k, s.info.actor_step * advantage, low, high, fade)


@inline
def _improve(s: ActorCritic, advantage: float, applied: int) -> None:
    """A score is the derivative of log pi by an output. A mean's is multiplied by the variance, to bound it."""
    n = len(s.axes)
    for j in range(n):
        axis = s.axes[j]
        deviation = axis.noise if applied == NOT_APPLIED else _deviation(axis, s.port.scratch.applied[j])
        _follow(s, j, axis.spread * deviation, advantage, -MEAN_LIMIT, MEAN_LIMIT)
        if len(s.scratch.outputs) > n:
            _follow(s, n + j, SPREAD_RATE * (deviation**2 - 1.0), advantage, NARROWEST, WIDEST)
    taken = s.info.action if applied == NOT_APPLIED else applied
    for action in range(len(s.odds)):
        _follow(s, action, (action == taken) - s.odds[action], advantage, -PREFERENCE_LIMIT, PREFERENCE_LIMIT)
    if len(s.odds):
        rows, row, f = s.table.rows, WEIGHT + PER_OUTPUT * (len(s.odds) + taken), s.pending
        add(rows, row, ERROR_RATE * (s.port.info.td_error - product(rows, row, f)) / f.info.energy, f)


@inline
def _move_on(s: ActorCritic, x: Array) -> None:
    """Grow the dictionary if x is new, and make x the state that the next transition starts from."""
    work = s.scratch
    s.table.estimates[VALUE, 0], s.table.estimates[BONUS, 0] = work.estimates[VALUE, 0], work.estimates[BONUS, 0]
    if is_new(s.dictionary, work.features):
        inherit(s.table.rows, grow(s.table, s.dictionary, x, work.features), work.outputs)
    copy_features(work.features, s.pending)


@outline
def begin(s: ActorCritic, x: Array) -> int:
    """Clear the traces, and draw with fresh noise."""
    observe(s.dictionary.scale, x)
    clear_trace(s.table, s.dictionary)
    clear_traces(s.table.rows, s.dictionary, len(s.scratch.outputs))
    locate(s.dictionary, x, s.scratch.features)
    estimate(s.table, s.scratch.features, s.scratch.estimates)
    if s.dictionary.info.count == 0:
        s.scratch.estimates[BONUS, 0] = 1.0
    s.info.action = _draw(s, 0.0)
    _move_on(s, x)
    return s.info.action


@inline
def advance(s: ActorCritic, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """The last action led to x: update the critic, then the actor, then draw."""
    info, table, work = s.info, s.table, s.scratch
    observe(s.dictionary.scale, x)
    locate_inline(s.dictionary, x, work.features)
    estimate(table, work.features, work.estimates)
    discount = 0.0 if terminated else table.info.gamma
    value_target, bonus_target = reward + discount * work.estimates[VALUE, 0], discount * work.estimates[BONUS, 0]
    s.port.info.td_error = learn(table, s.dictionary, s.pending, 0, value_target, bonus_target)
    _improve(s, _advantage(s, reward, terminated, value_target, bonus_target), applied)
    info.action = _draw(s, info.correlation)
    if not (terminated or truncated):
        _move_on(s, x)
    return info.action


@outline
def _look_up(s: ActorCritic, x: Array, first: int, last: int) -> None:
    locate(s.dictionary, x, s.scratch.features)
    predict(s.table.rows, s.scratch.features, s.scratch.outputs, first, last)


@inline
def greedy(s: ActorCritic, x: Array) -> int:
    """The mean, or the first action with the highest preference."""
    _look_up(s, x, 0, len(s.axes) + len(s.odds))
    for j in range(len(s.axes)):
        s.port.scratch.action[j] = _in_units(s.axes[j], s.scratch.outputs[j])
    return best(s.scratch.outputs[: len(s.odds)])


@inline
def _preferences(rows: Array, block: int, action: int) -> tuple[Lanes, Lanes]:
    return load(rows, (block, WEIGHT + PER_OUTPUT * action)), splat(0.0)


@inline
def screen(s: ActorCritic, batch: Array, choices: Array) -> None:
    """`greedy` among discrete actions, for the rows that have a clear winner."""
    screen_dictionary(s.dictionary, s.scratch.features, _preferences, s.table.rows, len(s.odds), batch, choices)


@inline
def _mean_weight(rows: Array, output: int, block: int, lane: int) -> float:
    return rows[block, WEIGHT + PER_OUTPUT * output, lane]


@allocating
def greedy_batch(s: ActorCritic, batch: Array, actions: Array) -> bool:
    """`greedy` among continuous actions, for each row."""
    means = new_columns(len(s.axes), len(batch))
    if not blend_columns(s.dictionary, s.scratch.features, _mean_weight, s.table.rows, as_columns(batch), means):
        return False
    for j in range(len(s.axes)):
        for row in range(len(batch)):
            actions[row, j] = _in_units(s.axes[j], means[j, row])
    return True


@inline
def values(s: ActorCritic, x: Array, out: Array) -> None:
    """The critic's value of x, plus each discrete action's mean TD error."""
    _look_up(s, x, len(s.odds), 2 * len(s.odds))
    estimate_values(s.table, s.scratch.features, out)
    value = out[0]
    for action in range(len(out)):
        out[action] = value + s.scratch.outputs[len(out) + action] if len(s.odds) else value


@compiled
def describe_policy(s: ActorCritic, states: Array, out: Array) -> None:
    """For each state, a row of the discrete actions' preferences or of the continuous ones' scaled spreads."""
    for row in range(len(states)):
        _look_up(s, states[row], 0, len(s.scratch.outputs))
        for k in range(out.shape[1]):
            out[row, k] = _spread(s, k) if len(s.axes) else s.scratch.outputs[k]


@inline
def novelty(s: ActorCritic, x: Array) -> float:
    """The distance to the nearest centre, in widths."""
    return distance(s.dictionary, x, s.scratch.features)


RULES[ActorCritic] = Rules(begin, advance, greedy, values, novelty, screen=screen, greedy_batch=greedy_batch)
