"""DHP's features of the error e = x - set point: an affine part, and kernels that fade out at the point of rest.

The fade d^2 / (d^2 + `FADE`), with d the distance in widths from where the plant comes to rest, has zero value and
slope there. So the affine part of the critic, the actor or the model is that function's linearisation at that point.
"""

import math
from typing import NamedTuple

from onlinekrl.kernels.dictionary import COORDINATES, Dictionary
from onlinekrl.kernels.features import Features, locate
from onlinekrl.kernels.periodic import on_circle, wrap
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, fma, load, splat, store, total
from onlinekrl.native.memory import Array, Record, record, zeros

FADE = 0.5


class Place(NamedTuple):
    """A state's features. The kernel features are `info.fade` times `kernels`, whose squared norm is `info.energy`."""

    info: Record
    x: Array
    error: Array
    away: Array  # The error minus that at the point of rest.
    line: Array  # The error and a 1; a periodic error enters as the sine that has slope 1 at 0.
    kernels: Array  # (blocks, LANES): normalised Gaussians, in the slots of a packed dictionary.


def new_place(dictionary: Dictionary) -> Place:
    """Room for the features of one state."""
    n = len(dictionary.scale.axes)
    info = record(fade=0.0, energy=0.0, distance2=0.0)
    place = Place(info, zeros(n), zeros(n), zeros(n), zeros(n + 1), zeros(len(dictionary.centers), LANES))
    place.line[n] = 1.0
    return place


@inline
def linear(error: float, period: float) -> float:
    """The affine feature of one error."""
    return period / math.tau * on_circle(error, period)[1] if period > 0.0 else error


@inline
def squared_widths(away: float, inverse_width: float) -> float:
    """One input's share of the squared distance from the point of rest."""
    return min(abs(away) * inverse_width, 1e100) ** 2


@inline
def fade_at(distance2: float) -> float:
    """The fade, from that squared distance."""
    return distance2 / (distance2 + FADE)


@outline
def aim(place: Place, d: Dictionary, x: Array, setpoint: Array, rest: Array) -> None:
    """Set the state, its errors and the affine features."""
    for i in range(len(x)):
        period = d.scale.axes[i].period
        error = wrap(x[i] - setpoint[i], period)
        place.x[i], place.error[i] = x[i], error
        place.away[i], place.line[i] = wrap(error - rest[i], period), linear(error, period)


@inline
def set_fade(place: Place, d: Dictionary) -> None:
    """Set the distance from the point of rest, and the fade."""
    distance2 = 0.0
    for i in range(len(place.error)):
        distance2 += squared_widths(place.away[i], d.scale.axes[i].inverse_width)
    place.info.distance2, place.info.fade = distance2, fade_at(distance2)


@outline
def find(place: Place, d: Dictionary, sparse: Features) -> None:
    """Set the kernel features, from the error. `sparse` is left located there."""
    locate(d, place.error, sparse)
    for block in range(len(place.kernels)):
        store(place.kernels, block, splat(0.0))
    for k in range(sparse.info.count):
        store(place.kernels, sparse.blocks[k], load(sparse.values, k))
    place.info.energy = sparse.info.energy
    set_fade(place, d)


@inline
def copy_place(source: Place, target: Place) -> None:
    """`target = source`."""
    for i in range(len(source.x)):
        target.x[i], target.error[i] = source.x[i], source.error[i]
        target.away[i], target.line[i] = source.away[i], source.line[i]
    for block in range(len(source.kernels)):
        store(target.kernels, block, load(source.kernels, block))
    info = source.info
    target.info.fade, target.info.energy, target.info.distance2 = info.fade, info.energy, info.distance2


@inline
def affine(rows: Array, row: int, line: Array) -> float:
    """`rows[row] @ line`."""
    result = 0.0
    for j in range(len(line)):
        result += rows[row, j] * line[j]
    return result


@inline
def blend(rows: Array, row: int, kernels: Array, blocks: int) -> float:
    """The sum of `rows[row] * kernels`, over the live blocks."""
    result = splat(0.0)
    for block in range(blocks):
        result = fma(load(rows, (row, block)), load(kernels, block), result)
    return total(result)


@inline
def accumulate(rows: Array, row: int, factor: float, kernels: Array, blocks: int) -> None:
    """`rows[row] += factor * kernels`."""
    for block in range(blocks):
        store(rows, (row, block), fma(factor, load(kernels, block), load(rows, (row, block))))


@inline
def kernel_slopes(place: Place, d: Dictionary, j: int, out: Array) -> None:
    """Write to `out` the derivatives of the faded kernel features by input j."""
    axis, error, fade = d.scale.axes[j], place.error[j], place.info.fade
    precision, mean = axis.inverse_width**2, splat(0.0)
    for block in range(d.info.blocks):
        gap = wrap(error - load(d.centers, (block, COORDINATES + j)), axis.period)
        store(out, block, gap)
        mean = fma(gap, load(place.kernels, block), mean)
    shared = precision * (fade * total(mean) + 2.0 * place.away[j] * (1.0 - fade) / (place.info.distance2 + FADE))
    for block in range(d.info.blocks):
        store(out, block, load(place.kernels, block) * fma(load(out, block), -precision * fade, shared))
