"""Any discrete-time linear plant."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import normal, uniform
from onlinekrl.plants.plant import Plant

SPREAD, NOISE, LIMIT, SPARE, MATRICES = range(5)  # The parameters are one row for each state, ending in A and B.


@inline
def _row(x: Array, p: Array, i: int) -> int:
    return i * (len(p) // len(x))


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    for i in range(len(x)):
        x[i] = p[_row(x, p, i) + SPREAD] * uniform(rng, -1.0, 1.0)


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    n, cost, escaped = len(x), 0.0, False
    for i in range(n):
        row = _row(x, p, i)
        total = p[row + NOISE] * normal(rng) if p[row + NOISE] else 0.0
        for j in range(n + len(u)):
            total += p[row + MATRICES + j] * (x[j] if j < n else u[j - n])
        p[row + SPARE] = total
    for i in range(n):
        row = _row(x, p, i)
        cost += (x[i] / p[row + SPREAD]) ** 2
        x[i] = p[row + SPARE]
        escaped |= abs(x[i]) > p[row + LIMIT]
    return -cost, escaped


@compiled
def _jacobians(x: Array, u: Array, p: Array, by_x: Array, by_u: Array) -> None:
    for i in range(len(x)):
        for j in range(len(x)):
            by_x[i, j] = p[_row(x, p, i) + MATRICES + j]
        for j in range(len(u)):
            by_u[i, j] = p[_row(x, p, i) + MATRICES + len(x) + j]


def linear(
    A: Any,
    B: Any,
    *,
    spread: Any = 1.0,
    noise: Any = 0.0,
    state_limit: Any = np.inf,
    action_limit: Any = np.inf,
    max_steps: int | None = 20,
) -> Plant:
    """x' = A x + B u + noise. The reward is minus the squared norm of x / `spread`.

    Args:
        A: (states, states).
        B: (states, actions), or (states,) for one action.
        spread: Each state starts within this of 0. Like the next two, one number or one for each state.
        noise: The standard deviation of the Gaussian noise added to each state.
        state_limit: The episode ends when a state is further than this from 0.
        action_limit: The actions' bounds are this either side of 0: one number, or one for each action.
        max_steps: The time limit of an episode.
    """
    A, B = np.atleast_2d(checks.floats("A", A)), checks.floats("B", B)
    B = B.reshape(-1, 1) if B.ndim < 2 else B
    if A.shape != (len(A),) * 2 or B.ndim != 2 or len(B) != len(A) or not np.isfinite(np.c_[A, B]).all():
        raise ValueError(f"A must be square and B must have as many rows, all finite, not {A.shape} and {B.shape}")
    spread, limit = _each("spread", spread, len(A)), _each("state_limit", state_limit, len(A))
    noise, high = _each("noise", noise, len(A), zero=True), _each("action_limit", action_limit, B.shape[1])
    return Plant(
        reset=_reset,
        step=_step,
        jacobians=_jacobians,
        n_states=len(A),
        action_low=-high,
        action_high=high,
        params=np.c_[spread, noise, limit, np.zeros(len(A)), A, B].ravel(),
        max_steps=max_steps,
    )


def _each(name: str, value: Any, count: int, zero: bool = False) -> Array:
    array = checks.floats(name, value)
    if array.shape not in ((), (count,)) or not (array >= 0.0 if zero else array > 0.0).all():
        raise ValueError(f"{name} must be one positive number, or {count} of them, not {value!r:.80}")
    return np.full(count, array)
