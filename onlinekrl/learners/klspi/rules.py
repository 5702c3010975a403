"""The streaming side of KLSPI and KLSTD: act on the fitted values, remember each transition, and ask for refits."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.agent.exploration import best, epsilon_greedy
from onlinekrl.agent.protocol import NOT_APPLIED, RULES, Port, Rules
from onlinekrl.kernels import batches
from onlinekrl.kernels.expansion import (
    CUSTOM,
    FALLOFF,
    GAUSSIAN,
    Axes,
    embed,
    kernel_row,
    n_coordinates,
    new_axes,
    weigh,
)
from onlinekrl.kernels.nearest import measure
from onlinekrl.native.callback import call_back
from onlinekrl.native.compiler import allocating, inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, Record, record, zeros
from onlinekrl.native.random import below, uniform
from onlinekrl.task.columns import Columns

REFIT, CONTROLLER, KERNEL = range(3)  # What compiled code asks of Python.
NEVER = 2**62
_PERSISTENCE = 0.9


class Fitted(NamedTuple):
    """The value function of `kernels.expansion`, with room for a full dictionary."""

    axes: Axes
    states: Array  # (capacity, inputs): the centres in the user's units.
    centers: Array  # (blocks, coordinates, LANES)
    weights: Array  # (actions, blocks, LANES)
    prior: Array


class Pending(NamedTuple):
    """The state in which `info.action` was chosen."""

    obs: Array
    values: Array


class Observed(NamedTuple):
    """What is known of the state just observed."""

    point: Array
    row: Array
    values: Array
    scores: Array


class Collector(NamedTuple):
    """`info.has_policy` is set once a fit tells the actions apart. Until then a controller, if there is one, acts."""

    port: Port
    info: Record
    fitted: Fitted
    memory: Columns  # A ring of the latest transitions. The next goes to row `info.stored % len(rewards)`.
    pending: Pending
    scratch: Observed


def new_collector(port: Port, kind: int, period: Array, capacity: int, memory: int) -> Collector:
    """A state that explores at random and never refits, until its `info` says otherwise."""
    n_inputs, n_actions, axes = len(period), len(port.scratch.values), new_axes(period)
    size, blocks = n_coordinates(axes), -(-capacity // LANES)
    info = record(
        kind=kind,
        count=0,
        blocks=0,
        gamma=0.0,
        epsilon=0.0,
        action=0,
        stored=0,
        departures=0,  # Actions that were drawn at random, or applied, in place of the controller's.
        until_refit=NEVER,
        between_episodes=False,
        has_policy=False,
        has_controller=False,
    )
    fitted = Fitted(
        axes, zeros(capacity, n_inputs), zeros(blocks, size, LANES), zeros(n_actions, blocks, LANES), zeros(n_actions)
    )
    obs, next_obs = zeros(memory, n_inputs), zeros(memory, n_inputs)
    terminated, truncated = zeros(memory, dtype=np.bool_), zeros(memory, dtype=np.bool_)
    ring = Columns(obs, zeros(memory, dtype=np.int16), zeros(memory), next_obs, terminated, truncated)
    work = Observed(zeros(size), zeros(blocks, LANES), zeros(n_actions), zeros(n_actions))
    return Collector(port, info, fitted, ring, Pending(zeros(n_inputs), zeros(n_actions)), work)


@outline
def _evaluate(s: Collector, x: Array) -> None:
    """Write Q(x) to `scratch.values`, and the actions' ranking to `scratch.scores`.

    Past the limits of the data the ranking is the one at their edge, while the values fade to the prior.
    """
    fitted, work, blocks = s.fitted, s.scratch, s.info.blocks
    excess = embed(fitted.axes, x, work.point)
    if s.info.kind != CUSTOM:
        kernel_row(s.info.kind, work.point, fitted.centers, blocks, work.row)
    elif blocks:
        call_back(s.port.rng, KERNEL)
    weigh(work.row, fitted.weights, blocks, work.scores)
    fade = math.exp(-0.5 * excess) if excess > 0.0 else 1.0
    for action in range(len(work.values)):
        work.values[action] = fitted.prior[action] + fade * work.scores[action]
        work.scores[action] += fitted.prior[action] - fitted.prior[0]


@inline
def _choose(s: Collector, x: Array) -> int:
    """Explore around the policy or the controller, and make x the state that the next transition starts from."""
    info, rng = s.info, s.port.rng
    if info.has_controller and not info.has_policy:
        if uniform(rng) < info.epsilon:
            action = below(rng, len(s.scratch.scores))
            info.departures += 1
        else:
            action = call_back(rng, CONTROLLER)
    elif info.count and not info.has_policy and uniform(rng) < _PERSISTENCE:
        action = info.action  # Every reward so far was the same. Held actions go further afield than jittering ones.
    else:
        action = epsilon_greedy(s.scratch.scores, info.epsilon, rng)
    for i in range(len(x)):
        s.pending.obs[i] = x[i]
    for other in range(len(s.pending.values)):
        s.pending.values[other] = s.scratch.values[other]
    info.action = action
    return action


@inline
def _remember(s: Collector, action: int, reward: float, x: Array, terminated: bool, truncated: bool) -> None:
    memory, row = s.memory, s.info.stored % len(s.memory.rewards)
    for i in range(len(x)):
        memory.obs[row, i], memory.next_obs[row, i] = s.pending.obs[i], x[i]
    memory.actions[row], memory.rewards[row] = action, reward
    memory.terminated[row], memory.truncated[row] = terminated, truncated
    s.info.stored += 1
    s.info.until_refit -= 1


@inline
def begin(s: Collector, x: Array) -> int:
    """Start an episode, after any refit that was waiting for one."""
    s.port.info.linked = False  # If Python code raises below, nothing is learned across the gap.
    s.memory.truncated[(s.info.stored - 1) % len(s.memory.rewards)] = True
    if s.info.until_refit <= 0:
        call_back(s.port.rng, REFIT)
    _evaluate(s, x)
    return _choose(s, x)


@inline
def advance(s: Collector, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """The last action led to x."""
    info, values = s.info, s.scratch.values
    taken = info.action if applied == NOT_APPLIED else applied
    info.departures += taken != info.action
    _evaluate(s, x)
    target = reward if terminated else reward + info.gamma * values[best(values)]
    s.port.info.td_error = target - s.pending.values[taken]
    _remember(s, taken, reward, x, terminated, truncated)
    s.port.info.linked = False  # As in `begin`.
    if info.until_refit <= 0 and not info.between_episodes:
        call_back(s.port.rng, REFIT)
        _evaluate(s, x)
    action = taken if terminated or truncated else _choose(s, x)
    s.port.info.linked = True
    return action


@inline
def values(s: Collector, x: Array, out: Array) -> None:
    """Q of each action."""
    _evaluate(s, x)
    for action in range(len(out)):
        out[action] = s.scratch.values[action]


@inline
def greedy(s: Collector, x: Array) -> int:
    """The first action that ranks highest, or the controller's until there is a policy."""
    if s.info.has_controller and not s.info.has_policy:
        return call_back(s.port.rng, CONTROLLER)
    _evaluate(s, x)
    return best(s.scratch.scores)


