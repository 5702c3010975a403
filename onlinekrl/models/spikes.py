"""Rows that a gross false reading has spoiled.

Student-t weights forgive a wild change, but a false reading also enters the regressors of the rows after it, where
least squares would bend to fit it. Its mark is that it does not last: the reading jumps, and soon is back.
"""

import numpy as np

from onlinekrl.models.memory import Layout
from onlinekrl.models.slices import Work, pieces
from onlinekrl.native.memory import Array

_LONGEST = 3  # False readings in a row.
_WILD = 4.0  # Times the largest change that lasted.
_FEWEST_ROWS = 32


def _lasting(changes: Array, steps: Array) -> Array:
    """The largest change of each reading that no nearby steps undo, among the rows with known neighbours."""
    count, span = len(changes) - 2 * _LONGEST, 2 * _LONGEST
    sums, least = changes, np.abs(changes[_LONGEST:-_LONGEST])
    for extra in range(1, _LONGEST + 1):
        sums = sums[:-1] + changes[extra:]
        for first in range(_LONGEST - extra, _LONGEST + 1):
            np.minimum(least, np.abs(sums[first : first + count]), out=least)
    return least[steps[span:] - steps[:-span] == span].max(0, initial=0.0)


def limits(layout: Layout, changes: Array, steps: Array) -> Work[Array]:
    """How large each regressor and each change can be in a row that is not spoiled."""
    largest, bounds = np.zeros(layout.n_inputs), np.full(layout.size + layout.n_inputs, np.inf)
    if len(changes) < _FEWEST_ROWS:
        return bounds
    for part, cost in pieces(len(changes) - 2 * _LONGEST, 0.01 + layout.n_inputs / 70):
        yield 30.0 + cost
        rows = slice(part.start, part.stop + 2 * _LONGEST)
        largest = np.maximum(largest, _lasting(changes[rows], steps[rows]))
    poles = np.array(layout.change_poles)
    for i in np.flatnonzero(largest):
        bounds[layout.size + i] = _WILD * largest[i]
        bounds[layout.changes[i]] = _WILD * largest[i] * np.sqrt((1.0 + poles) / (1.0 - poles))
    return bounds
