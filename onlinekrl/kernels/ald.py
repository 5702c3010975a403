"""Sparsification by approximate linear dependence (Xu, Hu and Lu 2007, equations 26 to 31).

The paper updates the inverse of the kernel matrix, which loses every digit at thresholds near 1e-5. We grow its
Cholesky factor L instead: with v = solve(L, k(centres, s)), the paper's delta is k(s, s) - v.v.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.mercer import KernelFunction
from onlinekrl.native.memory import Array

_BLOCK = 2048  # Points that sequential selection holds at once.


class Selection(NamedTuple):
    """A dictionary chosen from a set of points."""

    indices: Array
    """Rows of the points that were kept, in the order they were added."""
    factor: Array
    """Lower-triangular L, with L L' the kept points' kernel matrix. Its squared diagonal holds their deltas."""
    residual: float
    """The largest delta of a rejected point. It exceeds the threshold only if the dictionary is full."""


def select(
    points: Array, kernel: KernelFunction, diagonal: Array, threshold: float, capacity: int, *, pivoted: bool
) -> Selection:
    """Keep up to `capacity` points, each with a delta above `threshold`. `diagonal` holds k(s, s) of every point.

    Sequential selection (the paper's) tests the points in order. Pivoted selection always adds the point with the
    largest delta, which gives a smaller and far better conditioned dictionary.
    """
    steps = selecting(points, kernel, diagonal, threshold, capacity, pivoted=pivoted)
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        selection: Selection = stop.value
        return selection


def selecting(
    points: Array, kernel: KernelFunction, diagonal: Array, threshold: float, capacity: int, *, pivoted: bool
) -> Generator[float, None, Selection]:
    """`select`, pausing before each point is added, to yield the microseconds that it should take."""
    capacity = min(capacity, len(points))
    factor, kept, residual = np.zeros((capacity, capacity)), list[int](), 0.0
    block = len(points) if pivoted else _BLOCK
    for first in range(0, len(points), block):
        candidates, size = points[first : first + block], len(kept)
        v = np.empty((capacity, len(candidates)))  # Column i is solve(L, k(centres, candidate i)).
        delta = np.array(diagonal[first : first + block], dtype=float)
        if size:
            v[:size] = np.linalg.solve(factor[:size, :size], kernel(points[kept], candidates))
            delta -= np.einsum("ij,ij->j", v[:size], v[:size])
        for size in range(len(kept), capacity):
            yield 18.0 + len(candidates) * (size + 8 * points.shape[1] + 60) / 8000
            # Deltas only fall, so the first one above the threshold is the next that a pass in order would add.
            # Near-ties go to the first point, so that rounding (a change of units) does not change the choice.
            bar = max(threshold, delta.max() * (1.0 - 1e-7)) if pivoted else threshold
            chosen = int((delta > bar).argmax())
            if not delta[chosen] > bar:
                break
            factor[size, :size], factor[size, size] = v[:size, chosen], np.sqrt(delta[chosen])
            column = kernel(candidates[chosen : chosen + 1], candidates)[0]
            v[size] = (column - factor[size, :size] @ v[:size]) / factor[size, size]
            delta -= v[size] * v[size]
            delta[chosen] = 0.0
            kept.append(first + chosen)
        residual = max(residual, float(delta.max()))
    return Selection(np.array(kept, dtype=np.intp), factor[: len(kept), : len(kept)].copy(), residual)
