"""Linear outputs of a dictionary's features for a whole batch, with the rows in the SIMD lanes.

Each operation of `dictionary.locate`, and of a product with its features, is done on the same numbers and in the same
order. So a batch gives exactly what its rows give, but with no work across lanes, and each centre is read once for
`LANES` rows. Inputs and outputs are held as columns, so that a caller's own loops over the rows vectorise too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import (
    COORDINATES,
    FAR,
    VACANCY,
    Dictionary,
    Features,
    add_square,
    batch_pays,
    exponent,
    gaussians,
    window,
)
from onlinekrl.native.compiler import allocating, inline
from onlinekrl.native.lanes import LANES, Lanes, at_most, fma, list_within, load, minimum, scratch_rows, splat, store
from onlinekrl.native.memory import Array

ADVANTAGE = 2  # About how many blocks are done here in the time that one row alone takes for one.
RELIST = 8  # A list that holds every slot is kept for this many groups of `LANES` rows.

Weight = Callable[[Any, int, int, int], float]
"""`(source, output, block, lane)` gives one weight."""


class Work(NamedTuple):
    """Room for `LANES` rows."""

    points: Array  # (inputs, LANES)
    kernels: Array  # (slots, LANES): first squared distances, then kernel values.
    near: Array  # The slots that reach any of the rows, and room for one more.
    sums: Array  # (LANES, LANES): a partial sum for each lane of a block.


@allocating
def new_columns(count: int, rows: int) -> Array:
    """Room for `count` columns of `rows` numbers, padded to a multiple of `LANES`."""
    return scratch_rows(count, (rows + LANES - 1) // LANES * LANES, np.float64)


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
def _measure(dictionary: Dictionary, w: Work, periodic: bool) -> Lanes:
    """Write the squared distances, four centres at a time and with no cap at `FAR`, and return the least."""
    least = splat(np.inf)
    for block in range(dictionary.info.blocks):
        for group in range(LANES // 4):
            centers, j, slot = dictionary.centers[block], 4 * group, block * LANES + 4 * group
            a, b = splat(centers[VACANCY, j]), splat(centers[VACANCY, j + 1])
            c, d = splat(centers[VACANCY, j + 2]), splat(centers[VACANCY, j + 3])
            for i in range(len(w.points)):
                axis, x, row = dictionary.scale.axes[i], load(w.points, i), centers[COORDINATES + i]
                a, b = add_square(axis, x, row[j], periodic, a), add_square(axis, x, row[j + 1], periodic, b)
                c, d = add_square(axis, x, row[j + 2], periodic, c), add_square(axis, x, row[j + 3], periodic, d)
            store(w.kernels, slot, a)
            store(w.kernels, slot + 1, b)
            store(w.kernels, slot + 2, c)
            store(w.kernels, slot + 3, d)
            least = minimum(minimum(minimum(a, b), minimum(c, d)), least)
    return least


@inline
def _take_total(sums: Array) -> Lanes:
    """Add up the partial sums as `lanes.total` does, and clear them."""
    for half in (8, 4, 2, 1):
        for lane in range(half):
            store(sums, lane, load(sums, lane) + load(sums, lane + half))
            store(sums, lane + half, splat(0.0))
    result = load(sums, 0)
    store(sums, 0, splat(0.0))
    return result


@inline
def _exponentiate(w: Work, count: int, shift: Lanes, limit: Lanes) -> Lanes:
    """Write the kernel values of the listed slots, and return their sum."""
    w.near[count] = w.near[0]
    following = exponent(load(w.kernels, w.near[0]), shift)
    for k in range(count):
        slot, power, following = w.near[k], following, exponent(load(w.kernels, w.near[k + 1]), shift)
        kernel = gaussians(power, load(w.kernels, slot), limit)
        store(w.kernels, slot, kernel)
        store(w.sums, slot % LANES, load(w.sums, slot % LANES) + kernel)
    return _take_total(w.sums)


@inline
def _weigh(w: Work, count: int, factor: Lanes, weight: Weight, source: Any, output: int) -> Lanes:
    for k in range(count):
        slot = w.near[k]
        lane, feature = slot % LANES, load(w.kernels, slot) * factor
        store(w.sums, lane, fma(weight(source, output, slot // LANES, lane), feature, load(w.sums, lane)))
    return _take_total(w.sums)


@allocating
def blend_columns(d: Dictionary, f: Features, weight: Weight, source: Any, columns: Array, out: Array) -> bool:
    """Write a column of `out` for each output. f is overwritten.

    Returns False, unfinished, if the rows are faster one at a time, or if one is about `FAR` from every centre.
    """
    if not batch_pays(d, columns[:, columns.shape[1] // 2], f, ADVANTAGE):
        return False
    n, slots, count = len(columns), d.info.blocks * LANES, 0
    room = scratch_rows(n + LANES + slots, LANES, np.float64)
    w = Work(room[:n], room[-slots:], np.empty(slots + 1, np.uint32), room[n : n + LANES])
    for lane in range(LANES):
        store(w.sums, lane, splat(0.0))
    for first in range(0, columns.shape[1], LANES):
        for i in range(n):
            store(w.points, i, load(columns, (i, first)))
        nearest2 = _measure(d, w, True) if d.scale.info.periodic else _measure(d, w, False)
        if at_most(FAR, nearest2 + d.info.reach2):
            return False
        shift, limit = window(d, nearest2)
        if count < d.info.count or first % (RELIST * LANES) == 0:
            count = list_within(w.kernels, limit, w.near)
        mass = _exponentiate(w, count, shift, limit)
        factor = 1.0 / mass if d.info.normalize else splat(1.0)
        for output in range(len(out)):
            store(out, (output, first), _weigh(w, count, factor, weight, source, output))
    return True
