"""Adding centres to a dictionary, and replacing them once it is full.

The owner's numbers for each centre live in `rows`, shaped (blocks, rows, LANES), and move with their centres.
"""

import numpy as np

from onlinekrl.kernels.dictionary import COORDINATES, LAST_USED, MIDDLES, Dictionary
from onlinekrl.kernels.features import Features, box_gaps
from onlinekrl.kernels.nearest import VACANCY
from onlinekrl.kernels.periodic import wrap
from onlinekrl.kernels.scale import widen
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, at_most, first_lane, load, smallest, store
from onlinekrl.native.memory import Array


@inline
def mark_used(d: Dictionary, f: Features) -> None:
    """Note that the centre nearest a located state is in use, which puts it last in line to be replaced."""
    if f.info.count:
        d.centers[f.info.nearest // LANES, LAST_USED, f.info.nearest % LANES] = d.scale.info.clock


@inline
def _vacant(d: Dictionary, block: int) -> int:
    return at_most(1.0, load(d.centers, (block, VACANCY)))


@outline
def _fit_box(d: Dictionary, block: int) -> None:
    centers, boxes, group, place = d.centers, d.boxes, block // LANES, block % LANES
    vacant = load(centers, (block, VACANCY))
    boxes[group, VACANCY, place] = vacancy = smallest(vacant)
    for i in range(centers.shape[1] - COORDINATES if vacancy == 0.0 else 0):
        values = load(centers, (block, COORDINATES + i))
        low, high = smallest(vacant + values), -smallest(vacant - values)
        boxes[group, MIDDLES + 2 * i, place] = middle = 0.5 * (low + high)
        boxes[group, MIDDLES + 2 * i + 1, place] = max(high - middle, middle - low)


@inline
def _evict(d: Dictionary) -> int:
    """Vacate the slot whose centre has gone longest without being the nearest, widen the kernels, and return it."""
    block, oldest = 0, np.inf
    for candidate in range(d.info.blocks):
        used = smallest(load(d.centers, (candidate, LAST_USED)))
        if used < oldest:
            block, oldest = candidate, used
    age = max(d.scale.info.clock - oldest, d.info.capacity)
    widen(d.scale, 1.0 + d.info.steady_widening + d.info.urgent_widening / age)
    lane = first_lane(at_most(load(d.centers, (block, LAST_USED)), oldest))
    d.centers[block, VACANCY, lane] = d.centers[block, LAST_USED, lane] = np.inf
    _fit_box(d, block)
    return block * LANES + lane


@inline
def _split(d: Dictionary, rows: Array, block: int, empty: int) -> None:
    """Move to the block `empty` the upper half of a full block, along its longest side."""
    longest, length = 0, -1.0
    for i in range(len(d.scale.axes)):
        side = d.boxes[block // LANES, MIDDLES + 2 * i + 1, block % LANES] * d.scale.axes[i].inverse_width
        if side > length:
            longest, length = i, side
    for row in range(d.centers.shape[1]):
        store(d.centers, (empty, row), load(d.centers, (block, row)))
    for row in range(rows.shape[1]):
        store(rows, (empty, row), load(rows, (block, row)))
    for lane in range(LANES):
        value, rank = d.centers[block, COORDINATES + longest, lane], 0
        for other in range(LANES):
            rival = d.centers[block, COORDINATES + longest, other]
            rank += rival < value or (rival == value and other < lane)
        loser = empty if rank < LANES // 2 else block
        d.centers[loser, VACANCY, lane] = d.centers[loser, LAST_USED, lane] = np.inf
    _fit_box(d, block)
    _fit_box(d, empty)


@inline
def _choose_block(d: Dictionary, x: Array, f: Features, rows: Array) -> tuple[int, int]:
    """A block near x with a vacant slot, and the offshoot of the nearest centre's block if that had to be split."""
    home = offshoot = f.info.nearest // LANES
    while True:
        best, least, empty = -1, np.inf, d.info.blocks
        for block in range(d.info.blocks):
            if block % LANES == 0:
                group = block // LANES
                store(f.values, 0, box_gaps(d, x, group) + load(d.boxes, (group, VACANCY)))
            gap2 = f.values[0, block % LANES]
            if gap2 == np.inf:
                empty = block
            elif gap2 < least and _vacant(d, block):
                best, least = block, gap2
        if empty == len(d.centers) or least <= d.info.spacing2:
            return best, offshoot
        if _vacant(d, home):
            return best if offshoot != home else home, offshoot
        _split(d, rows, home, empty)
        d.info.blocks, offshoot = max(d.info.blocks, empty + 1), empty


@outline
def admit(d: Dictionary, x: Array, f: Features, rows: Array) -> tuple[int, int]:
    """Make x, just located into f, a centre. The caller fills its slot of `rows`.

    Returns that slot, and the block that took half of the nearest centre's block (that block itself if none did).

    A full dictionary drops its stalest centre first and widens its kernels, so the capacity sets the resolution.
    Every feature vector is out of date afterwards. If the dictionary is packed, `rows` is not touched.
    """
    slot = d.info.count
    if d.info.count == d.info.capacity:
        slot = _evict(d)
    else:
        d.info.count += 1
    block, offshoot = (slot // LANES, f.info.nearest // LANES) if d.info.packed else _choose_block(d, x, f, rows)
    lane = first_lane(_vacant(d, block))
    d.centers[block, VACANCY, lane], d.centers[block, LAST_USED, lane] = 0.0, d.scale.info.clock
    for i in range(len(x)):
        d.centers[block, COORDINATES + i, lane] = wrap(x[i], d.scale.axes[i].period)
    _fit_box(d, block)
    d.info.blocks = max(d.info.blocks, block + 1)
    return block * LANES + lane, offshoot


@outline
def clear(d: Dictionary) -> None:
    """Drop every centre."""
    d.info.count = d.info.blocks = 0
    for block in range(len(d.centers)):
        d.boxes[block // LANES, VACANCY, block % LANES] = np.inf
        for lane in range(LANES):
            d.centers[block, VACANCY, lane] = d.centers[block, LAST_USED, lane] = np.inf
