"""The linear outputs of a policy and their eligibility traces, kept in the spare rows of a one-action table."""

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features
from onlinekrl.linear.table import PER_ACTION
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import LANES, flush, fma, load, maximum, minimum, splat, store, total
from onlinekrl.native.memory import Array

WEIGHT, TRACE, PER_OUTPUT = PER_ACTION, PER_ACTION + 1, 2  # Output k's rows are these two plus PER_OUTPUT * k.


@inline
def product(rows: Array, row: int, f: Features) -> float:
    """One row's product with f."""
    terms = splat(0.0)
    for i in range(f.info.count):
        terms = fma(load(rows, (f.blocks[i], row)), load(f.values, i), terms)
    return total(terms)


@inline
def add(rows: Array, row: int, amount: float, f: Features) -> None:
    """Add `amount` times f to one row."""
    for i in range(f.info.count):
        store(rows, (f.blocks[i], row), fma(amount, load(f.values, i), load(rows, (f.blocks[i], row))))


@inline
def predict(rows: Array, f: Features, outputs: Array, first: int, last: int) -> None:
    """outputs[first:last] = psi[first:last] f."""
    rest = last - (last - first) % 3
    for k in range(first, rest, 3):  # Three sums at once hide the latency of each.
        a = b = c = splat(0.0)
        for i in range(f.info.count):
            block, row, feature = f.blocks[i], WEIGHT + PER_OUTPUT * k, load(f.values, i)
            a = fma(load(rows, (block, row)), feature, a)
            b = fma(load(rows, (block, row + PER_OUTPUT)), feature, b)
            c = fma(load(rows, (block, row + 2 * PER_OUTPUT)), feature, c)
        outputs[k], outputs[k + 1], outputs[k + 2] = total(a), total(b), total(c)
    for k in range(rest, last):
        outputs[k] = product(rows, WEIGHT + PER_OUTPUT * k, f)


@inline
def reinforce(rows: Array, d: Dictionary, k: int, step: float, low: float, high: float, fade: float) -> None:
    """psi = clip(psi + step e, low, high), then e *= fade, for output k."""
    for block in range(d.info.blocks):
        weight, trace = (block, WEIGHT + PER_OUTPUT * k), (block, TRACE + PER_OUTPUT * k)
        e = load(rows, trace)
        store(rows, weight, minimum(maximum(fma(step, e, load(rows, weight)), low), high))
        store(rows, trace, flush(e * fade))


@inline
def clear_traces(rows: Array, d: Dictionary, n_outputs: int) -> None:
    """e = 0."""
    for block in range(d.info.blocks):
        for k in range(n_outputs):
            store(rows, (block, TRACE + PER_OUTPUT * k), splat(0.0))


@inline
def inherit(rows: Array, slot: int, outputs: Array) -> None:
    """Start a new centre at the present outputs, so that the policy there stays about what it was."""
    for k in range(len(outputs)):
        rows[slot // LANES, WEIGHT + PER_OUTPUT * k, slot % LANES] = outputs[k]
        rows[slot // LANES, TRACE + PER_OUTPUT * k, slot % LANES] = 0.0
