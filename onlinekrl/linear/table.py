"""Linear action values with their eligibility trace, and the true online TD(lambda) update.

Two value functions share the trace: Q learns from the reward, and the bonus U learns from a reward of 0, so it falls
from 1 wherever the learner has been. A step touches only the blocks that have a feature. For any other block it records
what is owed: its true trace is `decay * e`, and its true weights are `w + gain * e`. This is exact.

With a few actions, a step settles the blocks that it touches. With many that would rewrite every action's rows, so it
adds to one action's and to `common` rows that count for all, and settles a block only when its decay has grown small.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import Dictionary, Features, by_center, locate
from onlinekrl.kernels.growth import admit
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, Lanes, at_most, flush, fma, load, splat, store, total
from onlinekrl.native.memory import Array, Record, record, zeros

VALUE, BONUS, TRACE, PER_ACTION = range(4)  # The kinds of row, which `_row` lays out. The last row counts visits.
VALUE_GAIN, BONUS_GAIN, DECAY = range(3)
FEW_ACTIONS = 4
LEAST_DECAY = 1.0 / 64.0  # Adding to an unsettled block magnifies rounding errors by one over its decay.

Amounts = tuple[float, float, float]  # For Q, U and the trace.


class Table(NamedTuple):
    """The weights over one dictionary."""

    info: Record
    rows: Array  # (blocks, rows, LANES)
    owed: Array  # (3, blocks rounded up to a multiple of LANES)
    estimates: Array  # (2, actions): Q and U of the state from which the next transition starts.


def new_table(
    dictionary: Dictionary,
    n_actions: int,
    gamma: float,
    lam: float,
    step_size: float,
    patience: float = math.inf,
    slowest: float = 1.0,
    sharing: float = 0.0,
    dutch: bool = True,
    spare: int = 0,
    rarity: float = 1.0,
) -> Table:
    """A table of zeros.

    The step size is `step_size / (f . f)`, divided by sqrt(1 + visits / patience) until that reaches `slowest`. A
    shared update reaches the other actions too, times `sharing`. `dutch=False` gives the accumulating trace. After the
    actions' rows come `spare` rows for the owner, which move with their centres and are otherwise left alone.
    An update that is not shared is of a seldom taken action, and counts the visits times `rarity`.
    """
    info = record(
        gamma=float(gamma),
        lam=float(lam),
        step_size=float(step_size),
        patience=float(patience),
        slowest=float(slowest),
        sharing=float(sharing),
        dutch=dutch,
        rarity=float(rarity),
    )
    rows = zeros(len(dictionary.centers), PER_ACTION * _members(n_actions) + spare + 1, LANES)
    return Table(info, rows, zeros(3, len(dictionary.boxes) * LANES), zeros(2, n_actions))


def value_weights(table: Table, dictionary: Dictionary) -> Array:
    """Q's weights, shaped (centres, actions)."""
    gain = table.owed[VALUE_GAIN, : len(table.rows), None, None]
    members = _members(n_actions := table.estimates.shape[1])
    values, traces = (table.rows[:, kind * members : (kind + 1) * members] for kind in (VALUE, TRACE))
    weights = by_center(dictionary, values + gain * traces)
    return weights[:, :n_actions] + weights[:, n_actions:].sum(axis=1, keepdims=True)


@inline
def _members(n_actions: int) -> int:
    """A table's members are its actions and then, if they are many, their common part."""
    return n_actions + (n_actions > FEW_ACTIONS)


@inline
def _row(t: Table, kind: int, member: int) -> int:
    return kind * _members(t.estimates.shape[1]) + member


@inline
def _has_common(t: Table) -> bool:
    return t.estimates.shape[1] > FEW_ACTIONS


@inline
def _owed(t: Table, block: int) -> Amounts:
    at = np.uint64(block)  # An unsigned index skips the test for a negative one.
    return t.owed[VALUE_GAIN, at], t.owed[BONUS_GAIN, at], t.owed[DECAY, at]


@inline
def _set_owed(t: Table, block: int, value_gain: float, bonus_gain: float, decay: float) -> None:
    at = np.uint64(block)
    t.owed[VALUE_GAIN, at], t.owed[BONUS_GAIN, at], t.owed[DECAY, at] = value_gain, bonus_gain, decay


@inline
def _stored(t: Table, block: int, member: int) -> tuple[Lanes, Lanes, Lanes]:
    value, bonus = load(t.rows, (block, _row(t, VALUE, member))), load(t.rows, (block, _row(t, BONUS, member)))
    return value, bonus, load(t.rows, (block, _row(t, TRACE, member)))


@inline
def _paid(stored: tuple[Lanes, Lanes, Lanes], owed: Amounts) -> tuple[Lanes, Lanes, Lanes]:
    """The true Q weights, U weights and trace, from those stored."""
    value, bonus, trace = stored
    return fma(owed[VALUE_GAIN], trace, value), fma(owed[BONUS_GAIN], trace, bonus), trace * owed[DECAY]


