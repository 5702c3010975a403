"""Distances from a state to centres, and the nearest of them.

Centres are held in blocks, shaped (blocks, rows, LANES); slot s is lane s % LANES of block s // LANES. A block's last
rows are its coordinates. With `axes`, those of a `Scale`, they are in the user's units and the first row is `VACANCY`.
With None they are in widths already, and a vacant slot is far away.
"""

import numpy as np

from onlinekrl.kernels.periodic import wrap
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import LANES, Lanes, at_most, first_lane, fma, load, minimum, smallest, splat, store
from onlinekrl.native.memory import Array

FAR = 1e300  # Squared distances are capped here, which keeps them below those of vacant slots.
VACANCY = 0  # This row is 0 for a slot that holds a centre, and inf for any other.


@inline
def add_square(total: Lanes, gap: Lanes, axes: Array | None, i: int, periodic: bool) -> Lanes:
    """`total` plus the square of a gap along input i, in widths. Unless `periodic`, no input wraps."""
    if axes is not None:
        axis = axes[np.uint64(i)]
        gap = (wrap(gap, axis.period) if periodic else gap) * axis.inverse_width
    return fma(gap, gap, total)


@inline
def squared_distances(x: Array, centers: Array, block: int, axes: Array | None, periodic: bool) -> Lanes:
    """From x to one block of centres."""
    total, first = splat(0.0), centers.shape[1] - len(x)
    for i in range(len(x)):
        total = add_square(total, x[i] - load(centers, (block, first + i)), axes, i, periodic)
    if axes is not None:
        total = minimum(total, FAR) + load(centers, (block, VACANCY))
    return total


@inline
def measure(
    x: Array, centers: Array, axes: Array | None, periodic: bool, listed: Array | None, count: int, out: Array
) -> float:
    """Write the squared distances to the first `count` blocks, of those `listed` or of all. Returns the least."""
    least = splat(np.inf)
    for k in range(count):
        distance2 = squared_distances(x, centers, k if listed is None else listed[k], axes, periodic)
        store(out, k, distance2)
        least = minimum(least, distance2)
    return smallest(least)


@inline
def nearest_slot(distances2: Array, listed: Array | None, count: int, least: float) -> int:
    """The slot of the nearest centre, from what `measure` wrote and returned; 0 if there is none."""
    place, lanes = 0, 1
    for k in range(count):
        found = at_most(load(distances2, k), least)
        place, lanes = (k, found) if found else (place, lanes)
    if listed is not None:
        place = listed[place] if count else 0
    return place * LANES + first_lane(lanes)
