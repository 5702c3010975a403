"""Linear action values with their eligibility trace: how they are stored, and reading them.

Two value functions share the trace: Q learns from the reward, and the bonus U learns from a reward of 0, so it falls
from 1 wherever the learner has been. A step touches only the blocks that have a feature. For any other block it records
what is owed: its true trace is `decay * e`, and its true weights are `w + gain * e`. This is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import Dictionary, by_center
from onlinekrl.kernels.features import Features, locate
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, Lanes, fma, load, splat, store, total
from onlinekrl.native.memory import Array, Record, record, zeros

VALUE, BONUS, TRACE, PER_ACTION = range(4)  # The kinds of row, which `row_of` lays out. The last row counts visits.
VALUE_GAIN, BONUS_GAIN, DECAY = range(3)
FEW_ACTIONS = 4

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
    rows = zeros(len(dictionary.centers), PER_ACTION * n_members(n_actions) + spare + 1, LANES)
    return Table(info, rows, zeros(3, len(dictionary.boxes) * LANES), zeros(2, n_actions))


def value_weights(table: Table, dictionary: Dictionary) -> Array:
    """Q's weights, shaped (centres, actions)."""
    gain = table.owed[VALUE_GAIN, : len(table.rows), None, None]
    members = n_members(n_actions := table.estimates.shape[1])
    values, traces = (table.rows[:, kind * members : (kind + 1) * members] for kind in (VALUE, TRACE))
    weights = by_center(dictionary, values + gain * traces)
    return weights[:, :n_actions] + weights[:, n_actions:].sum(axis=1, keepdims=True)


@inline
def n_members(n_actions: int) -> int:
    """A table's members are its actions and then, if they are many, their common part."""
    return n_actions + (n_actions > FEW_ACTIONS)


@inline
def row_of(t: Table, kind: int, member: int) -> int:
    """The index of a member's row of one kind."""
    return kind * n_members(t.estimates.shape[1]) + member


@inline
def has_common(t: Table) -> bool:
    """Whether the actions are so many that they have a common part."""
    return t.estimates.shape[1] > FEW_ACTIONS


@inline
def owed_to(t: Table, block: int) -> Amounts:
    """A block's gains for Q and U, and its decay."""
    at = np.uint64(block)  # An unsigned index skips the test for a negative one.
    return t.owed[VALUE_GAIN, at], t.owed[BONUS_GAIN, at], t.owed[DECAY, at]


@inline
def stored_rows(t: Table, block: int, member: int) -> tuple[Lanes, Lanes, Lanes]:
    """One block of a member's Q weights, U weights and trace, as stored."""
    value, bonus = load(t.rows, (block, row_of(t, VALUE, member))), load(t.rows, (block, row_of(t, BONUS, member)))
    return value, bonus, load(t.rows, (block, row_of(t, TRACE, member)))


@inline
def paid(stored: tuple[Lanes, Lanes, Lanes], owed: Amounts) -> tuple[Lanes, Lanes, Lanes]:
    """The true Q weights, U weights and trace, from those stored."""
    value, bonus, trace = stored
    return fma(owed[VALUE_GAIN], trace, value), fma(owed[BONUS_GAIN], trace, bonus), trace * owed[DECAY]


@inline
def copy_value_weights(t: Table, out: Array) -> None:
    """Write each member's true Q weights to a row of `out`, which has an entry for each slot in use."""
    for member in range(len(out)):
        for block in range(out.shape[1] // LANES):
            store(out, (member, block * LANES), paid(stored_rows(t, block, member), owed_to(t, block))[VALUE])


@outline
def _read(t: Table, f: Features, member: int) -> tuple[float, float, float, float]:
    """The products of f with one member's Q weights, U weights and trace, and with the visit counts."""
    value = bonus = overlap = visits = splat(0.0)
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        q, u, trace = paid(stored_rows(t, block, member), owed_to(t, block))
        value, bonus, overlap = fma(q, feature, value), fma(u, feature, bonus), fma(trace, feature, overlap)
        visits = fma(load(t.rows, (block, t.rows.shape[1] - 1)), feature, visits)
    return total(value), total(bonus), total(overlap), total(visits)


@inline
def products(t: Table, f: Features, action: int) -> tuple[float, float, float, float]:
    """The products of f with an action's Q weights, U weights and trace, and with the visit counts."""
    value, bonus, overlap, visits = _read(t, f, action)
    if has_common(t):
        common = _read(t, f, t.estimates.shape[1])
        value, bonus, overlap = value + common[VALUE], bonus + common[BONUS], overlap + common[TRACE]
    return value, bonus, overlap, visits


@inline
def _read_three(t: Table, f: Features, first: int, with_bonus: bool) -> tuple[Amounts, Amounts]:
    """Q and U of three members in one pass, whose sums just fit in registers."""
    q0 = q1 = q2 = u0 = u1 = u2 = splat(0.0)
    for k in range(f.info.count):
        block, feature = f.blocks[k], load(f.values, k)
        owed = owed_to(t, block)
        a, b, c = stored_rows(t, block, first), stored_rows(t, block, first + 1), stored_rows(t, block, first + 2)
        if with_bonus or owed[VALUE_GAIN] != 0.0:  # Otherwise the traces are never fetched.
            a, b, c = paid(a, owed), paid(b, owed), paid(c, owed)
        q0, q1, q2 = fma(a[VALUE], feature, q0), fma(b[VALUE], feature, q1), fma(c[VALUE], feature, q2)
        u0, u1, u2 = fma(a[BONUS], feature, u0), fma(b[BONUS], feature, u1), fma(c[BONUS], feature, u2)
    return (total(q0), total(q1), total(q2)), (total(u0), total(u1), total(u2))


@inline
def _estimate(t: Table, f: Features, values: Array, bonuses: Array, with_bonus: bool) -> None:
    n = t.estimates.shape[1]
    common = _read(t, f, n) if has_common(t) else (0.0, 0.0, 0.0, 0.0)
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


@outline
def appraise(t: Table, d: Dictionary, x: Array, f: Features, out: Array) -> None:
    """Locate x in f, and write Q and U of each action there to `out`. With no centre yet, U is at its start of 1."""
    locate(d, x, f)
    _estimate(t, f, out[VALUE], out[BONUS], True)
    for action in range(0 if d.info.count else out.shape[1]):
        out[BONUS, action] = 1.0


@inline
def estimate_values(t: Table, f: Features, out: Array) -> None:
    """Write Q of each action at f to `out`."""
    _estimate(t, f, out, out, False)
