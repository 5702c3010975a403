"""A state's selective features: the Gaussians of the centres that are about as near as its nearest."""

import math
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import MIDDLES, Dictionary
from onlinekrl.kernels.gaussian import HORIZON2, Falloff, gaussian, window
from onlinekrl.kernels.nearest import FAR, VACANCY, measure, nearest_slot
from onlinekrl.kernels.periodic import wrap
from onlinekrl.kernels.scale import leaves_constant
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, Lanes, at_most, first_lane, fma, load, maximum, minimum, splat, store, total
from onlinekrl.native.memory import Array, Record, record, zeros


class Features(NamedTuple):
    """A sparse feature vector: `values[k]` belongs to block `blocks[k]`, for k < `info.count`.

    `info.distance2` is the squared distance to the nearest centre (inf if there is none), `info.nearest` that centre's
    slot, and `info.energy` the vector's squared norm.
    """

    info: Record
    blocks: Array
    values: Array


def new_features(dictionary: Dictionary) -> Features:
    """Room for any feature vector of `dictionary`."""
    blocks = len(dictionary.centers)
    info = record(count=0, nearest=0, distance2=np.inf, energy=0.0)
    return Features(info, zeros(blocks, dtype=np.int64), zeros(blocks, LANES))


@inline
def falloff(d: Dictionary) -> Falloff:
    """Where a dictionary's kernels end."""
    return Falloff(d.info.normalize, d.info.reach2, HORIZON2)


@inline
def box_gaps(d: Dictionary, x: Array, group: int) -> Lanes:
    """For a group of blocks, lower bounds on the squared distance from x to their centres, if they have any."""
    gap2 = splat(0.0)
    for i in range(len(x)):
        axis = d.scale.axes[i]
        middle, half = load(d.boxes, (group, MIDDLES + 2 * i)), load(d.boxes, (group, MIDDLES + 2 * i + 1))
        gap = maximum(abs(wrap(x[i] - middle, axis.period)) - half, 0.0) * axis.inverse_width
        gap2 = fma(gap, gap, gap2)
    return minimum(gap2, FAR)


@inline
def shortlist(d: Dictionary, x: Array, f: Features, limit: float) -> int:
    """List in f the blocks that may have a centre within the squared distance `limit`, and return their count."""
    blocks, listed, notes = d.info.blocks, f.blocks, f.values
    if d.info.packed and blocks <= 2 * LANES:  # So few boxes, filled in no order, rule out next to nothing.
        for block in range(blocks):
            listed[block] = block
        return blocks
    count = hits = 0  # First note each group that has a near box, with a bit for each such box.
    for group in range((blocks + LANES - 1) // LANES):  # No branch here: it could not be predicted.
        near = at_most(box_gaps(d, x, group), limit * (1.0 + 1e-9))  # Rounding must not hide a centre.
        notes[np.uint64(hits), 0] = group << LANES | near
        hits += near != 0
    for k in range(hits):
        note: Any = np.int64(notes[k, 0])
        group = note >> LANES
        near = note & at_most(load(d.boxes, (group, VACANCY)), 0.0)
        while near:
            listed[np.uint64(count)] = group * LANES + first_lane(near)
            count += 1
            near &= near - 1
    return count


@inline
def _survey(d: Dictionary, x: Array, f: Features, reach2: float) -> tuple[int, float]:
    """List in f, with their squared distances, all blocks within `reach2` of the least. Returns the count and least."""
    limit = d.info.spacing2 + reach2
    while True:  # Once is enough, unless x is far enough from all centres to become one.
        count = shortlist(d, x, f, limit)
        nearest2 = measure(x, d.centers, d.scale.axes, d.scale.info.periodic, f.blocks, count, f.values)
        needed = min(nearest2 + reach2, FAR)
        if needed <= limit or count == d.info.blocks:
            return count, nearest2
        limit = needed


@inline
def _keep_within(f: Features, measured: int, limit: float) -> int:
    """Drop from f the blocks with no squared distance up to `limit`. Returns the count left."""
    count, blocks, values = 0, f.blocks, f.values
    for k in range(measured):
        distance2 = load(values, k)
        blocks[np.uint64(count)] = blocks[k]
        store(values, count, distance2)
        count += at_most(distance2, limit) != 0
    return count


@outline
def locate(d: Dictionary, x: Array, f: Features) -> None:
    """Write the features of x to f."""
    measured, nearest2 = _survey(d, x, f, d.info.reach2)
    count, values, info = _keep_within(f, measured, min(nearest2 + d.info.reach2, FAR)), f.values, f.info
    info.count, info.distance2, info.nearest = count, nearest2, nearest_slot(values, f.blocks, count, nearest2)
    shift, limit = window(falloff(d), splat(nearest2))
    mass = energy = splat(0.0)
    for k in range(count):
        kernel = gaussian(load(values, k), shift, limit)
        mass, energy = mass + kernel, fma(kernel, kernel, energy)
        store(values, k, kernel)
    factor = 1.0 / total(mass) if d.info.normalize and count else 1.0
    for k in range(count):
        store(values, k, load(values, k) * factor)
    info.energy = total(energy) * factor * factor


@inline
def distance(d: Dictionary, x: Array, f: Features) -> float:
    """The distance from x to the nearest centre, in widths; f is overwritten."""
    return np.inf if leaves_constant(d.scale, x) else math.sqrt(_survey(d, x, f, 0.0)[1])


@inline
def copy_features(source: Features, target: Features) -> None:
    """`target = source`."""
    for k in range(source.info.count):
        target.blocks[k] = source.blocks[k]
        store(target.values, k, load(source.values, k))
    target.info.count, target.info.energy = source.info.count, source.info.energy
