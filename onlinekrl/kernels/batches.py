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
    """Write each slot's squared distances from the rows at `first`, four slots at a time. Returns the least."""
    least, row = splat(np.inf), centers.shape[1] - len(columns)
    for group in range(len(out) // 4):
        block, j = centers[group // 4], group % 4 * 4
        a = b = c = d = splat(0.0)
        if axes is not None:
            a, b = splat(block[VACANCY, j]), splat(block[VACANCY, j + 1])
            c, d = splat(block[VACANCY, j + 2]), splat(block[VACANCY, j + 3])
        for i in range(len(columns)):
            x, at = load(columns, (i, first)), block[np.uint64(row + i)]
            a, b = add_square(a, x - at[j], axes, i, periodic), add_square(b, x - at[j + 1], axes, i, periodic)
            c, d = add_square(c, x - at[j + 2], axes, i, periodic), add_square(d, x - at[j + 3], axes, i, periodic)
        store(out, 4 * group, a)
        store(out, 4 * group + 1, b)
        store(out, 4 * group + 2, c)
        store(out, 4 * group + 3, d)
        least = minimum(minimum(minimum(a, b), minimum(c, d)), least)
    return least


@inline
def _add_slot(sums: Three, features: Array, weights: Three, slot: int) -> Three:
    feature, j = load(features, slot), np.uint64(slot)
    return (
        fma(weights[0][j], feature, sums[0]),
        fma(weights[1][j], feature, sums[1]),
        fma(weights[2][j], feature, sums[2]),
    )


@inline
def _add(a: Three, b: Three) -> Three:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def _quarter(features: Array, weights: Three, lane: int) -> Three:
    a = b = c = d = splat(0.0), splat(0.0), splat(0.0)
    for block in range(len(features) // LANES):
        j = block * LANES + lane
        a, b = _add_slot(a, features, weights, j), _add_slot(b, features, weights, j + 8)
        c, d = _add_slot(c, features, weights, j + 4), _add_slot(d, features, weights, j + 12)
    return _add(_add(a, b), _add(c, d))


@inline
def _weigh(features: Array, weights: Three) -> Three:
    """Three products with the features, added up as one state's are: along each lane, then as `lanes.total` does.

    Their sums just fit in registers. One that the caller drops costs nothing.
    """
    even = _add(_quarter(features, weights, 0), _quarter(features, weights, 2))
    return _add(even, _add(_quarter(features, weights, 1), _quarter(features, weights, 3)))


@allocating
def blend(
    centers: Array, axes: Array | None, periodic: bool, ends: Falloff, weights: Array, columns: Array, out: Array
) -> bool:
    """Write a column of `out` for each row of `weights`, which has an entry for each slot of `centers`.

    Relative kernels are divided by their sum. Returns False, unfinished, if a row is about `FAR` from every centre.
    """
    features, ones = new_columns(len(centers) * LANES, LANES), new_columns(1, len(centers) * LANES)[0]
    for slot in range(len(ones)):
        ones[slot] = 1.0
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
            factor = 1.0 / _weigh(features, (ones, ones, ones))[0]
            for slot in range(len(features)):
                store(features, slot, load(features, slot) * factor)
        for k in range(0, len(out) - 2, 3):
            a, b, c = _weigh(features, (weights[k], weights[k + 1], weights[k + 2]))
            store(out, (k, first), a)
            store(out, (k + 1, first), b)
            store(out, (k + 2, first), c)
        for k in range(len(out) - len(out) % 3, len(out)):
            store(out, (k, first), _weigh(features, (weights[k], ones, ones))[0])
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
