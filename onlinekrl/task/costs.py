"""Costs for `TrueOnlineDHP`."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.memory import Array


class QuadraticCost:
    """The cost x'Qx + u'Ru of one step, in the user's units. With a set point, x is the error from it.

    Args:
        Q: A positive semi-definite matrix, or its diagonal, or one number for every input.
        R: Likewise for the actions, and positive definite.
    """

    def __init__(self, Q: Any, R: Any) -> None:
        self.Q, self.R = _weights("Q", Q, definite=False), _weights("R", R, definite=True)

    def __call__(self, x: Any, u: Any) -> float:
        """The cost of one step."""
        x, u = np.ravel(x), np.ravel(u)
        point = np.r_[x, u]
        return float(point @ self.hessian(len(x), len(u)) @ point / 2.0)

    def hessian(self, n_inputs: int, n_actions: int) -> Array:
        """The second derivatives by (x, u)."""
        out = np.zeros((n_inputs + n_actions,) * 2)
        out[:n_inputs, :n_inputs] = _sized("Q", self.Q, n_inputs, "inputs")
        out[n_inputs:, n_inputs:] = _sized("R", self.R, n_actions, "actions")
        return 2.0 * out

    def __repr__(self) -> str:
        return f"QuadraticCost({self.Q.tolist()}, {self.R.tolist()})"


def unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """`matrix` in the units that make its diagonal 1, -1 or 0, and the factors that restore it."""
    size = np.sqrt(np.abs(np.diag(matrix)))
    size[size == 0.0] = 1.0
    factors = np.outer(size, size)
    return matrix / factors, factors


def _weights(name: str, value: Any, definite: bool) -> Array:
    array = checks.floats(name, value).copy()
    if array.ndim > 2 or len(set(array.shape)) > 1 or array.size == 0 or not (np.abs(array) <= 1e100).all():
        raise ValueError(f"{name} must be a finite square matrix, its diagonal, or one number, not {value!r:.80}")
    if array.ndim == 2:
        array = (array + array.T) / 2.0
    least = np.linalg.eigvalsh(unit_diagonal(array if array.ndim == 2 else np.diag(array.ravel()))[0])[0]
    if least < (1e-12 if definite else -1e-9):
        raise ValueError(f"{name} must be positive {'' if definite else 'semi-'}definite, not {array.tolist()!s:.80}")
    return array


def _sized(name: str, weights: Array, size: int, what: str) -> Array:
    if weights.ndim and len(weights) != size:
        raise ValueError(f"the cost's {name} is for {len(weights)} {what}, but there are {size}")
    return weights if weights.ndim == 2 else np.diag(np.full(size, weights))
