"""Priors on impulse responses, as kernel-based system identification sets them (Pillonetto, Chiuso and De Nicolao).

The response at lags i and j has the covariance `decay ** max(i, j)`, the stable-spline kernel, which says that it is
smooth and dies away; or only that kernel's diagonal, which lets it be rough.
"""

import functools

import numpy as np

from onlinekrl.models.memory import bank_matrices
from onlinekrl.native.memory import Array

DECAYS = (0.05, 0.3, 0.5, 0.7, 0.8, 0.88, 0.93, 0.96, 0.98)
LAGS = 400


@functools.cache
def impulse_responses(poles: tuple[float, ...]) -> Array:
    """Of each stage of a bank, as (lags, stages). The columns are orthonormal."""
    moves, bank = bank_matrices(poles)
    responses = np.empty((LAGS, len(poles)))
    for lag in range(LAGS):
        responses[lag], bank = bank, moves @ bank
    return responses


@functools.cache
def prior_roots(poles: tuple[float, ...]) -> Array:
    """`roots[rough, decay]` is a square root of the prior covariance of a bank's weights, scaled to a trace of 1."""
    responses, roots = impulse_responses(poles), np.zeros((2, len(DECAYS), len(poles), len(poles)))
    for d, decay in enumerate(DECAYS if poles else ()):
        variances = decay ** np.arange(LAGS)
        # A smooth response is a sum of independent steps, each of which ends at one lag.
        for rough, shapes in enumerate((responses.cumsum(0), responses)):
            values, vectors = np.linalg.eigh(shapes.T * variances @ shapes)
            roots[rough, d] = vectors * np.sqrt(np.maximum(values, 0.0) / values.sum())
    return roots
