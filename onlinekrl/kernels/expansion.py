"""A fitted value function (equation 32 of Xu, Hu and Lu 2007): Q(x, a) = prior[a] + sum_j weights[a, j] k(x, centre j).

Kernels act on points: an observation less an origin, in widths. A periodic input becomes two coordinates, on a circle
whose circumference is its period, because a Gaussian of the wrapped distance is not a Mercer kernel.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.gaussian import Falloff, gaussian
from onlinekrl.kernels.nearest import measure, nearest_slot, squared_distances
from onlinekrl.kernels.periodic import on_circle
from onlinekrl.native import lanes
from onlinekrl.native.compiler import batch, inline
from onlinekrl.native.lanes import LANES, Lanes, fma, load, splat, store
from onlinekrl.native.memory import Array, zeros

GAUSSIAN, MATERN, CUSTOM = range(3)
_LARGEST_EXPONENT = 230.0  # Kernel values under 1e-100 are zero, so that no product of two is subnormal.
FALLOFF = Falloff(False, math.inf, 2.0 * _LARGEST_EXPONENT)
_NOWHERE = 1e150  # The coordinates of the lanes that hold no centre.


class Axes(NamedTuple):
    """How each input becomes coordinates."""

    origin: Array
    inverse_width: Array  # 0 for an input that never varied.
    period: Array  # 0 for an input that does not wrap.
    low: Array  # An input is held within its low and high.
    high: Array


def new_axes(period: Array) -> Axes:
    """Axes that ignore every input and limit none."""
    size = len(period)
    return Axes(zeros(size), zeros(size), np.array(period, float), np.full(size, -np.inf), np.full(size, np.inf))


def n_coordinates(axes: Axes) -> int:
    """The length of a point."""
    return len(axes.period) + int(np.count_nonzero(axes.period))


@inline
def embed(axes: Axes, x: Array, point: Array) -> float:
    """Write the point of the observation x. Returns the squared distance, in widths, by which x is past the limits."""
    excess, extra = 0.0, len(x)
    for i in range(len(x)):
        if axes.period[i] > 0.0:
            radius, (cos, sin) = axes.period[i] / math.tau * axes.inverse_width[i], on_circle(x[i], axes.period[i])
            point[i], point[extra] = radius * cos, radius * sin
            extra += 1
        else:
            held = min(max(x[i], axes.low[i]), axes.high[i])
            point[i] = (held - axes.origin[i]) * axes.inverse_width[i]
            excess += ((x[i] - held) * axes.inverse_width[i]) ** 2
    return excess


@inline
def _kernels(kind: int, squared: Lanes) -> Lanes:
    """From squared distances. The Matern kernel has smoothness 5/2."""
    if kind == MATERN:
        r = lanes.sqrt(5.0 * squared)
        value = lanes.exp2(r * -lanes.LOG2_E) * fma(fma(r, 1.0 / 3.0, 1.0), r, 1.0)
        return lanes.zero_if_above(value, r, _LARGEST_EXPONENT)
    return gaussian(squared, 0.0, FALLOFF.horizon2)


@inline
def kernel_row(kind: int, point: Array, centers: Array, blocks: int, row: Array) -> None:
    """Write k(point, centre) for the first `blocks` blocks of packed centres."""
    for block in range(blocks):
        store(row, block, squared_distances(point, centers, block, None, False))
    for block in range(blocks):  # Apart, each loop's chain of waits is short enough to overlap the next turn's.
        store(row, block, _kernels(kind, load(row, block)))


@inline
def weigh(row: Array, weights: Array, blocks: int, out: Array) -> None:
    """Write each action's weighted sum of a kernel row."""
    for action in range(len(out)):
        total = splat(0.0)
        for block in range(blocks):
            total = fma(load(row, block), load(weights, (action, block)), total)
        out[action] = lanes.total(total)


@batch
def pack(points: Array) -> Array:
    """Points of shape (count, coordinates) as centres of shape (blocks, coordinates, LANES)."""
    centers = np.empty((-(-len(points) // LANES), points.shape[1], LANES))
    for block in range(len(centers)):
        for i in range(points.shape[1]):
            for lane in range(LANES):
                j = block * LANES + lane
                centers[block, i, lane] = points[j, i] if j < len(points) else _NOWHERE
    return centers


def pack_weights(weights: Array) -> Array:
    """Weights of shape (actions, count) in the shape (actions, blocks, LANES)."""
    packed = zeros(len(weights), -(-weights.shape[1] // LANES), LANES)
    packed.reshape(len(weights), -1)[:, : weights.shape[1]] = weights
    return packed


@batch
def embed_all(axes: Axes, obs: Array, points: Array) -> None:
    """`embed` for each row."""
    for i in range(len(obs)):
        embed(axes, obs[i], points[i])


@batch
def kernel_rows(kind: int, points: Array, centers: Array, rows: Array) -> None:
    """`kernel_row` for each point."""
    for i in range(len(points)):
        kernel_row(kind, points[i], centers, len(centers), rows[i])


@batch
def weigh_all(kind: int, points: Array, centers: Array, weights: Array, out: Array) -> None:
    """Each action's weighted sum at each point, without keeping the kernel rows."""
    row = np.empty((len(centers), LANES))
    for i in range(len(points)):
        kernel_row(kind, points[i], centers, len(centers), row)
        weigh(row, weights, len(centers), out[i])


@batch
def nearest_all(points: Array, centers: Array, out: Array) -> None:
    """The index of each point's nearest centre."""
    row = np.empty((len(centers), LANES))
    for i in range(len(points)):
        out[i] = nearest_slot(row, None, len(row), measure(points[i], centers, None, False, None, len(row), row))


@functools.cache
def prepare() -> None:
    """Compile what a fit runs, or load it from the cache, so that no step of a control loop has to."""
    points, weights = zeros(1, 1), zeros(1, 1, LANES)
    embed_all(new_axes(zeros(1)), points, points)
    kernel_rows(GAUSSIAN, points, pack(points), weights)
    weigh_all(GAUSSIAN, points, pack(points), weights, points)
    nearest_all(points, pack(points), zeros(1, dtype=np.int64))
