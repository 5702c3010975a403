"""One Bellman backup of the costate, at the action that a Newton step finds best.

Equations D2 and D3 of docs/papers/zhu2017-dhp.md are one elimination. `expand` writes a row for x, (c_xu + gamma A'SB,
c_x + gamma A'b), and one for u, (c_uu + gamma B'SB, c_u + gamma B'b). `minimize` divides the second by its first
entry, which leaves -du (D2), and subtracts it from the first, which leaves T (D3).
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, zeros


class Backup(NamedTuple):
    """Scratch space and results, for n inputs and m actions. A row of `table` is its slope by x, m zeros, its value.

    The first n rows are the costate's target. The last m are minus the change of the action.
    """

    table: Array  # (n + m, n + m + 1)
    quadratic: Array  # The same shape: the Hessian and the gradient of the cost plus the cost-to-go, by (x, u).
    pushed: Array  # (2 n + m, n + m + 1)
    wanted: Array  # (m,): the best action, or for one at a limit, where it would go without that limit.
    limited: Array  # (m,): whether it is at a limit.


def new_backup(n: int, m: int) -> Backup:
    """Room for a backup."""
    k = n + m
    return Backup(zeros(k, k + 1), zeros(k, k + 1), zeros(n + k, k + 1), zeros(m), zeros(m, dtype=np.bool_))


@inline
def eliminate(table: Array, first: int, last: int) -> None:
    """Gauss-Jordan elimination on the diagonal entries `first` to `last` - 1, of a positive definite block."""
    for j in range(first, last):
        inverse = 1.0 / table[j, j]
        for c in range(table.shape[1]):
            table[j, c] *= inverse
        for r in range(table.shape[0]):
            factor = table[r, j] if r != j else 0.0
            for c in range(table.shape[1]):
                table[r, c] -= factor * table[j, c]


@outline
def expand(
    w: Backup, hessian: Array, gradient: Array, jacobian: Array, slope: Array, bootstrap: Array, gamma: float
) -> None:
    """Add to the cost's derivatives those of the discounted cost-to-go, whose gradient at x' is `bootstrap`.

    `jacobian` is [A B], with any further rows for the past. `slope` stands for the derivative of `bootstrap` by x'.
    """
    n, k = jacobian.shape
    for i in range(n):
        for c in range(k):
            total = 0.0
            for j in range(n):
                total += slope[i, j] * jacobian[j, c]
            w.pushed[i, c] = total
        w.pushed[i, k] = bootstrap[i]
    for r in range(k):
        for c in range(k + 1):
            total = 0.0
            for i in range(n):
                total += jacobian[i, r] * w.pushed[i, c]
            w.quadratic[r, c] = gamma * total + (hessian[r, c] if c < k else gradient[r])


@outline
def minimize(w: Backup, u: Array, low: Array, high: Array) -> bool:
    """Minimise the expansion over the action, starting from u. Returns whether a limit was met.

    While any action would pass a limit, the worst one is held there and the rest are solved again.
    """
    m, k = len(u), len(w.table)
    n = k - m
    w.limited.fill(False)
    for held in range(m + 1):
        for r in range(k):
            for c in range(k + 1):
                w.table[r, c] = w.quadratic[r, c]
        for j in range(m):
            if w.limited[j]:
                for c in range(k):
                    w.table[n + j, c] = c == n + j
                w.table[n + j, k] = u[j] - min(max(w.wanted[j], low[j]), high[j])
        eliminate(w.table, n, k)
        worst, most = -1, 0.0
        for j in range(m):
            if not w.limited[j]:
                w.wanted[j] = u[j] - w.table[n + j, k]
                excess = max(w.wanted[j] - high[j], low[j] - w.wanted[j], 0.0) ** 2 * w.quadratic[n + j, n + j]
                if excess > most:
                    worst, most = j, excess
        if worst < 0:
            return held > 0
        w.limited[worst] = True
    return True


@inline
def closed_loop(w: Backup, jacobian: Array, factor: float, out: Array) -> None:
    """`out = factor (A + B K)'`, with K the derivative of the best action by x."""
    n, k = len(out), jacobian.shape[1]
    for i in range(n):
        for j in range(n):
            total = jacobian[j, i]
            for a in range(n, k):
                total -= jacobian[j, a] * w.table[a, i]
            out[i, j] = factor * total
