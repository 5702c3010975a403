"""The kernel: k(x, c) = exp(-d^2 / 2), with d the distance from x to c in widths."""

import math
from typing import NamedTuple

from onlinekrl.kernels.nearest import FAR
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import LOG2_E, Lanes, exp2, minimum, splat, zero_if_above

FAINTEST = 1e-30  # A dictionary's kernel values under this count as 0.
HORIZON2 = -2.0 * math.log(FAINTEST)


class Falloff(NamedTuple):
    """Where kernels end: `reach2` past the nearest centre's squared distance, or `horizon2` past that of a value of 1.

    If `relative`, values are divided by the nearest centre's, so that a far state's do not all vanish.
    """

    relative: bool
    reach2: float
    horizon2: float


@inline
def gaussian(distance2: Lanes, shift: Lanes, limit: Lanes) -> Lanes:
    """k from d^2, over its value at the squared distance `shift`. It is 0 beyond `limit`."""
    return zero_if_above(exp2((shift - distance2) * (0.5 * LOG2_E)), distance2, limit)


@inline
def window(falloff: Falloff, nearest2: Lanes) -> tuple[Lanes, Lanes]:
    """The `shift` and the `limit` of a state's Gaussians, from its least squared distance."""
    shift = nearest2 if falloff.relative else splat(0.0)
    return shift, minimum(minimum(nearest2 + falloff.reach2, FAR), shift + falloff.horizon2)
