"""Student-t errors, as a weight for each row. This one rule handles hard stops, impacts and false readings."""

import math

import numpy as np

from onlinekrl.models.slices import Work, pieces
from onlinekrl.native.memory import Array

_FREEDOMS = (3.0, 10.0)
_MOST_NUMBERS = 2048  # Of the errors, from which the tails' shape is found.


def _constant(freedom: float, size: int) -> float:
    """The log of a multivariate t density at its peak, over a Gaussian's of the same scale."""
    return math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom / 2)


def _student(squares: Array, least: Array, freedom: float) -> tuple[float, Array]:
    """The mean log likelihood of the best multivariate t distribution, and its squared scales, by EM."""
    size, variances = squares.shape[1], np.maximum(np.sort(squares, 0)[len(squares) // 2] * 1.7, least)
    for _ in range(3):
        weights = 1.0 / (freedom + squares @ (1.0 / variances))
        variances = np.maximum(weights @ squares / weights.sum(), least)
    tails = (freedom + size) * np.log1p(squares @ (1.0 / (freedom * variances))).mean()
    return _constant(freedom, size) - 0.5 * (tails + np.log(variances).sum()), variances


def row_weights(errors: Array, least: Array, sure: float) -> Work[tuple[Array, Array]]:
    """Each row's expected precision, and the charge that makes its weighted Gaussian cost the t distribution's.

    Costs are minus twice the log likelihood. The weights are 1 unless heavy tails cut the cost by `sure`. No reading's
    scale is under `least`.
    """
    count, size = errors.shape
    yield 200.0
    squares = errors[:: -(-count * size // _MOST_NUMBERS) if count > 64 else 1] ** 2
    variances = np.maximum(squares.mean(0), least**2)
    best = -0.5 * (squares.mean(0) / variances + np.log(variances)).sum() + 0.5 * sure / len(squares)
    chosen, weights, charges = None, np.ones(count), np.zeros(count)
    for freedom in _FREEDOMS:
        likelihood, variances = _student(squares, least**2, freedom)
        if likelihood > best:
            best, chosen = likelihood, (freedom, 1.0 / variances)
    if chosen is not None:
        freedom, precisions = chosen
        fixed = (freedom + size) * (math.log1p(size / freedom) - 1.0) - 2.0 * _constant(freedom, size)
        for part, cost in pieces(count, 0.015 + size / 500):
            yield cost
            weights[part] = (freedom + size) / (freedom + errors[part] ** 2 @ precisions)
            charges[part] = fixed + freedom * weights[part] - (freedom + size) * np.log(weights[part])
    return weights, charges
