"""A coarse copy of a large dictionary, in small integers, that rules out blocks before their centres are read.

Finding the blocks near a state takes as long as fetching what is compared with it. The copy has each block's box in 16
bits and, if there are many inputs, each centre in 8. Its rounding is allowed for, so it hides no centre and changes no
result. It is not saved: it is built when it is first needed.

`centers` is that of a `Dictionary`: a block's first row is 0 for a live slot, and its last rows are the coordinates.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.kernels.scale import Scale, wrap
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import (
    LANES,
    SINGLES,
    Lanes,
    at_most,
    first_lane,
    fma,
    load,
    maximum,
    minimum,
    shortest,
    smallest,
    splat_single,
    store,
)
from onlinekrl.native.memory import Array, Record, record, zeros

FEWEST_BLOCKS = 128  # A smaller dictionary has no sieve.
FEWEST_INPUTS = 5  # For copying the centres. With fewer, boxes leave little to rule out.
FEWEST_ROWS = 6144  # Blocks times inputs. Fewer stay in the second-level cache, and are as fast to read in full.
LARGEST_CODE, BYTE = 32000.0, 256.0  # A 16-bit code counts steps from the origin, and an 8-bit one `BYTE`s of them.
HEADROOM = 1.25  # The codes cover this many times the centres' range.
BLURRIEST = 0.5  # In widths. Codes with a larger error, as a wild centre gives them, rule out too little to be used.
UNSIFTED = -1
ORIGIN, STEP = range(2)
POINT, PERIOD, FINE, COARSE = range(4)


class Sieve(NamedTuple):
    """Nothing in it holds unless `info.built`."""

    info: Record
    frame: Array  # (2, inputs): a coordinate is origin + code * step.
    boxes: Array  # (groups, 2 inputs, SINGLES): a middle and a half-extent for each input, and a lane for each block.
    occupied: Array  # For each group, a bit for each block that has a centre.
    centers: Array  # (pairs of blocks, inputs + 1, SINGLES): codes, then 1 for a live slot. It may have no pairs.
    query: Array  # (4, inputs), in widths: a state less the origin, a period or 0, and minus each code's step.
    notes: Array  # The groups that have a near box, with a bit for each; then the pairs that were measured.
    distances: Array  # (pairs of blocks, SINGLES), squared.


def new_sieve(blocks: int, n_inputs: int) -> Sieve:
    """For a dictionary with room for `blocks`."""
    groups = math.ceil(blocks / SINGLES) if blocks >= FEWEST_BLOCKS else 0
    pairs = groups * SINGLES // 2 if blocks * n_inputs >= FEWEST_ROWS and n_inputs >= FEWEST_INPUTS else 0
    return Sieve(
        record(built=False),
        zeros(2, n_inputs),
        zeros(groups, 2 * n_inputs, SINGLES, dtype=np.int16),
        zeros(groups, dtype=np.int64),
        zeros(pairs, n_inputs + 1, SINGLES, dtype=np.int8),
        zeros(4, n_inputs, dtype=np.float32),
        zeros(groups + pairs, dtype=np.int64),
        zeros(pairs, SINGLES, dtype=np.float32),
    )


def discard_sieves(state: tuple[Any, ...]) -> None:
    """Have every sieve in a nested tuple built again. This must follow any change to centres but those of `growth`."""
    if isinstance(state, Sieve):
        state.info["built"] = False
    for part in state:
        if isinstance(part, tuple):
            discard_sieves(part)


@inline
def extent(centers: Array, block: int, row: int) -> tuple[float, float]:
    """The least and the greatest of one row's values for a block's live slots."""
    values, vacant = load(centers, (block, row)), load(centers, (block, 0))
    return smallest(vacant + values), -smallest(vacant - values)


@outline
def copy_block(s: Sieve, centers: Array, block: int) -> None:
    """Bring one block up to date. If it has left the codes' range, the whole sieve must be built again."""
    n, (group, place), live = s.frame.shape[1], divmod(block, SINGLES), at_most(load(centers, (block, 0)), 0.0)
    s.occupied[group] = s.occupied[group] & ~(1 << place) | (live != 0) << place
    pair, half = block // 2, block % 2 * LANES
    for lane in range(LANES if len(s.centers) else 0):
        s.centers[pair, n, half + lane] = live >> lane & 1
    for i in range(n if live else 0):
        origin, rate, row = s.frame[ORIGIN, i], 1.0 / s.frame[STEP, i], centers.shape[1] - n + i
        low, high = extent(centers, block, row)
        low, high = (low - origin) * rate, (high - origin) * rate
        if max(-low, high) > LARGEST_CODE:
            s.info.built = False
            return
        s.boxes[group, 2 * i, place] = middle = np.rint(0.5 * (low + high))
        s.boxes[group, 2 * i + 1, place] = np.ceil(max(high - middle, middle - low))
        for lane in range(LANES if len(s.centers) else 0):
            if live >> lane & 1:
                s.centers[pair, i, half + lane] = np.rint((centers[block, row, lane] - origin) * (rate / BYTE))


@outline
def _build(s: Sieve, centers: Array, blocks: int) -> None:
    n = s.frame.shape[1]
    for i in range(n):
        low, high = np.inf, -np.inf
        for block in range(blocks):
            least, greatest = extent(centers, block, centers.shape[1] - n + i)
            low, high = min(low, least), max(high, greatest)
        s.frame[ORIGIN, i] = origin = 0.5 * (low + high)
        s.frame[STEP, i] = max(high - origin, origin - low, 1e-300) * (HEADROOM / LARGEST_CODE)
    s.info.built = True
    for block in range(len(centers)):
        copy_block(s, centers, block)


