"""Rings of recorded steps. Their Numba type is the same for any count of inputs."""

from typing import NamedTuple

import numpy as np

from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array, zeros
from onlinekrl.native.random import below

_INFO = np.dtype(
    [("reward", float), ("trust", float), ("action", np.int64), ("terminated", bool), ("first", bool)], align=True
)


class Steps(NamedTuple):
    """A row for each step. `first` marks one that does not continue the one before; `trust` is its weight in a fit."""

    info: Array
    before: Array
    after: Array


def new_steps(count: int, n_inputs: int) -> Steps:
    """Room for `count` steps."""
    return Steps(zeros(count, dtype=_INFO), zeros(count, n_inputs), zeros(count, n_inputs))


@inline
def draw(count: int, size: int, rng: Array) -> int:
    """A random row of a ring of `size` rows, to which `count` were added."""
    return below(rng, min(count, size))
