"""Solving the linear systems of policy evaluation. They are not symmetric, so this is by LU."""

import contextlib

import numpy as np

from onlinekrl.native.memory import Array

_LARGE = 600  # Unknowns from which factorising in single precision pays.
_REFINEMENTS = 8


def solve(matrix: Array, vector: Array) -> Array:
    """Only without a ridge can the matrix be singular; then the smallest solution is taken."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.solve(matrix, vector)
    return np.linalg.lstsq(matrix, vector)[0]


class BlockSolver:
    """Solves one system after another. `blocks[i, j]` is the transpose of block (i, j), as LAPACK reads by columns."""

    def __init__(self, size: int) -> None:
        self._matrix = np.empty((size, size), np.float32 if size >= _LARGE else np.float64, order="F")

    def solve(self, blocks: Array, b: Array) -> Array:
        """The solution, shaped as b, to double precision."""
        m, d = b.shape
        self._matrix.T.reshape(m, d, m, d)[...] = blocks.transpose(1, 2, 0, 3)
        if self._matrix.dtype == np.float64:
            return solve(self._matrix, b.ravel()).reshape(m, d)
        if (x := self._refine(blocks, b)) is not None:
            return x
        self._matrix = np.empty_like(self._matrix, np.float64)  # The next systems will be no better conditioned.
        return self.solve(blocks, b)

    def _refine(self, blocks: Array, b: Array) -> Array | None:
        """Factorise in single precision, at twice the speed, and refine in double. None if that does not converge."""
        from scipy.linalg import lapack

        # Elimination multiplies small entries into subnormal numbers, which some processors are slow at.
        np.add(self._matrix, 1e-14 * abs(self._matrix[0, 0]), out=self._matrix)
        lu, pivots, singular = lapack.sgetrf(self._matrix, overwrite_a=True)
        x, residual, error, goal = np.zeros_like(b), b, np.abs(b).max(), 1e-13 * np.abs(b).max()
        for _ in range(0 if singular else _REFINEMENTS):
            if error <= goal:
                return x
            x += error * lapack.sgetrs(lu, pivots, (residual / error).ravel())[0].reshape(b.shape)
            residual = b - (x[None, :, None] @ blocks).sum(axis=1)[:, 0]
            error = np.abs(residual).max()
        return None