@allocating
def greedy_batch(s: Collector, batch: Array, choices: Array) -> bool:
    """`greedy` for each row, on Gaussian kernels."""
    if s.info.kind != GAUSSIAN or not s.info.has_policy:
        return False
    fitted, points = s.fitted, np.empty((len(batch), len(s.scratch.point)))
    for row in range(len(batch)):
        embed(fitted.axes, batch[row], points[row])
    weights, scores = fitted.weights.reshape(len(fitted.prior), -1), batches.new_columns(len(fitted.prior), len(batch))
    if not batches.blend(
        fitted.centers[: s.info.blocks], None, False, FALLOFF, weights, batches.as_columns(points), scores
    ):
        return False
    for action in range(len(scores)):
        lead = fitted.prior[action] - fitted.prior[0]
        for row in range(len(batch)):
            scores[action, row] += lead
    batches.write_best(scores, scores[:0], choices)
    return True


@inline
def novelty(s: Collector, x: Array) -> float:
    """The distance to the nearest centre, in widths, by way of the limits of the data."""
    work = s.scratch
    excess = embed(s.fitted.axes, x, work.point)
    return math.sqrt(measure(work.point, s.fitted.centers, None, False, None, s.info.blocks, work.row) + excess)


RULES[Collector] = Rules(begin, advance, greedy, values, novelty, greedy_batch=greedy_batch)
