"""Writing to a `Table`, without visiting the blocks that have no feature.

With a few actions, a step settles the blocks that it touches. With many that would rewrite every action's rows, so it
adds to one action's and to `common` rows that count for all, and settles a block only when its decay has grown small.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features, locate
from onlinekrl.kernels.growth import admit
from onlinekrl.linear.table import (
    BONUS,
    BONUS_GAIN,
    DECAY,
    PER_ACTION,
    TRACE,
    VALUE,
    VALUE_GAIN,
    Amounts,
    Table,
    has_common,
    n_members,
    owed_to,
    paid,
    row_of,
    stored_rows,
)
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, Lanes, at_most, flush, fma, load, splat, store
from onlinekrl.native.memory import Array

LEAST_DECAY = 1.0 / 64.0  # Adding to an unsettled block magnifies rounding errors by one over its decay.


class Sum(NamedTuple):
    """The vector `trace * e + step * alpha f`."""

    trace: float
    step: float


@inline
def _set_owed(t: Table, block: int, value_gain: float, bonus_gain: float, decay: float) -> None:
    at = np.uint64(block)
    t.owed[VALUE_GAIN, at], t.owed[BONUS_GAIN, at], t.owed[DECAY, at] = value_gain, bonus_gain, decay


@inline
def _owe(t: Table, d: Dictionary, fade: float, value_error: float, bonus_error: float) -> None:
    """`e *= fade; w += error * e` for every block."""
    for first in range(0, d.info.blocks, LANES):
        decay = load(t.owed, (DECAY, first))
        if not at_most(1e-300, decay):  # None of these blocks has a trace.
            continue
        decay = flush(decay * fade)
        store(t.owed, (DECAY, first), decay)
        store(t.owed, (VALUE_GAIN, first), fma(decay, value_error, load(t.owed, (VALUE_GAIN, first))))
        store(t.owed, (BONUS_GAIN, first), fma(decay, bonus_error, load(t.owed, (BONUS_GAIN, first))))


@inline
def _put(t: Table, block: int, member: int, value: Lanes, bonus: Lanes, trace: Lanes) -> None:
    store(t.rows, (block, row_of(t, VALUE, member)), value)
    store(t.rows, (block, row_of(t, BONUS, member)), bonus)
    store(t.rows, (block, row_of(t, TRACE, member)), trace)


@outline
def _settle(t: Table, block: int, decay: float) -> None:
    """Pay what a block is owed, and hand its common part to the actions. It is then owed only `decay`."""
    common, owed = t.estimates.shape[1], owed_to(t, block)
    common_value, common_bonus, common_trace = paid(stored_rows(t, block, common), owed)
    for action in range(common):
        value, bonus, trace = paid(stored_rows(t, block, action), owed)
        _put(t, block, action, value + common_value, bonus + common_bonus, flush(trace + common_trace))
    _put(t, block, common, splat(0.0), splat(0.0), splat(0.0))
    _set_owed(t, block, 0.0, 0.0, decay)


@inline
def _add_to_many(t: Table, block: int, feature: Lanes, action: int, sharing: float, amounts: Amounts) -> None:
    """Add to one action and the common part, in such a way that what the block is owed stays right."""
    if owed_to(t, block)[DECAY] < LEAST_DECAY:
        _settle(t, block, 1.0)
    value_gain, bonus_gain, decay = owed_to(t, block)
    to_trace = amounts[TRACE] / decay
    to_value, to_bonus = amounts[VALUE] - value_gain * to_trace, amounts[BONUS] - bonus_gain * to_trace
    for common in range(1 + (sharing > 0.0)):
        member, part = (t.estimates.shape[1], feature * sharing) if common else (action, feature * (1.0 - sharing))
        value, bonus, trace = stored_rows(t, block, member)
        _put(t, block, member, fma(to_value, part, value), fma(to_bonus, part, bonus), fma(to_trace, part, trace))


@inline
def _add_to_few(t: Table, block: int, feature: Lanes, action: int, sharing: float, amounts: Amounts) -> None:
    """Settle the block while adding to every action."""
    (to_value, to_bonus, to_trace), owed, shared = amounts, owed_to(t, block), feature * sharing
    for other in range(t.estimates.shape[1]):
        part = feature if other == action else shared
        value, bonus, trace = paid(stored_rows(t, block, other), owed)
        _put(t, block, other, fma(to_value, part, value), fma(to_bonus, part, bonus), fma(to_trace, part, trace))
    _set_owed(t, block, 0.0, 0.0, 1.0)


@inline
def _add(t: Table, f: Features, action: int, sharing: float, amounts: Amounts) -> None:
    """Add multiples of f to an action's weights and trace, and `sharing` times as much to the others'."""
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        if has_common(t):
            _add_to_many(t, block, feature, action, sharing, amounts)
        else:
            _add_to_few(t, block, feature, action, sharing, amounts)
        visits = (block, t.rows.shape[1] - 1)
        store(t.rows, visits, load(t.rows, visits) + feature)


@outline
def _flush_traces(rows: Array, members: int, f: Features) -> None:
    for k in range(f.info.count):
        for row in range(TRACE * members, PER_ACTION * members):
            store(rows, (f.blocks[k], row), flush(load(rows, (f.blocks[k], row))))


@inline
def _significant(error: float) -> float:
    """Keeps values that tend to 0 from becoming slow subnormal numbers."""
    return error if abs(error) > 1e-200 else 0.0


@inline
def update(
    t: Table, d: Dictionary, f: Features, action: int, shared: bool, alpha: float, e: Sum, to_q: Sum, to_u: Sum
) -> None:
    """Replace the trace by `e`. Then, with that trace, add `to_q` to Q's weights and `to_u` to U's."""
    value_error, bonus_error = _significant(to_q.trace), _significant(to_u.trace)
    if not (abs(value_error) + abs(bonus_error) < 1e150 and abs(e.step) < 1e50):
        raise FloatingPointError("learning has diverged: lower step_size, or leave it at None")
    _owe(t, d, e.trace, value_error, bonus_error)
    to_value, to_bonus = alpha * (e.step * value_error + to_q.step), alpha * (e.step * bonus_error + to_u.step)
    _add(t, f, action, t.info.sharing if shared else 0.0, (to_value, to_bonus, alpha * e.step))
    if d.scale.info.clock % 64 == 0:
        _flush_traces(t.rows, n_members(t.estimates.shape[1]), f)


@inline
def clear_trace(t: Table, d: Dictionary) -> None:
    """e = 0."""
    _owe(t, d, 0.0, 0.0, 0.0)


@outline
def end_trace(t: Table, d: Dictionary) -> None:
    """With many actions, drop the trace at an episode's end and settle every block, so that answers read only Q."""
    if has_common(t):
        clear_trace(t, d)
        for block in range(d.info.blocks):
            if owed_to(t, block)[VALUE_GAIN] != 0.0:
                _settle(t, block, 0.0)


