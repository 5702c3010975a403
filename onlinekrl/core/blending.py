"""Linear outputs of a dictionary's features for a whole batch, with the rows in the SIMD lanes.

Each operation of `dictionary.locate`, and of a product with its features, is done on the same numbers and in the same
order. So a batch gives exactly what its rows give, but with no work across lanes, and each centre is read once for
`LANES` rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.core.compiler import allocating, inline
from onlinekrl.core.dictionary import (
    COORDINATES,
    FAR,
    VACANCY,
    Dictionary,
    Features,
    add_square,
    batch_pays,
    gaussians,
    window,
)
from onlinekrl.core.lanes import LANES, Lanes, fma, list_within, load, minimum, scratch_rows, splat, store
from onlinekrl.core.memory import Array

ADVANTAGE = 2  # About how many blocks are done here in the time that one row alone takes for one.

Weight = Callable[[Any, int, int, int], float]
"""`(source, output, block, lane)` gives one weight."""


class Work(NamedTuple):
    """Room for `LANES` rows."""

    points: Array  # (inputs, LANES)
    kernels: Array  # (slots, LANES): first squared distances, then kernel values.
    near: Array  # The slots that reach any of the rows.
    sums: Array  # (LANES, LANES): a partial sum for each lane of a block.


@inline
def _finish(centers: Array, w: Work, block: int, lane: int, distance2: Lanes) -> Lanes:
    distance2 = minimum(distance2, FAR) + centers[VACANCY, lane]
    store(w.kernels, block * LANES + lane, distance2)
    return distance2


@inline
def _measure(dictionary: Dictionary, w: Work, periodic: bool) -> Lanes:
    """Write the squared distances, four centres at a time, and return the least."""
    least = splat(np.inf)
    for block in range(dictionary.info.blocks):
        for group in range(LANES // 4):
            centers, j = dictionary.centers[block], 4 * group
            a = b = c = d = splat(0.0)
            for i in range(len(w.points)):
                axis, x, row = dictionary.scale.axes[i], load(w.points, i), centers[COORDINATES + i]
                a, b = add_square(axis, x, row[j], periodic, a), add_square(axis, x, row[j + 1], periodic, b)
                c, d = add_square(axis, x, row[j + 2], periodic, c), add_square(axis, x, row[j + 3], periodic, d)
            a, b = _finish(centers, w, block, j, a), _finish(centers, w, block, j + 1, b)
            c, d = _finish(centers, w, block, j + 2, c), _finish(centers, w, block, j + 3, d)
            least = minimum(least, minimum(minimum(a, b), minimum(c, d)))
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
def _locate(d: Dictionary, w: Work) -> tuple[int, Lanes]:
    """Write the kernel values of the slots in `near`. Returns their count, and the factor that makes them features."""
    nearest2 = _measure(d, w, True) if d.scale.info.periodic else _measure(d, w, False)
    shift, limit = window(d, nearest2)
    count = list_within(w.kernels, limit, w.near)
    for k in range(count):
        slot = w.near[k]
        kernel = gaussians(load(w.kernels, slot), shift, limit)
        store(w.kernels, slot, kernel)
        store(w.sums, slot % LANES, load(w.sums, slot % LANES) + kernel)
    mass = _take_total(w.sums)
    return count, 1.0 / mass if d.info.normalize else splat(1.0)


@allocating
def blend_batch(d: Dictionary, f: Features, weight: Weight, source: Any, batch: Array, out: Array) -> bool:
    """Write each row's outputs to `out`. Returns False, with nothing done, if the rows are faster one at a time."""
    if not batch_pays(d, batch[len(batch) // 2], f, ADVANTAGE):
        return False
    n, slots = batch.shape[1], d.info.blocks * LANES
    room = scratch_rows(n + LANES + 1 + slots, LANES, np.float64)
    w, result = Work(room[:n], room[-slots:], np.empty(slots, np.uint32), room[n : n + LANES]), room[n + LANES]
    for lane in range(LANES):
        store(w.sums, lane, splat(0.0))
    for first in range(0, len(batch), LANES):
        for i in range(n):
            for lane in range(LANES):
                w.points[i, lane] = batch[np.uint64(min(first + lane, len(batch) - 1)), i]
        count, factor = _locate(d, w)
        for output in range(out.shape[1]):
            for k in range(count):
                slot = w.near[k]
                lane, feature = slot % LANES, load(w.kernels, slot) * factor
                store(w.sums, lane, fma(weight(source, output, slot // LANES, lane), feature, load(w.sums, lane)))
            store(result, 0, _take_total(w.sums))
            for lane in range(min(LANES, len(batch) - first)):
                out[first + lane, output] = result[lane]
    return True
