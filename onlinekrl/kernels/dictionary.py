"""The online dictionary, and its selective Gaussian features exp(-d^2 / 2), with d in widths.

Centres are kept in raw units, in blocks of `LANES`; slot s is lane s % LANES of block s // LANES. Each block has a
bounding box, so a state is compared only with the blocks that can give it a feature. A large dictionary finds those
through a `sieve`. `growth` adds the centres.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.scale import Scale, leaves_constant
from onlinekrl.kernels.sieve import FEWEST_BLOCKS, UNSIFTED, Sieve, new_sieve, sift
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import (
    LANES,
    LOG2_E,
    Exponent,
    Lanes,
    at_most,
    first_lane,
    fma,
    load,
    maximum,
    minimum,
    power_of_two,
    shortest,
    smallest,
    splat,
    split_exponent,
    store,
    total,
    zero_if_above,
)
from onlinekrl.native.memory import Array, Record, record, zeros

FAR = 1e300  # Squared distances are capped here, which keeps them below those of vacant slots.
FAINTEST = 1e-30  # Kernel values under this count as 0.
VACANCY, LAST_USED, COORDINATES = range(3)  # Rows of a block. A vacant slot has inf in the first two.
MIDDLES = 1  # The boxes' rows are their vacancy, then a middle and a half-extent for each input.


class Dictionary(NamedTuple):
    """`info.count` centres in the first `info.blocks` blocks."""

    info: Record
    scale: Scale
    centers: Array  # (blocks, 2 + inputs, LANES)
    boxes: Array  # (groups, 1 + 2 inputs, LANES): block b's box is lane b % LANES of group b // LANES.
    scratch: Sieve


class Features(NamedTuple):
    """A sparse feature vector: `values[k]` belongs to block `blocks[k]`, for k < `info.count`.

    `info.distance2` is the squared distance to the nearest centre (inf if there is none), `info.nearest` that centre's
    slot, and `info.energy` the vector's squared norm.
    """

    info: Record
    blocks: Array
    values: Array


def new_dictionary(
    scale: Scale,
    capacity: int,
    threshold: float,
    cutoff: float,
    normalize: bool = True,
    packed: bool = False,
    widening: tuple[float, float] = (0.25, 0.0),
) -> Dictionary:
    """An empty dictionary.

    A state becomes a centre when 2 - 2 k to its nearest centre exceeds `threshold`. A kernel value under `cutoff` times
    the nearest centre's gives no feature. If `packed`, centres fill slots 0, 1, ... and never move; otherwise spare
    blocks let neighbours stay together, which is what makes a large dictionary fast. One so small that nearly all its
    centres reach every state is always packed.

    With `widening` (a, b), each replacement multiplies adaptive widths by 1 + a / capacity + b / age, where age is how
    long the dropped centre had gone unused. The last term is large only while centres still in use are being dropped.
    """
    n_inputs, packed = len(scale.axes), packed or capacity <= min(max(2 * 4 ** len(scale.axes), 128), 512)
    blocks = math.ceil(capacity / LANES * (1.0 if packed else 1.25))
    centers, boxes = zeros(blocks, 2 + n_inputs, LANES), zeros(math.ceil(blocks / LANES), 1 + 2 * n_inputs, LANES)
    centers[:, :COORDINATES] = boxes[:, VACANCY] = np.inf
    spacing2, reach2 = -2.0 * math.log1p(-threshold / 2.0), -2.0 * math.log(max(cutoff, FAINTEST))
    info = record(
        count=0,
        blocks=0,
        capacity=capacity,
        spacing2=spacing2,
        reach2=reach2,
        normalize=normalize,
        packed=packed,
        steady_widening=widening[0] / capacity,
        urgent_widening=float(widening[1]),
    )
    return Dictionary(info, scale, centers, boxes, new_sieve(blocks, n_inputs))


def new_features(dictionary: Dictionary) -> Features:
    """Room for any feature vector of `dictionary`."""
    blocks = len(dictionary.centers)
    info = record(count=0, nearest=0, distance2=np.inf, energy=0.0)
    return Features(info, zeros(blocks, dtype=np.int64), zeros(blocks, LANES))


def live_slots(dictionary: Dictionary) -> Array:
    """The slots that hold a centre."""
    return np.flatnonzero(dictionary.centers[:, VACANCY] == 0.0)


def by_center(dictionary: Dictionary, rows: Array) -> Array:
    """A copy of `rows`, laid out as (blocks, rows, LANES), with one row for each live centre."""
    block, lane = np.divmod(live_slots(dictionary), LANES)
    return rows[block, :, lane]


@inline
def offset(axis: Record, value: float, others: Lanes) -> Lanes:
    """`value - others` along one input, the short way round if it is periodic."""
    difference = value - others
    if axis.period > 0.0:
        difference = shortest(difference, axis.period)
    return difference


@inline
def box_gaps(d: Dictionary, x: Array, group: int, periodic: bool) -> Lanes:
    """For a group of blocks, lower bounds on the squared distance from x to their centres, if they have any."""
    gap2 = splat(0.0)
    for i in range(len(x)):
        axis = d.scale.axes[i]
        middle, half = load(d.boxes, (group, MIDDLES + 2 * i)), load(d.boxes, (group, MIDDLES + 2 * i + 1))
        away = offset(axis, x[i], middle) if periodic else x[i] - middle
        gap = maximum(abs(away) - half, 0.0) * axis.inverse_width
        gap2 = fma(gap, gap, gap2)
    return minimum(gap2, FAR)


@inline
def _shortlist(d: Dictionary, x: Array, f: Features, limit: float, periodic: bool) -> int:
    """List in f the blocks that may have a centre within `limit`, and return their count."""
    if d.info.packed and d.info.blocks <= 2 * LANES:  # So few boxes, filled in no order, rule out next to nothing.
        for block in range(d.info.blocks):
            f.blocks[block] = block
        return d.info.blocks
    # First note each group that has a near box, with a bit for each such box. `f.values` is free to hold the notes.
    count = hits = 0
    for group in range((d.info.blocks + LANES - 1) // LANES):  # No branch here: it could not be predicted.
        near = at_most(box_gaps(d, x, group, periodic), limit * (1.0 + 1e-9))  # Rounding must not hide a centre.
        f.values[np.uint64(hits), 0] = group << LANES | near
        hits += near != 0
    for k in range(hits):
        group, near = divmod(int(f.values[k, 0]), 1 << LANES)
        near &= at_most(load(d.boxes, (group, VACANCY)), 0.0)
        while near:
            f.blocks[np.uint64(count)] = group * LANES + first_lane(near)
            count += 1
            near &= near - 1
    return count


@inline
def batch_pays(d: Dictionary, x: Array, f: Features, advantage: int) -> bool:
    """Whether a pass over every block, `advantage` times as fast for each, beats `locate` on rows like x.

    `locate` visits only the blocks near x, and has a fixed cost of about four more. f is overwritten.
    """
    near = _shortlist(d, x, f, d.info.spacing2 + d.info.reach2, d.scale.info.periodic)
    return advantage * (near + 4) >= d.info.blocks and d.info.count > 0


@inline
def add_square(axis: Record, x: Lanes, centers: Lanes, periodic: bool, distance2: Lanes) -> Lanes:
    """`distance2` plus one input's share of a squared distance. Either x or `centers` may be a scalar."""
    step = (offset(axis, x, centers) if periodic else x - centers) * axis.inverse_width
    return fma(step, step, distance2)


