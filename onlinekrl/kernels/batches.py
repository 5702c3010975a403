"""Linear outputs of kernel features for a whole batch, with the rows in the SIMD lanes.

Each operation is the one that a single state goes through, on the same numbers and in the same order. So a batch gives
exactly what its rows give, but with no work across lanes, and each centre is read once for `LANES` rows. Inputs and
outputs are held as columns, so that a caller's own loops over the rows vectorise too.
"""

from typing import Any

import numpy as np

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features, falloff, shortlist
from onlinekrl.kernels.gaussian import Falloff, gaussian, window
from onlinekrl.kernels.nearest import FAR, VACANCY, add_square
from onlinekrl.native.compiler import allocating, inline
from onlinekrl.native.lanes import LANES, Lanes, at_most, fma, load, maximum, minimum, splat, store, zero_if_above
from onlinekrl.native.memory import Array

ADVANTAGE = 3  # About how many blocks are done here in the time that one row alone takes for one.
OVERHEAD = 4  # What else that row costs, in blocks.

Three = tuple[Any, Any, Any]


@allocating
def new_columns(count: int, rows: int) -> Array:
    """Room for `count` columns of `rows` numbers, padded to a multiple of `LANES` and starting on a cache line."""
    length = (rows + LANES - 1) // LANES * LANES
    raw = np.empty(count * length + 8)
    skip = -np.int64(raw.ctypes.data) % 64 // 8
    return raw[skip : skip + count * length].reshape(count, length)


@allocating
def as_columns(batch: Array) -> Array:
    """`batch.T`, padded with its last row."""
    columns = new_columns(batch.shape[1], len(batch))
    for first in range(0, len(batch), LANES):
        for i in range(len(columns)):
            for lane in range(LANES):
                columns[i, np.uint64(first + lane)] = batch[np.uint64(min(first + lane, len(batch) - 1)), i]
    return columns


