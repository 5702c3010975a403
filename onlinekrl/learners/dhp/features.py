"""DHP's features of the error e = x - set point: affine terms, and kernels that fade out at the point of rest.

The fade d^2 / (d^2 + `FADE`), with d the distance in widths from where the plant comes to rest, has zero value and
slope there. So the affine part of the critic or the actor is that function's linearisation at that point.
"""

import math
from typing import NamedTuple

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features
from onlinekrl.kernels.periodic import on_circle
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, fma, load, splat, store, total
from onlinekrl.native.memory import Array, Record, record, zeros

FADE = 0.5


class Place(NamedTuple):
    """One sample's features. The kernel features are `info.fade` times `kernels`, whose squared norm is `info.energy`.

    `info.point` is the operating point whose tables apply, and `info.closeness` how far they can be believed here.
    """

    info: Record
    error: Array
    terms: Array  # What the tables multiply: see `tables`.
    kernels: Array  # (blocks, LANES): normalised Gaussians, in the slots of a packed dictionary.


def new_place(dictionary: Dictionary, n_terms: int) -> Place:
    """Room for the features of one sample."""
    info = record(point=0, closeness=0.0, fade=0.0, energy=0.0)
    place = Place(info, zeros(len(dictionary.scale.axes)), zeros(n_terms), zeros(len(dictionary.centers), LANES))
    place.terms[0] = 1.0
    return place


@inline
def linear(error: float, period: float) -> float:
    """The affine feature of one error: for a periodic one, the sine that has slope 1 at 0."""
    return period / math.tau * on_circle(error, period)[1] if period > 0.0 else error


@inline
def squared_widths(away: float, inverse_width: float) -> float:
    """One input's share of the squared distance from the point of rest."""
    widths = min(abs(away) * inverse_width, 1e70)
    return widths * widths


@inline
def fade_at(distance2: float) -> float:
    """The fade, from that squared distance."""
    return distance2 / (distance2 + FADE)


@outline
def spread_out(place: Place, sparse: Features) -> None:
    """Set the kernel features, from those that `locate` found."""
    for block in range(len(place.kernels)):
        store(place.kernels, block, splat(0.0))
    for k in range(sparse.info.count):
        store(place.kernels, sparse.blocks[k], load(sparse.values, k))
    place.info.energy = sparse.info.energy


@outline
def copy_place(source: Place, target: Place) -> None:
    """`target = source`."""
    for i in range(len(source.error)):
        target.error[i] = source.error[i]
    for i in range(len(source.terms)):
        target.terms[i] = source.terms[i]
    for block in range(len(source.kernels)):
        store(target.kernels, block, load(source.kernels, block))
    new, old = source.info, target.info
    old.point, old.closeness, old.fade, old.energy = new.point, new.closeness, new.fade, new.energy


@outline
def blend(rows: Array, row: int, kernels: Array, blocks: int) -> float:
    """The sum of `rows[row] * kernels`, over the live blocks."""
    result = splat(0.0)
    for block in range(blocks):
        result = fma(load(rows, (row, block)), load(kernels, block), result)
    return total(result)


@outline
def accumulate(rows: Array, row: int, factor: float, kernels: Array, blocks: int) -> None:
    """`rows[row] += factor * kernels`."""
    for block in range(blocks):
        store(rows, (row, block), fma(factor, load(kernels, block), load(rows, (row, block))))