@inline
def redo_bootstrap(t: Table, d: Dictionary, chosen: int, applied: int) -> None:
    """Make the last update what it would have been had it bootstrapped from `applied`, not `chosen`."""
    value_change = t.estimates[VALUE, applied] - t.estimates[VALUE, chosen]
    bonus_change = t.estimates[BONUS, applied] - t.estimates[BONUS, chosen]
    _owe(t, d, 1.0, t.info.gamma * value_change, t.info.gamma * bonus_change)


@inline
def keep_estimates(t: Table, estimates: Array) -> None:
    """Make these the old values of the next update."""
    for action in range(estimates.shape[1]):
        t.estimates[VALUE, action], t.estimates[BONUS, action] = estimates[VALUE, action], estimates[BONUS, action]


@outline
def grow(t: Table, d: Dictionary, x: Array, f: Features) -> int:
    """Make x, located in f, a centre that starts at `t.estimates`, and locate x again. Returns its slot."""
    home = f.info.nearest // LANES
    value_gain, bonus_gain, decay = owed_to(t, home)
    slot, offshoot = admit(d, x, f, t.rows)
    _set_owed(t, offshoot, value_gain, bonus_gain, decay)
    block, lane = slot // LANES, slot % LANES
    inherited = 1.0 if d.info.normalize else 0.0  # Either way, the predictions at x stay about what they were.
    for row in range(PER_ACTION * n_members(t.estimates.shape[1])):
        t.rows[block, row, lane] = 0.0
    for action in range(t.estimates.shape[1]):
        t.rows[block, row_of(t, VALUE, action), lane] = inherited * t.estimates[VALUE, action]
        t.rows[block, row_of(t, BONUS, action), lane] = inherited * t.estimates[BONUS, action]
    t.rows[block, -1, lane] = 0.0
    locate(d, x, f)
    return slot


@outline
def raise_values(t: Table, d: Dictionary, amount: float) -> None:
    """Add to Q everywhere. The features must be normalised."""
    for action in range(t.estimates.shape[1]):
        t.estimates[VALUE, action] += amount
        for block in range(d.info.blocks):
            row = (block, row_of(t, VALUE, action))
            store(t.rows, row, load(t.rows, row) + amount)