@inline
def _measure(columns: Array, first: int, centers: Array, axes: Array | None, periodic: bool, out: Array) -> Lanes:
    """Write each slot's squared distances from the rows at `first`. Returns the least.

    `out` holds the slots by quarters: lanes 0, 4, 8 and 12 of every block, then lanes 1, 5, 9 and 13, and so on.
    """
    least, row = splat(np.inf), centers.shape[1] - len(columns)
    for group in range(len(out) // 4):
        block, j, place = centers[group // 4], group % 4, group % 4 * (len(out) // 4) + group // 4 * 4
        a = b = c = d = splat(0.0)
        if axes is not None:
            a, b = splat(block[VACANCY, j]), splat(block[VACANCY, j + 4])
            c, d = splat(block[VACANCY, j + 8]), splat(block[VACANCY, j + 12])
        for i in range(len(columns)):
            x, at = load(columns, (i, first)), block[np.uint64(row + i)]
            a, b = add_square(a, x - at[j], axes, i, periodic), add_square(b, x - at[j + 4], axes, i, periodic)
            c, d = add_square(c, x - at[j + 8], axes, i, periodic), add_square(d, x - at[j + 12], axes, i, periodic)
        store(out, place, a)
        store(out, place + 1, b)
        store(out, place + 2, c)
        store(out, place + 3, d)
        least = minimum(minimum(minimum(a, b), minimum(c, d)), least)
    return least


@inline
def _add_slot(sums: Three, feature: Lanes, weights: Three, slot: int) -> Three:
    j = np.uint64(slot)
    return (
        fma(weights[0][j], feature, sums[0]),
        fma(weights[1][j], feature, sums[1]),
        fma(weights[2][j], feature, sums[2]),
    )


@inline
def _three_sums(features: Array, weights: Three, quarter: int) -> Three:
    """One quarter's share of three products, which just fit in registers. One that the caller drops costs nothing."""
    a = b = c = d = splat(0.0), splat(0.0), splat(0.0)
    for block in range(len(features) // LANES):
        j, place = block * LANES + quarter, quarter * (len(features) // 4) + 4 * block
        a, b = _add_slot(a, load(features, place), weights, j), _add_slot(b, load(features, place + 1), weights, j + 4)
        c = _add_slot(c, load(features, place + 2), weights, j + 8)
        d = _add_slot(d, load(features, place + 3), weights, j + 12)
    return (a[0] + c[0]) + (b[0] + d[0]), (a[1] + c[1]) + (b[1] + d[1]), (a[2] + c[2]) + (b[2] + d[2])


@inline
def _weigh(features: Array, weights: Array, parts: Array, out: Array, first: int) -> None:
    """Write `weights @ features` to `out`, added up as one state's is: along each lane, then as `lanes.total` does.

    A quarter of the features stays in the first-level cache while every output is summed.
    """
    n = len(weights)
    for quarter in range(4):
        for k in range(0, n - 2, 3):
            a, b, c = _three_sums(features, (weights[k], weights[k + 1], weights[k + 2]), quarter)
            store(parts, (k, quarter * LANES), a)
            store(parts, (k + 1, quarter * LANES), b)
            store(parts, (k + 2, quarter * LANES), c)
        for k in range(n - n % 3, n):
            store(parts, (k, quarter * LANES), _three_sums(features, (weights[k], weights[k], weights[k]), quarter)[0])
    for k in range(n):
        even = load(parts, (k, 0)) + load(parts, (k, 2 * LANES))
        store(out, (k, first), even + (load(parts, (k, LANES)) + load(parts, (k, 3 * LANES))))


@allocating
def blend(
    centers: Array, axes: Array | None, periodic: bool, ends: Falloff, weights: Array, columns: Array, out: Array
) -> bool:
    """Write a column of `out` for each row of `weights`, which has an entry for each slot of `centers`.

    Relative kernels are divided by their sum. Returns False, unfinished, if a row is about `FAR` from every centre.
    """
    features, ones = new_columns(len(centers) * LANES, LANES), new_columns(1, len(centers) * LANES)
    parts = new_columns(len(out), 4 * LANES)
    for slot in range(len(features)):
        ones[0, slot] = 1.0
    for first in range(0, columns.shape[1], LANES):
        if periodic:  # Each branch is compiled for what it knows.
            nearest2 = _measure(columns, first, centers, axes, True, features)
        else:
            nearest2 = _measure(columns, first, centers, axes, False, features)
        if at_most(0.5 * FAR, nearest2):
            return False
        shift, limit = window(ends, nearest2)
        for slot in range(len(features)):
            store(features, slot, gaussian(load(features, slot), shift, limit))
        if ends.relative:
            _weigh(features, ones, parts, out, first)
            factor = 1.0 / load(out, (0, first))
            for slot in range(len(features)):
                store(features, slot, load(features, slot) * factor)
        _weigh(features, weights, parts, out, first)
    return True


@inline
def pays(d: Dictionary, x: Array, f: Features) -> bool:
    """Whether a pass over every block beats `locate`, which visits only those near a row like x. f is overwritten."""
    near = shortlist(d, x, f, d.info.spacing2 + d.info.reach2)
    return ADVANTAGE * (near + OVERHEAD) >= d.info.blocks and d.info.count > 0


@allocating
def blend_dictionary(d: Dictionary, weights: Array, columns: Array, out: Array) -> bool:
    """`blend` for the features that `locate` gives."""
    return blend(d.centers[: d.info.blocks], d.scale.axes, d.scale.info.periodic, falloff(d), weights, columns, out)


@inline
def write_best(scores: Array, shared: Array, choices: Array) -> None:
    """For each row, write to `choices` the first of the columns of `scores` that is highest.

    `shared` has one column, which counts for all, or none.
    """
    for first in range(0, len(choices), LANES):
        top, choice, common = splat(-np.inf), splat(0.0), load(shared, (0, first)) if len(shared) else splat(0.0)
        for action in range(len(scores)):
            score = load(scores, (action, first)) + common
            choice, top = maximum(choice, action - zero_if_above(splat(action), score, top)), maximum(score, top)
        store(scores, (0, first), choice)
    for row in range(len(choices)):
        choices[row, 0] = scores[0, row]