@inline
def _measure_within(
    d: Dictionary, x: Array, f: Features, limit: float, reach2: float, periodic: bool
) -> tuple[int, Lanes]:
    """Shortlist blocks in f, and write their squared distances. Returns the count, and each lane's least."""
    count, least = UNSIFTED, splat(np.inf)
    if d.info.blocks >= FEWEST_BLOCKS:
        count = sift(d.scratch, d.scale, d.centers, d.info.blocks, x, limit, reach2, f.blocks)
    if count == UNSIFTED:
        count = _shortlist(d, x, f, limit, periodic)
    for k in range(count):
        block, distance2 = f.blocks[k], splat(0.0)
        for i in range(len(x)):
            centers = load(d.centers, (block, COORDINATES + i))
            distance2 = add_square(d.scale.axes[i], x[i], centers, periodic, distance2)
        distance2 = minimum(distance2, FAR) + load(d.centers, (block, VACANCY))
        store(f.values, k, distance2)
        least = minimum(least, distance2)
    return count, least


@inline
def _measure(d: Dictionary, x: Array, f: Features, reach2: float) -> tuple[int, float]:
    """List in f, with their squared distances, all blocks within `reach2` of the least. Returns the count and least."""
    limit = d.info.spacing2 + reach2
    while True:  # Once is enough, unless x is far enough from all centres to become one.
        # Each branch is compiled for what it knows. Over so few inputs, a loop costs as much as the work in it.
        if d.scale.info.periodic:
            count, least = _measure_within(d, x, f, limit, reach2, True)
        elif len(x) == 2:
            count, least = _measure_within(d, x[:2], f, limit, reach2, False)
        elif len(x) == 3:
            count, least = _measure_within(d, x[:3], f, limit, reach2, False)
        elif len(x) == 4:
            count, least = _measure_within(d, x[:4], f, limit, reach2, False)
        else:
            count, least = _measure_within(d, x, f, limit, reach2, False)
        nearest2 = smallest(least)
        needed = min(nearest2 + reach2, FAR)
        if needed <= limit or count == d.info.blocks:
            return count, nearest2
        limit = needed