@inline
def _aim(s: Sieve, scale: Scale, x: Array) -> tuple[float, float]:
    """Set the query. Returns bounds on the error of a distance from it, in widths: to a box, and to a centre."""
    rounding = steps2 = 0.0
    for i in range(len(x)):
        axis = scale.axes[i]
        point = (wrap(x[i], axis.period) - s.frame[ORIGIN, i]) * axis.inverse_width
        gain, period = s.frame[STEP, i] * axis.inverse_width, axis.period * axis.inverse_width
        s.query[POINT, i], s.query[PERIOD, i] = point, period if period > 1e-6 else 0.0
        s.query[FINE, i], s.query[COARSE, i] = -gain, -BYTE * gain
        rounding += 1e-6 * (2.0 + abs(point) + 2.0 * LARGEST_CODE * gain + period)
        rounding += 1e-15 * abs(x[i]) * axis.inverse_width if period > 0.0 else 0.0  # Of taking off whole turns.
        steps2 += gain * gain
    return rounding, rounding + 0.5 * BYTE * math.sqrt(steps2)


@inline
def _widened(distance2: float, error: float) -> float:
    """The most that a squared distance can be by one measure, exact or coarse, if it is `distance2` by the other."""
    return (math.sqrt(distance2) + error) ** 2 * (1.0 + 1e-4)


@inline
def _away(s: Sieve, i: int, codes: Lanes, kind: int, periodic: bool) -> Lanes:
    """The query less some coordinates along input i, in widths. The codes are `FINE` or `COARSE`."""
    away = fma(codes, s.query[kind, i], s.query[POINT, i])
    return shortest(away, s.query[PERIOD, i]) if periodic and s.query[PERIOD, i] > 0.0 else away


@inline
def _near_boxes(s: Sieve, n: int, blocks: int, limit: float, listed: Array, periodic: bool) -> int:
    count = hits = 0
    for group in range((blocks + SINGLES - 1) // SINGLES):  # No branch here: it could not be predicted.
        gap2 = splat_single(0.0)
        for i in range(n):
            away = abs(_away(s, i, load(s.boxes, (group, 2 * i)), FINE, periodic))
            gap = maximum(fma(load(s.boxes, (group, 2 * i + 1)), s.query[FINE, i], away), 0.0)
            gap2 = fma(gap, gap, gap2)
        near = at_most(gap2, limit)
        s.notes[np.uint64(hits)] = group << SINGLES | near
        hits += near != 0
    for k in range(hits):
        group = s.notes[k] >> SINGLES
        near = s.notes[k] & s.occupied[group]
        while near:
            listed[np.uint64(count)] = group * SINGLES + first_lane(near)
            count += 1
            near &= near - 1
    return count


@inline
def _measure_pairs(s: Sieve, listed: Array, count: int, periodic: bool) -> tuple[int, float]:
    """Note the pairs that hold the listed blocks, and their squared distances. Returns their count, and the least."""
    n, pairs, last, least = s.frame.shape[1], 0, -1, splat_single(np.inf)
    for k in range(count):
        s.notes[np.uint64(pairs)] = pair = listed[k] // 2
        pairs, last = pairs + (pair != last), pair
    for k in range(pairs):
        pair = s.notes[k]
        distance2 = fma(load(s.centers, (pair, n)), -1e38, 1e38)
        for i in range(n):
            away = _away(s, i, load(s.centers, (pair, i)), COARSE, periodic)
            distance2 = fma(away, away, distance2)
        store(s.distances, k, distance2)
        least = minimum(least, distance2)
    return pairs, smallest(least)


@inline
def _near_centers(s: Sieve, pairs: int, limit: float, listed: Array) -> int:
    count = 0
    for k in range(pairs):
        near, first = at_most(load(s.distances, k), limit), 2 * s.notes[k]
        for half in range(2):
            if count < len(listed):  # The last pair may have only one block.
                listed[np.uint64(count)] = first + half
            count += near >> half * LANES & (1 << LANES) - 1 != 0
    return count


@outline
def sift(s: Sieve, scale: Scale, centers: Array, blocks: int, x: Array, limit: float, reach2: float, out: Array) -> int:
    """List in `out`, in order, some of the first `blocks`. Returns their count, or `UNSIFTED` if x is too blurred.

    If the list's least squared distance plus `reach2` is within `limit`, it has every centre up to that sum.
    """
    if not s.info.built:
        _build(s, centers, blocks)
    box_error, center_error = _aim(s, scale, x)
    if not (box_error < BLURRIEST and limit < 1e30):
        return UNSIFTED
    periodic, loose = scale.info.periodic, _widened(limit, box_error)
    if periodic:
        count = _near_boxes(s, len(x), blocks, loose, out, True)
    elif len(x) == 2:
        count = _near_boxes(s, 2, blocks, loose, out, False)
    else:
        count = _near_boxes(s, len(x), blocks, loose, out, False)
    if len(s.centers) and count * len(x) >= FEWEST_ROWS and center_error < BLURRIEST:
        pairs, least = _measure_pairs(s, out, count, True) if periodic else _measure_pairs(s, out, count, False)
        needed = _widened(least, center_error)
        if least <= _widened(max(limit - reach2, 0.0), center_error):  # Otherwise only the nearest is of any use.
            needed = min(needed + reach2, limit)
        count = _near_centers(s, pairs, _widened(needed, center_error), out)
    return count
