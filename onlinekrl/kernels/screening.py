"""The greedy actions of a batch, found in single precision wherever that cannot change the answer.

The rows lie in the SIMD lanes, so that each centre is read once for `SINGLES` of them. A row is decided only if its
best action leads by more than a bound on every error, the exact path's own rounding included. The caller sends the
other rows down that path. So a batch gives exactly what its rows give.

Lengths here are in units that make a kernel value 2^-(distance^2).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import COORDINATES, VACANCY, Dictionary, Features, batch_pays
from onlinekrl.native.compiler import allocating, inline
from onlinekrl.native.lanes import (
    LANES,
    SINGLES,
    Lanes,
    at_most,
    fma,
    list_within,
    load,
    maximum,
    minimum,
    rough_exp2,
    scratch_rows,
    shortest,
    splat,
    splat_single,
    sqrt,
    store,
    total,
    zero_if_above,
)
from onlinekrl.native.memory import Array

UNIT2 = 0.5 / math.log(2.0)  # A squared width.
ROUNDING = 2.0**-24
DEPTH = 36.0  # Kernel values under 2^-DEPTH are left out, and counted as error.
AT_ONCE = 4  # The centres, or the actions, whose sums are kept in registers together.
RUN = 64  # The terms that are summed apart, which keeps rounding errors from piling up.
ADVANTAGE = 8  # About how many blocks are screened in the time that the exact path takes for one.
ORIGIN, GAIN, PERIOD = range(3)

Weights = Callable[[Any, int, int], tuple[Lanes, Lanes]]
"""`(source, block, action)` gives one block of an action's weights: its own part, and one that all actions share."""


class Sketch(NamedTuple):
    """A policy in single precision, with room for the work on `SINGLES` rows."""

    frame: Array  # (3, inputs): a coordinate is (input - origin) * gain. A period is in coordinates, or 0.
    priors: Array  # Each action's score where no kernel reaches, less the first's.
    centers: Array  # (inputs + 1, slots and more): coordinates, then 0, or inf for a vacant slot.
    weights: Array  # (rows, slots and more): a bound on the other rows, then each later action's less the first's.
    points: Array  # (inputs, SINGLES)
    distances: Array  # (slots, SINGLES), squared.
    near: Array  # The slots that reach any of the rows.
    kernels: Array  # (RUN, SINGLES)
    scores: Array  # (rows, SINGLES)


@allocating
def new_sketch(blocks: int, origin: Array, n_actions: int) -> Sketch:
    """For inputs that are in widths and do not wrap, and priors of 0. Precision is best near `origin`."""
    n, rows = len(origin), 1 + (n_actions + AT_ONCE - 2) // AT_ONCE * AT_ONCE
    frame = np.empty((3, n))
    for i in range(n):
        frame[ORIGIN, i], frame[GAIN, i], frame[PERIOD, i] = origin[i], math.sqrt(UNIT2), 0.0
    slots = blocks * LANES
    policy = scratch_rows(n + 1 + rows, (blocks | 1) * LANES, np.float32)  # An odd length spreads rows over the cache.
    work = scratch_rows(n + RUN + rows + slots, SINGLES, np.float32)
    points, kernels, scores, distances = work[:n], work[n : n + RUN], work[n + RUN : -slots], work[-slots:]
    centers, weights, near = policy[: n + 1], policy[n + 1 :], np.empty(slots, np.uint32)
    return Sketch(frame, np.zeros(n_actions), centers, weights, points, distances, near, kernels, scores)