@inline
def _keep_near(f: Features, measured: int, nearest2: float, needed: float) -> int:
    """Drop from f the blocks with no squared distance up to `needed`, and note the nearest. Returns the count left."""
    count = nearest = nearest_lanes = 0
    for k in range(measured):
        block, distance2 = f.blocks[k], load(f.values, k)
        f.blocks[np.uint64(count)] = block
        store(f.values, count, distance2)
        count += at_most(distance2, needed) != 0
        lanes = at_most(distance2, nearest2)
        nearest, nearest_lanes = block if lanes else nearest, lanes if lanes else nearest_lanes
    f.info.nearest = nearest * LANES + first_lane(nearest_lanes) if count else 0
    return count


@inline
def window(d: Dictionary, nearest2: Lanes) -> tuple[Lanes, Lanes]:
    """From the least squared distance, those at which a kernel value is 1, and beyond which it is 0."""
    shift = nearest2 if d.info.normalize else splat(0.0)
    return shift, minimum(minimum(nearest2 + d.info.reach2, FAR), shift - 2.0 * math.log(FAINTEST))


@inline
def exponent(distance2: Lanes, shift: Lanes) -> Exponent:
    """What `gaussians` needs first."""
    return split_exponent((shift - distance2) * (0.5 * LOG2_E))


@inline
def gaussians(power: Exponent, distance2: Lanes, limit: Lanes) -> Lanes:
    """Kernel values in a `window`, from their `exponent`."""
    return zero_if_above(power_of_two(power), distance2, limit)


@inline
def locate_inline(d: Dictionary, x: Array, f: Features) -> None:
    """Write the features of x to f. The dictionary does not change."""
    measured, nearest2 = _measure(d, x, f, d.info.reach2)
    count = _keep_near(f, measured, nearest2, min(nearest2 + d.info.reach2, FAR))
    shift, limit = window(d, splat(nearest2))
    mass = energy = splat(0.0)
    for k in range(count):
        distance2 = load(f.values, k)
        kernel = gaussians(exponent(distance2, shift), distance2, limit)
        mass, energy = mass + kernel, fma(kernel, kernel, energy)
        store(f.values, k, kernel)
    factor = 1.0 / total(mass) if d.info.normalize and count else 1.0
    for k in range(count):
        store(f.values, k, load(f.values, k) * factor)
    f.info.count, f.info.distance2, f.info.energy = count, nearest2, total(energy) * factor * factor


@outline
def locate(d: Dictionary, x: Array, f: Features) -> None:
    """`locate_inline` as a call: a little slower, and much quicker to compile. For all but the hottest path."""
    locate_inline(d, x, f)


@inline
def distance(d: Dictionary, x: Array, f: Features) -> float:
    """The distance from x to the nearest centre, in widths; f is overwritten."""
    return np.inf if leaves_constant(d.scale, x) else math.sqrt(_measure(d, x, f, 0.0)[1])


@inline
def copy_features(source: Features, target: Features) -> None:
    """`target = source`."""
    for k in range(source.info.count):
        target.blocks[k] = source.blocks[k]
        store(target.values, k, load(source.values, k))
    target.info.count, target.info.energy = source.info.count, source.info.energy
