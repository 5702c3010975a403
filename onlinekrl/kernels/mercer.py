"""Mercer kernels on points, and the features that a dictionary gives."""

from collections.abc import Callable

import numpy as np

from onlinekrl import checks
from onlinekrl.kernels import expansion
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, zeros

KernelFunction = Callable[[Array, Array], Array]
"""Maps points of shapes (n, size) and (d, size) to their (n, d) kernel matrix."""

_NAMED = {"gaussian": expansion.GAUSSIAN, "matern": expansion.MATERN}
CHUNK = 1024  # Samples whose features exist at one time.


def chunks(rows: Array) -> list[Array]:
    """`rows` in pieces of at most `CHUNK`."""
    return [rows[first : first + CHUNK] for first in range(0, len(rows), CHUNK)]


class Kernel:
    """The `kernel` option: "gaussian", "matern", or a user's `KernelFunction`."""

    def __init__(self, kernel: str | KernelFunction) -> None:
        self._function = kernel if callable(kernel) else None
        self.kind = expansion.CUSTOM if callable(kernel) else _NAMED[checks.choice("kernel", kernel, list(_NAMED))]

    def __call__(self, points: Array, centers: Array) -> Array:
        if self._function is None:
            packed = expansion.pack(np.ascontiguousarray(centers))
            rows = np.empty((len(points), len(packed), LANES))
            expansion.kernel_rows(self.kind, np.ascontiguousarray(points), packed, rows)
            return rows.reshape(len(points), len(packed) * LANES)[:, : len(centers)]
        matrix = checks.floats("the kernel's result", self._function(points.copy(), centers.copy()))
        if matrix.shape != (len(points), len(centers)):
            raise ValueError(
                f"given points of shapes {points.shape} and {centers.shape}, the kernel must return a matrix of shape "
                f"{len(points), len(centers)}, not {matrix.shape}"
            )
        if not np.isfinite(matrix).all():
            raise ValueError("the kernel must return finite numbers (no NaN or infinity)")
        return matrix

    def diagonal(self, points: Array) -> Array:
        """k(s, s) of each point."""
        if self._function is None:
            return np.ones(len(points))
        return np.concatenate([self(part, part).diagonal() for part in np.array_split(points, -(-len(points) // 64))])

    def weigh(self, points: Array, centers: Array, weights: Array) -> Array:
        """The (n, actions) sums of (actions, d) weights times kernel values, in memory that does not grow with d."""
        if self._function is not None:
            return np.concatenate([self(part, centers) @ weights.T for part in chunks(points)])
        out = zeros(len(points), len(weights))
        expansion.weigh_all(self.kind, points, expansion.pack(centers), expansion.pack_weights(weights), out)
        return out


class KernelBasis:
    """The features of a dictionary with Cholesky factor L: k(x), or the whitened solve(L, k(x)).

    Both give the same values in exact arithmetic, provided that a ridge is measured in the kernel's own norm, `gram`.
    Whitening doubles the cost of a fit, and keeps its digits when the ridge is too small to hide the rounding.
    """

    def __init__(self, kernel: KernelFunction, centers: Array, factor: Array, ridge: float) -> None:
        self._kernel, self.centers, self.size = kernel, centers, len(centers)
        pivots = factor.diagonal() ** 2
        whiten = ridge * pivots.min() < 1e-11 * pivots.max() or (np.diff(pivots) > 1e-6 * pivots[1:]).any()
        self._whitener = np.linalg.inv(factor).T if whiten else None
        self.gram = np.eye(self.size) if whiten else factor @ factor.T

    def features(self, points: Array) -> Array:
        """One row for each point."""
        values = self._kernel(points, self.centers)
        return values if self._whitener is None else values @ self._whitener

    def plain(self, weights: Array) -> Array:
        """Weights on the features as weights on the kernel values: the paper's alpha."""
        return weights if self._whitener is None else weights @ self._whitener.T
