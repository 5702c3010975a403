"""The online dictionary: centres in the user's units, in the blocks that `nearest` describes.

Each block has a bounding box, so that `features` compares a state only with the blocks near it. `growth` adds centres.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.gaussian import FAINTEST
from onlinekrl.kernels.nearest import VACANCY
from onlinekrl.kernels.scale import Scale
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, Record, record, zeros

LAST_USED, COORDINATES = 1, 2  # A block's rows after `VACANCY`. A vacant slot was last used at inf.
MIDDLES = 1  # The boxes' rows are their vacancy, then a middle and a half-extent for each input.


class Dictionary(NamedTuple):
    """`info.count` centres in the first `info.blocks` blocks. `info.spacing2` is `info.threshold` as a d^2."""

    info: Record
    scale: Scale
    centers: Array  # (blocks, 2 + inputs, LANES)
    boxes: Array  # (groups, 1 + 2 inputs, LANES): block b's box is lane b % LANES of group b // LANES.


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
        threshold=float(threshold),
        spacing2=spacing2,
        reach2=reach2,
        normalize=normalize,
        packed=packed,
        steady_widening=widening[0] / capacity,
        urgent_widening=float(widening[1]),
    )
    return Dictionary(info, scale, centers, boxes)


def by_center(dictionary: Dictionary, rows: Array) -> Array:
    """A copy of `rows`, laid out as (blocks, rows, LANES), with one row for each live centre."""
    block, lane = np.divmod(np.flatnonzero(dictionary.centers[:, VACANCY] == 0.0), LANES)
    return rows[block, :, lane]