@inline
def copy_centers(s: Sketch, centers: Array, first: int) -> None:
    """Take the coordinates from row `first` on of each block. Rows before it are those of a `Dictionary`."""
    n = len(s.points)
    for block in range(len(s.near) // LANES):
        for i in range(n):
            coordinates = (load(centers, (block, first + i)) - s.frame[ORIGIN, i]) * s.frame[GAIN, i]
            store(s.centers, (i, block * LANES), coordinates)
        store(s.centers, (n, block * LANES), load(centers, (block, VACANCY)) if first else splat(0.0))


@inline
def _copy_weights(s: Sketch, weights: Weights, source: Any) -> float:
    """Keep the differences between actions, and return the sum of their bounds.

    A bound includes a little of what the differences leave out, because the exact path's rounding grows with that.
    """
    rows, sizes = len(s.scores), splat(0.0)
    for block in range(len(s.near) // LANES):
        (first, shared), size = weights(source, block, 0), splat(0.0)
        for action in range(1, rows):
            lead = weights(source, block, action)[0] - first if action < len(s.priors) else splat(0.0)
            store(s.weights, (action, block * LANES), lead)
            size = maximum(size, abs(lead))
        size = fma(abs(first) + abs(shared), 1e-6, size)
        store(s.weights, (0, block * LANES), size)
        sizes = sizes + size
    return total(sizes)


@inline
def _take_rows(s: Sketch, batch: Array, first: int) -> Lanes:
    """Fill the lanes from row `first` on. Returns the norms that set their coordinates' rounding."""
    for i in range(len(s.points)):
        origin, gain = s.frame[ORIGIN, i], s.frame[GAIN, i]
        for lane in range(SINGLES):
            s.points[i, lane] = (batch[np.uint64(min(first + lane, len(batch) - 1)), i] - origin) * gain
    size2 = splat_single(0.0)
    for i in range(len(s.points)):
        size = abs(load(s.points, i)) + s.frame[PERIOD, i]
        size2 = fma(size, size, size2)
    return sqrt(size2)


@inline
def _add_square(gap: Lanes, period: float, distance2: Lanes) -> Lanes:
    if period > 0.0:
        gap = shortest(gap, period)
    return fma(gap, gap, distance2)


@inline
def _measure(s: Sketch, periodic: bool) -> Lanes:
    """Write the squared distances, and return the least."""
    n, least = len(s.points), splat_single(np.inf)
    for group in range(len(s.near) // AT_ONCE):
        centers, j = s.centers, AT_ONCE * group
        a, b = splat_single(centers[n, j]), splat_single(centers[n, j + 1])
        c, d = splat_single(centers[n, j + 2]), splat_single(centers[n, j + 3])
        for i in range(n):
            x, period = load(s.points, i), s.frame[PERIOD, i] if periodic else 0.0
            a, b = _add_square(x - centers[i, j], period, a), _add_square(x - centers[i, j + 1], period, b)
            c, d = _add_square(x - centers[i, j + 2], period, c), _add_square(x - centers[i, j + 3], period, d)
        store(s.distances, j, a)
        store(s.distances, j + 1, b)
        store(s.distances, j + 2, c)
        store(s.distances, j + 3, d)
        least = minimum(minimum(minimum(a, b), minimum(c, d)), least)
    return least


@inline
def _exponentiate(s: Sketch, slots: Array, shift: Lanes, inner: Lanes, outer: Lanes) -> tuple[Lanes, Lanes]:
    """Write some slots' kernel values, which are 0 beyond `outer`.

    Returns bounds on the size of a score's terms: of them all, and of those beyond `inner`, which may not belong.
    """
    mass = doubt = splat_single(0.0)
    for k in range(len(slots)):
        distance2, size = load(s.distances, slots[k]), s.weights[0, slots[k]]
        kernel = zero_if_above(rough_exp2(shift - distance2), distance2, outer)
        store(s.kernels, k, kernel)
        mass, doubt = fma(kernel, size, mass), fma(zero_if_above(kernel, inner, distance2), size, doubt)
    return mass, doubt


@inline
def _weigh(s: Sketch, slots: Array) -> None:
    """Add those slots' terms to the scores."""
    for row in range(1, len(s.scores), AT_ONCE):
        a = b = c = d = splat_single(0.0)
        for k in range(len(slots)):
            kernel, slot = load(s.kernels, k), slots[k]
            a, b = fma(kernel, s.weights[row, slot], a), fma(kernel, s.weights[row + 1, slot], b)
            c, d = fma(kernel, s.weights[row + 2, slot], c), fma(kernel, s.weights[row + 3, slot], d)
        store(s.scores, row, load(s.scores, row) + a)
        store(s.scores, row + 1, load(s.scores, row + 1) + b)
        store(s.scores, row + 2, load(s.scores, row + 2) + c)
        store(s.scores, row + 3, load(s.scores, row + 3) + d)


@inline
def _rank(s: Sketch) -> tuple[Lanes, Lanes]:
    """The best action, and its lead over the next."""
    choice, best, second = splat_single(0.0), splat_single(0.0), splat_single(-np.inf)
    for action in range(1, len(s.priors)):
        score = load(s.scores, action) + s.priors[action]
        choice = maximum(choice, zero_if_above(splat_single(action), best, score))
        best, second = maximum(best, score), maximum(second, minimum(best, score))
    return choice, best - second


@inline
def decide(
    s: Sketch, weights: Weights, source: Any, reach2: float, normalize: bool, batch: Array, choices: Array
) -> None:
    """Write the choices that are certain. `reach2` and `normalize` are as in a `Dictionary`."""
    left_out = 2.0 ** (1.0 - DEPTH) * _copy_weights(s, weights, source) + 1e-30  # The last term covers underflow.
    arithmetic = 4e-6 + ROUNDING * (DEPTH + RUN + len(s.near) / RUN + 8.0)  # A term's relative error, but for `blur`.
    prior, periodic = 0.0, False
    for action in range(len(s.priors)):
        prior = max(prior, abs(s.priors[action]))
    for i in range(len(s.points)):
        periodic |= s.frame[PERIOD, i] > 0.0
    for first in range(0, len(batch), SINGLES):
        size, nearest2 = _take_rows(s, batch, first), _measure(s, periodic)
        shift = nearest2 if normalize else splat_single(0.0)
        limit = minimum(nearest2 + UNIT2 * reach2, shift + DEPTH)
        # The error of a squared distance up to `limit`. The limit has one as large.
        blur = fma(size * 8.0, sqrt(limit + 1.0), (limit + 1.0) * (len(s.points) + 10.0)) * ROUNDING
        inner, outer = limit - 2.0 * blur, limit + 2.0 * blur
        count, mass, doubt = list_within(s.distances, outer, s.near), splat_single(prior), splat_single(left_out)
        for row in range(len(s.scores)):
            store(s.scores, row, splat_single(0.0))
        for k in range(0, count, RUN):
            slots = s.near[k : min(k + RUN, count)]
            more_mass, more_doubt = _exponentiate(s, slots, shift, inner, outer)
            mass, doubt = mass + more_mass, doubt + more_doubt
            _weigh(s, slots)
        choice, lead = _rank(s)
        error = fma(mass, blur + arithmetic, doubt)  # Of any one score.
        sure = at_most(error * 2.1, lead) & at_most(blur, 0.01) & at_most(mass, 1e37)
        store(s.scores, 0, choice)
        for lane in range(min(SINGLES, len(batch) - first)):
            if sure >> lane & 1:
                choices[first + lane] = int(s.scores[0, lane])


@allocating
def screen_dictionary(
    d: Dictionary, f: Features, weights: Weights, source: Any, n_actions: int, batch: Array, choices: Array
) -> None:
    """Screen a policy over a dictionary, unless so few of its blocks reach a row that the exact path is faster."""
    blocks, middle = d.info.blocks, batch[len(batch) // 2]
    if not batch_pays(d, middle, f, ADVANTAGE):
        return
    s = new_sketch(blocks, middle, n_actions)
    for i in range(len(middle)):
        axis = d.scale.axes[i]
        s.frame[GAIN, i] *= axis.inverse_width
        if axis.period > 0.0:
            s.frame[ORIGIN, i], s.frame[PERIOD, i] = 0.0, axis.period * s.frame[GAIN, i]
    copy_centers(s, d.centers, COORDINATES)
    decide(s, weights, source, d.info.reach2, d.info.normalize, batch, choices)
