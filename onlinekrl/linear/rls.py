"""Recursive least squares with several outputs, for regressors that may grow in number as the stream runs.

Only the first `n` regressors are live, and the caller passes `n`. The rest keep their prior until `n` reaches them.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, fma, load, splat, store, total
from onlinekrl.native.memory import zeros

STRIP = 3 * LANES  # The columns of P whose sums are kept in registers.
CACHED = 320  # A larger P leaves the second-level cache, and is read faster by rows than by strips.


class LeastSquares(NamedTuple):
    """The estimate `y = weights @ r`, and what its update needs."""

    weights: np.ndarray  # (outputs, capacity)
    covariance: np.ndarray  # (capacity, capacity): P, in units of the noise's variance
    prior: np.ndarray  # (capacity,): the diagonal that P starts from, the inverse of a ridge
    gain: np.ndarray  # (capacity,): scratch
    error: np.ndarray  # (outputs,): the last sample's error, from before it was learned


def allocate(outputs: int, capacity: int, prior: float | np.ndarray = 100.0) -> LeastSquares:
    """Zero weights. `prior` is one variance, or one for each regressor."""
    variances = np.full(capacity, prior, dtype=np.float64)
    covariance = zeros(capacity, capacity)
    np.fill_diagonal(covariance, variances)
    return LeastSquares(zeros(outputs, capacity), covariance, variances, zeros(capacity), zeros(outputs))


@inline
def _dot(a: np.ndarray, b: np.ndarray, n: int) -> float:
    whole, result = n - n % LANES, 0.0
    if whole:
        sums = splat(0.0)
        for i in range(0, whole, LANES):
            sums = fma(load(a, i), load(b, i), sums)
        result = total(sums)
    for i in range(whole, n):
        result += a[i] * b[i]
    return result


@inline
def predict(rls: LeastSquares, r: np.ndarray, n: int, out: np.ndarray) -> None:
    """Write the predicted outputs to `out`."""
    for k in range(rls.weights.shape[0]):
        out[k] = _dot(rls.weights[k], r, n)


@outline
def variance(rls: LeastSquares, r: np.ndarray, n: int) -> float:
    """The predictive variance r'Pr, in units of the noise's. Leaves Pr in `gain`. Zeros in `r` cost nothing."""
    gain, covariance = rls.gain, rls.covariance
    by_strips = STRIP <= n <= CACHED
    if not by_strips:
        for j in range(n):
            gain[j] = 0.0
        for i in range(n):
            entry = r[i]
            if entry != 0.0:
                for j in range(n):
                    gain[j] += entry * covariance[i, j]
    for strip in range(0, n if by_strips else 0, STRIP):
        j = min(strip, n - STRIP)  # The last strip may overlap the one before.
        a = b = c = splat(0.0)
        for i in range(n):
            if r[i] != 0.0:
                a = fma(r[i], load(covariance, (i, j)), a)
                b = fma(r[i], load(covariance, (i, j + LANES)), b)
                c = fma(r[i], load(covariance, (i, j + 2 * LANES)), c)
        store(gain, j, a)
        store(gain, j + LANES, b)
        store(gain, j + 2 * LANES, c)
    return max(_dot(r, gain, n), 0.0)


@inline
def measure(rls: LeastSquares, r: np.ndarray, y: np.ndarray, n: int) -> float:
    """The first half of an update: set `error` and return r'Pr, so that the caller can judge the sample."""
    predict(rls, r, n, rls.error)
    for k in range(len(rls.error)):
        rls.error[k] = y[k] - rls.error[k]
    return variance(rls, r, n)


@outline
def absorb(rls: LeastSquares, n: int, spread: float, forgetting: float, weight: float) -> None:
    """The second half: learn the sample just measured, counting it `weight` times.

    Older samples are discounted by `forgetting` (1 keeps them all). To guard against wind-up, forgetting pauses
    whenever it could take the mean of P's diagonal, relative to the prior, above 1.
    """
    gain, covariance, weights = rls.gain, rls.covariance, rls.weights
    relative_trace = 0.0
    for i in range(n if forgetting < 1.0 else 0):
        relative_trace += covariance[i, i] / rls.prior[i]
    keep = forgetting if relative_trace <= forgetting * n else 1.0

    root = 1.0 / math.sqrt(keep / weight + spread)  # Split between both factors, so that P stays exactly symmetric.
    for i in range(n):
        gain[i] *= root
    for k in range(weights.shape[0]):
        step = rls.error[k] * root
        for i in range(n):
            weights[k, i] += step * gain[i]
    inflate = 1.0 / keep
    for i in range(n):
        entry = gain[i]
        for j in range(n):
            covariance[i, j] = (covariance[i, j] - entry * gain[j]) * inflate


@outline
def reset(rls: LeastSquares, index: int) -> None:
    """Make one regressor as uncertain as a new one. Its weights stay as the first guess; the caller may set them."""
    for j in range(rls.prior.shape[0]):
        rls.covariance[index, j] = 0.0
        rls.covariance[j, index] = 0.0
    rls.covariance[index, index] = rls.prior[index]


@outline
def reset_all(rls: LeastSquares, n: int) -> None:
    """`reset` every live regressor, as after a change in the plant."""
    for i in range(n):
        for j in range(n):
            rls.covariance[i, j] = 0.0
        rls.covariance[i, i] = rls.prior[i]
