"""A kernel actor-critic: the policies of equations 8-11 in Zhu et al. (2017), on a true online TD(lambda) critic.

docs/actor-critic.md has the whole update.
"""

import math

from onlinekrl.agent.exploration import gibbs
from onlinekrl.agent.protocol import NOT_APPLIED
from onlinekrl.kernels.clustering import is_new
from onlinekrl.kernels.features import copy_features
from onlinekrl.kernels.growth import mark_used
from onlinekrl.kernels.scale import observe
from onlinekrl.learners.actor_critic import defaults
from onlinekrl.learners.actor_critic.actor import PER_OUTPUT, TRACE, add, clear_traces, inherit, predict, reinforce
from onlinekrl.learners.actor_critic.state import ActorCritic, in_units
from onlinekrl.linear.lazy import clear_trace, grow, keep_estimates
from onlinekrl.linear.table import BONUS, VALUE, appraise
from onlinekrl.linear.true_online import learn
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import normal

MEAN_LIMIT = 2.0  # Of the weights of a mean: room to saturate the action, but not to run away.
PREFERENCE_LIMIT = 4.0  # Of those of a preference, so that no action's probability vanishes.
NARROWEST, WIDEST = math.log(0.25), math.log(2.0)  # Of those of a spread's factor.
SPREAD_RATE = 0.1  # A spread's step, relative to a mean's.


@outline
def _draw(s: ActorCritic, correlation: float) -> int:
    """Equations 8-10. Gaussian noise is correlated from step to step, so that a slow plant feels it."""
    outputs = s.scratch.outputs
    predict(s.table.rows, s.scratch.features, outputs, 0, len(outputs))
    for j in range(len(s.axes)):
        axis = s.axes[j]
        axis.mean, axis.spread = outputs[j], defaults.spread_at(s, j)
        axis.noise = correlation * axis.noise + math.sqrt(1.0 - correlation**2) * normal(s.port.rng)
        s.port.scratch.action[j] = in_units(axis, axis.mean + axis.spread * axis.noise)
    for action in range(len(s.odds)):
        s.odds[action] = outputs[action]
    return gibbs(s.odds, 1.0, s.port.rng) if len(s.odds) else 0


@outline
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
        deviation = axis.noise if applied == NOT_APPLIED else defaults.deviation(axis, s.port.scratch.applied[j])
        _follow(s, j, axis.spread * deviation, advantage, -MEAN_LIMIT, MEAN_LIMIT)
        if len(s.scratch.outputs) > n:
            _follow(s, n + j, SPREAD_RATE * (deviation**2 - 1.0), advantage, NARROWEST, WIDEST)
    taken = s.info.action if applied == NOT_APPLIED else applied
    for action in range(len(s.odds)):
        _follow(s, action, (action == taken) - s.odds[action], advantage, -PREFERENCE_LIMIT, PREFERENCE_LIMIT)
    if len(s.odds):
        defaults.note_error(s, taken)


@outline
def _move_on(s: ActorCritic, x: Array) -> None:
    """Grow the dictionary if x is new, and make x the state that the next transition starts from."""
    work = s.scratch
    keep_estimates(s.table, work.estimates)
    mark_used(s.dictionary, work.features)
    if is_new(s.dictionary, work.features):
        inherit(s.table.rows, grow(s.table, s.dictionary, x, work.features), work.outputs)
    copy_features(work.features, s.pending)


@outline
def begin(s: ActorCritic, x: Array) -> int:
    """Clear the traces, and draw with fresh noise."""
    observe(s.dictionary.scale, x)
    clear_trace(s.table, s.dictionary)
    clear_traces(s.table.rows, s.dictionary, len(s.scratch.outputs))
    appraise(s.table, s.dictionary, x, s.scratch.features, s.scratch.estimates)
    s.info.action = _draw(s, 0.0)
    _move_on(s, x)
    return s.info.action


@inline
def advance(s: ActorCritic, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """The last action led to x: update the critic, then the actor, then draw."""
    info, table, work = s.info, s.table, s.scratch
    observe(s.dictionary.scale, x)
    appraise(table, s.dictionary, x, work.features, work.estimates)
    discount = 0.0 if terminated else table.info.gamma
    value_target, bonus_target = reward + discount * work.estimates[VALUE, 0], discount * work.estimates[BONUS, 0]
    s.port.info.td_error = learn(table, s.dictionary, s.pending, 0, value_target, bonus_target, True)
    _improve(s, defaults.update_advantage(s, reward, terminated, value_target, bonus_target), applied)
    info.action = _draw(s, info.correlation)
    if not (terminated or truncated):
        _move_on(s, x)
    return info.action
