"""The posterior's mean, for compiled code."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.expansion import GAUSSIAN, Axes, embed, kernel_row, n_coordinates, new_axes, pack, weigh
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Posterior
from onlinekrl.native import lanes
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import LANES, fma, load, splat
from onlinekrl.native.memory import Array, Record, record, zeros


class Surface(NamedTuple):
    """A `Posterior`'s mean, in arrays of fixed size."""

    axes: Axes
    affine: Array  # (readings, 1 + coordinates), with the constant first.
    metric: Array  # Transposed. Only `info.rank` rows are in use.
    centers: Array  # Packed. Only the last `info.rank` rows of `info.blocks` blocks are in use.
    weights: Array
    info: Record
    point: Array  # This and the rest are room to work in.
    seen: Array
    row: Array
    pull: Array


def regressor_axes(layout: Layout) -> Axes:
    """Axes that know which regressors are periodic, and no more."""
    return new_axes(np.concatenate([layout.periods, np.zeros(layout.size - layout.n_inputs)]))


def new_surface(layout: Layout, capacity: int) -> Surface:
    """A surface that predicts no change, with room for `capacity` centres."""
    axes, blocks = regressor_axes(layout), -(-capacity // LANES)
    size, outputs = n_coordinates(axes), layout.n_inputs
    kernel_part = zeros(size, size), zeros(blocks, size, LANES), zeros(outputs, blocks, LANES), record(rank=0, blocks=0)
    room = zeros(size), zeros(size), zeros(blocks, LANES), zeros(size)
    return Surface(axes, zeros(outputs, 1 + size), *kernel_part, *room)


def publish(surface: Surface, posterior: Posterior) -> None:
    """Make the surface the posterior's mean."""
    surface.axes.origin[:], surface.axes.inverse_width[:] = posterior.axes.origin, posterior.axes.inverse_width
    surface.affine[:], weights = np.hsplit(posterior.weights, [surface.affine.shape[1]])
    rank, blocks = posterior.bumps.metric.shape[1], -(-posterior.n_centers // LANES)
    surface.info["rank"], surface.info["blocks"] = rank, blocks
    if blocks:
        surface.metric[:rank], surface.centers[:blocks, -rank:] = posterior.bumps.metric.T, pack(posterior.bumps.centers)
        surface.weights[:] = 0.0
        surface.weights.reshape(len(weights), -1)[:, : posterior.n_centers] = weights


@inline
def predict(surface: Surface, x: Array, out: Array) -> None:
    """Write the expected change of each reading, without the load, given the regressors."""
    point, rank, blocks = surface.point, surface.info.rank, surface.info.blocks
    embed(surface.axes, x, point)
    for r in range(rank):
        total = 0.0
        for k in range(len(point)):
            total += surface.metric[r, k] * point[k]
        surface.seen[r] = total
    kernel_row(GAUSSIAN, surface.seen[:rank], surface.centers, blocks, surface.row)
    weigh(surface.row, surface.weights, blocks, out)
    for i in range(len(out)):
        total = surface.affine[i, 0]
        for k in range(len(point)):
            total += surface.affine[i, 1 + k] * point[k]
        out[i] += total


@inline
def _slope(surface: Surface, output: int, coordinate: int) -> float:
    total = surface.affine[output, 1 + coordinate]
    for r in range(surface.info.rank):
        total += surface.pull[r] * surface.metric[r, coordinate]
    return total


@inline
def slopes(surface: Surface, out: Array) -> None:
    """Write the derivatives of the last `predict` in the readings and the action, with the banks held.

    `out` is (readings, readings + actuators).
    """
    axes, point, readings = surface.axes, surface.point, len(out)
    for i in range(readings):
        for r in range(surface.info.rank):
            total = splat(0.0)
            for block in range(surface.info.blocks):
                share = load(surface.row, block) * load(surface.weights, (i, block))
                total = fma(share, load(surface.centers, (block, len(point) - surface.info.rank + r)) - surface.seen[r], total)
            surface.pull[r] = lanes.total(total)
        sine = len(axes.period)
        for column in range(out.shape[1]):
            k = column if column < readings else len(axes.period) - out.shape[1] + column
            if axes.period[k] > 0.0:
                turned = _slope(surface, i, sine) * point[k] - _slope(surface, i, k) * point[sine]
                out[i, column] = turned * 2.0 * math.pi / axes.period[k]
                sine += 1
            else:
                out[i, column] = _slope(surface, i, k) * axes.inverse_width[k]
