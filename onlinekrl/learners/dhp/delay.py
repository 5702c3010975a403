"""The part of an action's effect that comes a sample late.

The model has a regressor for it, the previous action minus this one, so the action's own weights are its whole effect.
Unless those late weights are clearly not 0, the model is read as if it had been fitted without them.
"""

from typing import NamedTuple

from onlinekrl.learners.dhp.backup import eliminate
from onlinekrl.linear import rls
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

LATE, PROMPT = 25.0, 9.0  # A late effect is believed from this square of standard errors, until it falls to that.


class Lateness(NamedTuple):
    """What is late; zeros unless a delay is believed."""

    effect: Array  # (n, m): a part of B.
    lag: Array  # (n,): what it has yet to add to the next state.


class Delay(NamedTuple):
    """`info.first` is the first late regressor."""

    info: Record
    previous: Array  # The action before the one being learned from.
    ties: Array  # (m, m + regressors): how each weight would move with the late ones; zeros if those are believed.
    scratch: Lateness


def new_delay(n: int, m: int, size: int) -> Delay:
    """No delay, in a model of `size` regressors."""
    return Delay(record(believed=False, first=1 + n + m), zeros(m), zeros(m, m + size), Lateness(zeros(n, m), zeros(n)))


@outline
def weigh(d: Delay, fit: rls.LeastSquares, regressors: Array, variances: Array, live: int) -> None:
    """Decide whether actions take effect late, given the `variances` of the outputs' errors."""
    (n, m), first, covariance = d.scratch.effect.shape, d.info.first, fit.covariance
    believed, needed = False, PROMPT if d.info.believed else LATE
    for j in range(m):
        for i in range(n):
            believed |= fit.weights[i, first + j] ** 2 > needed * variances[i] * abs(covariance[first + j, first + j])
    d.info.believed = believed
    for j in range(m):
        for c in range(m):
            d.ties[j, c] = covariance[first + j, first + c]
        d.ties[j, j] = (1.0 + 1e-9) * abs(d.ties[j, j]) + 1e-18 * fit.prior[first + j]
        for c in range(live):
            d.ties[j, m + c] = 0.0 if believed else covariance[first + j, c]
    eliminate(d.ties, 0, m)
    for i in range(n):
        d.scratch.lag[i] = 0.0
        for j in range(m):
            d.scratch.effect[i, j] = fit.weights[i, first + j] if believed else 0.0
            d.scratch.lag[i] -= d.scratch.effect[i, j] * regressors[first + j]


@inline
def read(d: Delay, fit: rls.LeastSquares, i: int, live: int, out: Array) -> None:
    """Write output i's weights to `out`."""
    m = len(d.previous)
    for c in range(live):
        out[c] = fit.weights[i, c]
    for j in range(m):
        late = fit.weights[i, d.info.first + j]
        for c in range(live):
            out[c] -= late * d.ties[j, m + c]


@inline
def significance(d: Delay, fit: rls.LeastSquares, i: int, c: int) -> tuple[float, float]:
    """Output i's weight of regressor c, and its variance in units of the noise's."""
    m, weight, variance = len(d.previous), fit.weights[i, c], fit.covariance[c, c]
    for j in range(m):
        weight -= fit.weights[i, d.info.first + j] * d.ties[j, m + c]
        variance -= fit.covariance[d.info.first + j, c] * d.ties[j, m + c]
    return weight, variance
