"""What the defaults add to the policy gradient: a falling spread, overrides, and an advantage free of units."""

import math

from onlinekrl.learners.actor_critic.actor import PER_OUTPUT, WEIGHT, add, product
from onlinekrl.learners.actor_critic.state import ActorCritic, in_units
from onlinekrl.linear.table import BONUS, VALUE
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Record

OUTLIER = 3.0  # An advantage counts for at most this many times its usual size, and an override this many spreads.
POWER_RATE = 1e-3  # The rate at which that usual size is tracked.
ERROR_RATE = 0.1  # The step of an action's mean TD error.
SETTLED = 0.2  # The share of the spread that is left where visits are plentiful.


@inline
def spread_at(s: ActorCritic, j: int) -> float:
    """Equation 11, whose printed form has no parameter, at the state just located."""
    rows, outputs, n = s.table.rows, s.scratch.outputs, len(s.axes)
    visits = product(rows, rows.shape[1] - 1, s.scratch.features)
    spread = s.axes[j].initial_spread * max(1.0 / math.sqrt(1.0 + visits / s.info.patience), SETTLED)
    return spread * math.exp(outputs[n + j]) if len(outputs) > n else spread


@inline
def deviation(axis: Record, applied: float) -> float:
    """How many spreads from the mean an applied action was. If it was the one drawn, that counts before clipping."""
    drawn = in_units(axis, axis.mean + axis.spread * axis.noise)
    if abs(applied - drawn) <= 2e-7 * abs(drawn):  # It may have been through float32.
        return axis.noise
    scaled = (2.0 * applied - axis.low - axis.high) / (axis.high - axis.low)
    return min(max((scaled - min(max(axis.mean, -1.0), 1.0)) / axis.spread, -OUTLIER), OUTLIER)


@inline
def update_advantage(
    s: ActorCritic, reward: float, terminated: bool, value_target: float, bonus_target: float
) -> float:
    """Take in the TD error of a critic that began at the best reward's value, and return it over its usual size.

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
def note_error(s: ActorCritic, taken: int) -> None:
    """Move a discrete action's mean TD error toward the last."""
    rows, row, f = s.table.rows, WEIGHT + PER_OUTPUT * (len(s.odds) + taken), s.pending
    add(rows, row, ERROR_RATE * (s.port.info.td_error - product(rows, row, f)) / f.info.energy, f)
