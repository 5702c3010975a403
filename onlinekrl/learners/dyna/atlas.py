"""Where the real steps were taken: a dictionary of small cells, each with a list of its steps for each action."""

import math
from typing import NamedTuple

from onlinekrl.kernels.clustering import is_new
from onlinekrl.kernels.dictionary import Dictionary, new_dictionary
from onlinekrl.kernels.features import Features, new_features
from onlinekrl.kernels.growth import admit, clear
from onlinekrl.kernels.nearest import VACANCY, measure, nearest_slot
from onlinekrl.kernels.scale import new_scale
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import (
    LANES,
)
from onlinekrl.native.memory import Array, Record, record, zeros
from onlinekrl.native.random import below

CELLS = 512
SMALLEST_RADIUS = 0.05  # Of a cell, in half-ranges.
SWELLING = 1.001  # The factor on the radius for each step that finds the atlas full.
HEAD, CURSOR, COUNT, PER_ACTION = range(4)  # A cell's rows for action a start at PER_ACTION * a.
NONE = -1


class Atlas(NamedTuple):
    """Steps are named by their rows in the experience. `scratch` holds the cell last found."""

    info: Record
    cells: Dictionary
    lists: Array  # (blocks, 3 actions, LANES)
    links: Array  # The step that follows each one in its list.
    scratch: Features


def new_atlas(size: int, n_actions: int, memory: int) -> Atlas:
    """For embedded states of length `size`."""
    one_width = 2.0 - 2.0 * math.exp(-0.5)
    cells = new_dictionary(new_scale(size, zeros(size) + 1.0, 1.0, None), CELLS, one_width, cutoff=1.0)
    lists = zeros(len(cells.centers), PER_ACTION * n_actions, LANES)
    return Atlas(record(radius=SMALLEST_RADIUS), cells, lists, zeros(memory, dtype=int), new_features(cells))


@inline
def start_over(a: Atlas, finest: float) -> None:
    """Empty the atlas, with larger cells if it was nearly full and smaller ones if it had room.

    Their radius may fall under `SMALLEST_RADIUS` only if `finest` does.
    """
    count = a.cells.info.count
    growth = 1.1 if count > 0.95 * CELLS else 1.0 if count > 0.7 * CELLS else 0.95 if count > 0.2 * CELLS else 0.7
    a.info.radius = max(a.info.radius * growth, min(finest, SMALLEST_RADIUS) if finest > 0.0 else SMALLEST_RADIUS)
    clear(a.cells)


@outline
def find(a: Atlas, z: Array) -> float:
    """Find the nearest cell, and return z's distance from its edge, in half-ranges."""
    cells, distances2 = a.cells, a.scratch.values
    nearest2 = measure(z, cells.centers, cells.scale.axes, False, None, cells.info.blocks, distances2)
    a.scratch.info.nearest = nearest_slot(distances2, None, cells.info.blocks, nearest2)
    a.scratch.info.distance2 = nearest2 / a.info.radius**2
    return max(math.sqrt(nearest2) - a.info.radius, 0.0)


@inline
def file(a: Atlas, z: Array, action: int, row: int) -> None:
    """Put a step on the list of z's cell, which is new if z is outside the others.

    While there is no room for such steps the radius grows, so that the next atlas covers all the data.
    """
    find(a, z)
    block, lane = divmod(a.scratch.info.nearest, LANES)
    outside = is_new(a.cells, a.scratch)
    if outside and a.cells.info.count < CELLS:
        block, lane = divmod(admit(a.cells, z, a.scratch, a.lists)[0], LANES)
        for j in range(a.lists.shape[1]):
            a.lists[block, j, lane] = 0.0
    elif outside:
        a.info.radius *= SWELLING
    at = PER_ACTION * action
    a.links[row] = a.lists[block, at + HEAD, lane] if a.lists[block, at + COUNT, lane] else NONE
    a.lists[block, at + HEAD, lane] = a.lists[block, at + CURSOR, lane] = row
    a.lists[block, at + COUNT, lane] += 1.0


@inline
def visits(a: Atlas, action: int) -> float:
    """How often `action` was taken in the cell found."""
    block, lane = divmod(a.scratch.info.nearest, LANES)
    return a.lists[block, PER_ACTION * action + COUNT, lane]


@inline
def take_precedent(a: Atlas, action: int) -> int:
    """The steps of the cell found, each in its turn: those with `action`, or failing that with another."""
    while visits(a, action) == 0.0:
        action = (action + 1) % (a.lists.shape[1] // PER_ACTION)
    (block, lane), at = divmod(a.scratch.info.nearest, LANES), PER_ACTION * action
    row = int(a.lists[block, at + CURSOR, lane])
    a.lists[block, at + CURSOR, lane] = a.lists[block, at + HEAD, lane] if a.links[row] == NONE else a.links[row]
    return row


@inline
def any_step(a: Atlas, rng: Array) -> int:
    """A step from a random cell, so that rare states come up as often as common ones."""
    while True:
        block, lane = divmod(below(rng, a.cells.info.blocks * LANES), LANES)
        at = PER_ACTION * below(rng, a.lists.shape[1] // PER_ACTION)
        if a.cells.centers[block, VACANCY, lane] == 0.0 and a.lists[block, at + COUNT, lane]:
            return int(a.lists[block, at + CURSOR, lane])