@inline
def block_weights(t: Table, block: int, action: int) -> tuple[Lanes, Lanes]:
    """One block of an action's Q weights: its own part, and the part that all actions have in common."""
    owed = _owed(t, block)
    own, common = load(t.rows, (block, _row(t, VALUE, action))), splat(0.0)
    if owed[VALUE_GAIN] != 0.0:  # Otherwise the traces are never fetched.
        own = _paid(_stored(t, block, action), owed)[VALUE]
    if _has_common(t):
        common = _paid(_stored(t, block, t.estimates.shape[1]), owed)[VALUE]
    return own, common


@inline
def _read(t: Table, f: Features, member: int) -> tuple[float, float, float, float]:
    """The products of f with one member's Q weights, U weights and trace, and with the visit counts."""
    value = bonus = overlap = visits = splat(0.0)
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        q, u, trace = _paid(_stored(t, block, member), _owed(t, block))
        value, bonus, overlap = fma(q, feature, value), fma(u, feature, bonus), fma(trace, feature, overlap)
        visits = fma(load(t.rows, (block, t.rows.shape[1] - 1)), feature, visits)
    return total(value), total(bonus), total(overlap), total(visits)


@inline
def _read_three(t: Table, f: Features, first: int, with_bonus: bool) -> tuple[Amounts, Amounts]:
    """Q and U of three members in one pass, whose sums just fit in registers."""
    q0 = q1 = q2 = u0 = u1 = u2 = splat(0.0)
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        owed = _owed(t, block)
        a, b, c = _stored(t, block, first), _stored(t, block, first + 1), _stored(t, block, first + 2)
        if with_bonus or owed[VALUE_GAIN] != 0.0:  # Otherwise the traces are never fetched.
            a, b, c = _paid(a, owed), _paid(b, owed), _paid(c, owed)
        q0, q1, q2 = fma(a[VALUE], feature, q0), fma(b[VALUE], feature, q1), fma(c[VALUE], feature, q2)
        u0, u1, u2 = fma(a[BONUS], feature, u0), fma(b[BONUS], feature, u1), fma(c[BONUS], feature, u2)
    return (total(q0), total(q1), total(q2)), (total(u0), total(u1), total(u2))


@inline
def _estimate(t: Table, f: Features, values: Array, bonuses: Array, with_bonus: bool) -> None:
    n = t.estimates.shape[1]
    common = _read(t, f, n) if _has_common(t) else (0.0, 0.0, 0.0, 0.0)
    for first in range(0, n - 2, 3):
        q, u = _read_three(t, f, first, with_bonus)
        for j in range(3):
            values[first + j] = q[j] + common[VALUE]
            if with_bonus:
                bonuses[first + j] = u[j] + common[BONUS]
    for action in range(n - n % 3, n):
        value, bonus, _, _ = _read(t, f, action)
        values[action] = value + common[VALUE]
        if with_bonus:
            bonuses[action] = bonus + common[BONUS]


@inline
def estimate(t: Table, f: Features, out: Array) -> None:
    """Write Q and U of each action at f to `out`, shaped (2, actions)."""
    _estimate(t, f, out[VALUE], out[BONUS], True)


@inline
def estimate_values(t: Table, f: Features, out: Array) -> None:
    """Write Q of each action at f to `out`."""
    _estimate(t, f, out, out, False)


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
    store(t.rows, (block, _row(t, VALUE, member)), value)
    store(t.rows, (block, _row(t, BONUS, member)), bonus)
    store(t.rows, (block, _row(t, TRACE, member)), trace)


@inline
def _settle(t: Table, block: int, decay: float) -> None:
    """Pay what a block is owed, and hand its common part to the actions. It is then owed only `decay`."""
    common, owed = t.estimates.shape[1], _owed(t, block)
    common_value, common_bonus, common_trace = _paid(_stored(t, block, common), owed)
    for action in range(common):
        value, bonus, trace = _paid(_stored(t, block, action), owed)
        _put(t, block, action, value + common_value, bonus + common_bonus, flush(trace + common_trace))
    _put(t, block, common, splat(0.0), splat(0.0), splat(0.0))
    _set_owed(t, block, 0.0, 0.0, decay)


@inline
def _add_to_many(t: Table, block: int, feature: Lanes, action: int, sharing: float, amounts: Amounts) -> None:
    """Add to one action and the common part, in such a way that what the block is owed stays right."""
    if _owed(t, block)[DECAY] < LEAST_DECAY:
        _settle(t, block, 1.0)
    value_gain, bonus_gain, decay = _owed(t, block)
    to_trace = amounts[TRACE] / decay
    to_value, to_bonus = amounts[VALUE] - value_gain * to_trace, amounts[BONUS] - bonus_gain * to_trace
    for common in range(1 + (sharing > 0.0)):
        member, part = (t.estimates.shape[1], feature * sharing) if common else (action, feature * (1.0 - sharing))
        value, bonus, trace = _stored(t, block, member)
        _put(t, block, member, fma(to_value, part, value), fma(to_bonus, part, bonus), fma(to_trace, part, trace))


