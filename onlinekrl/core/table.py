"""Linear action values with their eligibility trace, and the true online TD(lambda) update.

Two value functions share the trace: Q learns from the reward, and the bonus U learns from a reward of 0, so it falls
from 1 wherever the learner has been. A step touches only the blocks that have a feature. For any other block it records
what is owed: its true trace is `decay * e`, and its true weights are `w + gain * e`. This is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.core.compiler import inline, outline
from onlinekrl.core.dictionary import Dictionary, Features, by_center, locate
from onlinekrl.core.growth import admit
from onlinekrl.core.lanes import LANES, flush, fma, load, splat, store, total
from onlinekrl.core.memory import Array, Record, record, zeros

VALUE, BONUS, TRACE, PER_ACTION = range(4)  # Action a's rows start at PER_ACTION * a. The last row counts visits.
VALUE_GAIN, BONUS_GAIN, DECAY = range(3)


class Table(NamedTuple):
    """The weights over one dictionary."""

    info: Record
    rows: Array  # (blocks, 3 actions + 1, LANES)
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
    rows = zeros(len(dictionary.centers), PER_ACTION * n_actions + spare + 1, LANES)
    return Table(info, rows, zeros(3, len(dictionary.boxes) * LANES), zeros(2, n_actions))


def value_weights(table: Table, dictionary: Dictionary) -> Array:
    """Q's weights, shaped (centres, actions)."""
    gain = table.owed[VALUE_GAIN, : len(table.rows), None, None]
    rows = table.rows[:, : PER_ACTION * table.estimates.shape[1]]
    return by_center(dictionary, rows[:, VALUE::PER_ACTION] + gain * rows[:, TRACE::PER_ACTION])


@inline
def _owed(t: Table, block: int) -> tuple[float, float, float]:
    at = np.uint64(block)  # An unsigned index skips the test for a negative one.
    return t.owed[VALUE_GAIN, at], t.owed[BONUS_GAIN, at], t.owed[DECAY, at]


@inline
def _set_owed(t: Table, block: int, value_gain: float, bonus_gain: float, decay: float) -> None:
    at = np.uint64(block)
    t.owed[VALUE_GAIN, at], t.owed[BONUS_GAIN, at], t.owed[DECAY, at] = value_gain, bonus_gain, decay


@inline
def _read(t: Table, f: Features, action: int) -> tuple[float, float, float, float]:
    """The products of f with one action's Q weights, U weights and trace, and with the visit counts."""
    value = bonus = overlap = visits = splat(0.0)
    row = PER_ACTION * action
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        value_gain, bonus_gain, decay = _owed(t, block)
        trace = load(t.rows, (block, row + TRACE))
        value = fma(fma(value_gain, trace, load(t.rows, (block, row + VALUE))), feature, value)
        bonus = fma(fma(bonus_gain, trace, load(t.rows, (block, row + BONUS))), feature, bonus)
        overlap = fma(trace * decay, feature, overlap)
        visits = fma(load(t.rows, (block, t.rows.shape[1] - 1)), feature, visits)
    return total(value), total(bonus), total(overlap), total(visits)


@inline
def estimate(t: Table, f: Features, out: Array) -> None:
    """Write Q and U of each action at f to `out`, shaped (2, actions)."""
    for action in range(out.shape[1]):
        out[VALUE, action], out[BONUS, action], _, _ = _read(t, f, action)


@inline
def estimate_value(t: Table, f: Features, action: int) -> float:
    """Q of one action at f."""
    return _read(t, f, action)[0]


@inline
def _owe(t: Table, d: Dictionary, fade: float, value_error: float, bonus_error: float) -> None:
    """`e *= fade; w += error * e` for every block."""
    for first in range(0, d.info.blocks, LANES):
        decay = flush(load(t.owed, (DECAY, first)) * fade)
        store(t.owed, (DECAY, first), decay)
        store(t.owed, (VALUE_GAIN, first), fma(decay, value_error, load(t.owed, (VALUE_GAIN, first))))
        store(t.owed, (BONUS_GAIN, first), fma(decay, bonus_error, load(t.owed, (BONUS_GAIN, first))))


@inline
def _add(t: Table, f: Features, action: int, sharing: float, to_trace: float, to_value: float, to_bonus: float) -> None:
    """Settle the blocks of f, and add multiples of f to an action's trace and weights."""
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        value_gain, bonus_gain, decay = _owed(t, block)
        shared = feature * sharing
        for other in range(t.estimates.shape[1]):
            row, part = PER_ACTION * other, feature if other == action else shared
            trace = load(t.rows, (block, row + TRACE))
            value = fma(value_gain, trace, load(t.rows, (block, row + VALUE)))
            bonus = fma(bonus_gain, trace, load(t.rows, (block, row + BONUS)))
            store(t.rows, (block, row + VALUE), fma(to_value, part, value))
            store(t.rows, (block, row + BONUS), fma(to_bonus, part, bonus))
            store(t.rows, (block, row + TRACE), fma(to_trace, part, trace * decay))
        visits = (block, t.rows.shape[1] - 1)
        store(t.rows, visits, load(t.rows, visits) + feature)
        _set_owed(t, block, 0.0, 0.0, 1.0)


@outline
def _flush_traces(rows: Array, f: Features) -> None:
    for k in range(f.info.count):
        for row in range(TRACE, rows.shape[1], PER_ACTION):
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
    _add(t, f, action, info.sharing if shared else 0.0, alpha * bump, to_value, to_bonus)
    if d.scale.info.clock % 64 == 0:
        _flush_traces(t.rows, f)
    return value_target - value


@inline
def clear_trace(t: Table, d: Dictionary) -> None:
    """e = 0."""
    _owe(t, d, 0.0, 0.0, 0.0)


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
    for action in range(t.estimates.shape[1]):
        t.rows[block, PER_ACTION * action + VALUE, lane] = inherited * t.estimates[VALUE, action]
        t.rows[block, PER_ACTION * action + BONUS, lane] = inherited * t.estimates[BONUS, action]
        t.rows[block, PER_ACTION * action + TRACE, lane] = 0.0
    t.rows[block, -1, lane] = 0.0
    locate(d, x, f)
    return slot
