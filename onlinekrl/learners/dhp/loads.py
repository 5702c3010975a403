"""The load: what is added to each reading's change, beyond the model. Estimating it is the integral action.

It is averaged at several rates, and the averages are blended by how well each has predicted lately. So the slow ones
filter noise, and the fast ones take over for a few steps after the load has jumped.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.native.compiler import outline
from onlinekrl.native.memory import Array, zeros

RATES = (0.003, 0.03, 0.15, 0.5)
PRIORS = (1.0, 1.0, 0.1, 0.01)
FADING = 1.0 / 16.0  # Of the squared errors. The likelihood of 16 errors of unknown size is their sum to the power -8.
CALM = 0.1  # The haste without a set point, where no offset is to be removed and noise only costs.
TINY = 1e-30


class Loads(NamedTuple):
    """`averages` and their `losses` have a row for each reading and a column for each rate."""

    averages: Array
    losses: Array
    blended: Array


def new_loads(n: int) -> Loads:
    """No load."""
    return Loads(zeros(n, len(RATES)), zeros(n, len(RATES)), zeros(n))


@outline
def observe_load(loads: Loads, i: int, residual: float, weight: float, haste: float = 1.0) -> None:
    """Take in what the model left of reading i's change. A `haste` under 1 favours the slowest rate, and slows it."""
    least = np.inf
    for k in range(len(RATES)):
        error = residual - loads.averages[i, k]
        loads.losses[i, k] += weight * (error * error + TINY - FADING * loads.losses[i, k])
        loads.averages[i, k] += weight * RATES[k] * (1.0 if k else haste) * error
        least = min(least, loads.losses[i, k])
    total = mass = 0.0
    for k in range(len(RATES)):
        share = (least + TINY) / (loads.losses[i, k] + TINY)
        share *= share
        share *= share
        share *= share * PRIORS[k] * (haste * haste * haste if k else 1.0)
        total, mass = total + share * loads.averages[i, k], mass + share
    loads.blended[i] = total / mass


@outline
def set_load(loads: Loads, i: int, load: float) -> None:
    """Know reading i's load."""
    loads.blended[i] = load
    for k in range(len(RATES)):
        loads.averages[i, k] = load


def reseat(loads: Loads, residuals: Array, closeness: Array, earlier: Array, haste: float = 1.0) -> None:
    """Make the averages those of a new model: of its recent `residuals`, oldest first, after the load `earlier`."""
    rates = np.outer(closeness, (haste * RATES[0], *RATES[1:]))
    weights = rates / (1.0 - rates) * np.cumprod(1.0 - rates[::-1], axis=0)[::-1]
    loads.averages[:] = residuals.T @ weights + np.outer(earlier, 1.0 - weights.sum(0))
    loads.blended[:] = loads.averages[:, int(haste == 1.0)]