@inline
def _add_to_few(t: Table, block: int, feature: Lanes, action: int, sharing: float, amounts: Amounts) -> None:
    """Settle the block while adding to every action."""
    (to_value, to_bonus, to_trace), owed, shared = amounts, _owed(t, block), feature * sharing
    for other in range(t.estimates.shape[1]):
        part = feature if other == action else shared
        value, bonus, trace = _paid(_stored(t, block, other), owed)
        _put(t, block, other, fma(to_value, part, value), fma(to_bonus, part, bonus), fma(to_trace, part, trace))
    _set_owed(t, block, 0.0, 0.0, 1.0)


@inline
def _add(t: Table, f: Features, action: int, sharing: float, amounts: Amounts) -> None:
    """Add multiples of f to an action's weights and trace, and `sharing` times as much to the others'."""
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        if _has_common(t):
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
def learn(
    t: Table, d: Dictionary, f: Features, action: int, value_target: float, bonus_target: float, shared: bool = True
) -> float:
    """Lines 12-14 of Algorithm 1 in Zhu et al. (2017), for `action` taken at f. Returns the TD error.

    `value_target` is r + gamma q'. With q_old the value of that action in `t.estimates`, and q its value now:

        e  = gamma lam e + alpha (1 - gamma lam e . f) f
        w += (r + gamma q' - q_old) e + alpha (q_old - q) f
    """
    info = t.info
    value, bonus, overlap, visits = _read(t, f, action)
    if _has_common(t):
        common = _read(t, f, t.estimates.shape[1])
        value, bonus, overlap = value + common[VALUE], bonus + common[BONUS], overlap + common[TRACE]
    slowing = min(math.sqrt(1.0 + visits * (1.0 if shared else info.rarity) / info.patience), info.slowest)
    alpha, fade = info.step_size / (max(f.info.energy, 1e-30) * slowing), info.gamma * info.lam
    if info.dutch:
        old_value, old_bonus, bump = t.estimates[VALUE, action], t.estimates[BONUS, action], 1.0 - fade * overlap
    else:
        old_value, old_bonus, bump = value, bonus, 1.0
    value_error, bonus_error = _significant(value_target - old_value), _significant(bonus_target - old_bonus)
    if not (abs(value_error) + abs(bonus_error) < 1e150 and abs(overlap) < 1e50):
        raise FloatingPointError("learning has diverged: lower step_size, or leave it at None")
    _owe(t, d, fade, value_error, bonus_error)
    to_value = alpha * (bump * value_error + old_value - value)
    to_bonus = alpha * (bump * bonus_error + old_bonus - bonus)
    _add(t, f, action, info.sharing if shared else 0.0, (to_value, to_bonus, alpha * bump))
    if d.scale.info.clock % 64 == 0:
        _flush_traces(t.rows, _members(t.estimates.shape[1]), f)
    return value_target - value


@inline
def clear_trace(t: Table, d: Dictionary) -> None:
    """e = 0."""
    _owe(t, d, 0.0, 0.0, 0.0)


@outline
def end_trace(t: Table, d: Dictionary) -> None:
    """With many actions, drop the trace at an episode's end and settle every block, so that answers read only Q."""
    if _has_common(t):
        clear_trace(t, d)
        for block in range(d.info.blocks):
            if _owed(t, block)[VALUE_GAIN] != 0.0:
                _settle(t, block, 0.0)


@inline
def redo_bootstrap(t: Table, d: Dictionary, chosen: int, applied: int) -> None:
    """Make the last update what it would have been had it bootstrapped from `applied`, not `chosen`."""
    value_change = t.estimates[VALUE, applied] - t.estimates[VALUE, chosen]
    bonus_change = t.estimates[BONUS, applied] - t.estimates[BONUS, chosen]
    _owe(t, d, 1.0, t.info.gamma * value_change, t.info.gamma * bonus_change)


@outline
def grow(t: Table, d: Dictionary, x: Array, f: Features) -> int:
    """Make x, located in f, a centre that starts at `t.estimates`, and locate x again. Returns its slot."""
    home = f.info.nearest // LANES
    value_gain, bonus_gain, decay = _owed(t, home)
    slot, offshoot = admit(d, x, f, t.rows)
    _set_owed(t, offshoot, value_gain, bonus_gain, decay)
    block, lane = slot // LANES, slot % LANES
    inherited = 1.0 if d.info.normalize else 0.0  # Either way, the predictions at x stay about what they were.
    for row in range(PER_ACTION * _members(t.estimates.shape[1])):
        t.rows[block, row, lane] = 0.0
    for action in range(t.estimates.shape[1]):
        t.rows[block, _row(t, VALUE, action), lane] = inherited * t.estimates[VALUE, action]
        t.rows[block, _row(t, BONUS, action), lane] = inherited * t.estimates[BONUS, action]
    t.rows[block, -1, lane] = 0.0
    locate(d, x, f)
    return slot


@outline
def raise_values(t: Table, d: Dictionary, amount: float) -> None:
    """Add to Q everywhere. The features must be normalised."""
    for action in range(t.estimates.shape[1]):
        t.estimates[VALUE, action] += amount
        for block in range(d.info.blocks):
            row = (block, _row(t, VALUE, action))
            store(t.rows, row, load(t.rows, row) + amount)
