"""Runge-Kutta integration of a state held in a tuple, so that nothing is allocated."""

import math
from collections.abc import Callable
from typing import Any

from onlinekrl.native.compiler import by_type, inline

Vector = tuple[float, ...]


def moved(x: Vector, rates: Vector, dt: float) -> Vector:
    """x + dt rates."""
    return tuple(value + dt * rate for value, rate in zip(x, rates, strict=True))


@by_type(moved)
def _moved(x: Any, rates: Any, dt: Any) -> Any:
    if len(x) == 1:
        return lambda x, rates, dt: (x[0] + dt * rates[0],)
    return lambda x, rates, dt: (x[0] + dt * rates[0], *moved(x[1:], rates[1:], dt))


@inline
def rk4(rates: Callable[..., Vector], x: Vector, u: Any, p: Any, dt: float) -> Vector:
    """One classical Runge-Kutta step of x' = rates(x, u, p)."""
    k1 = rates(x, u, p)
    k2 = rates(moved(x, k1, dt / 2), u, p)
    k3 = rates(moved(x, k2, dt / 2), u, p)
    k4 = rates(moved(x, k3, dt), u, p)
    return moved(x, moved(moved(k1, k4, 1.0), moved(k2, k3, 1.0), 2.0), dt / 6)


@inline
def integrate(rates: Callable[..., Vector], x: Vector, u: Any, p: Any, time: float, longest: float) -> Vector:
    """Advance by `time` in equal Runge-Kutta steps of at most `longest`."""
    steps = math.ceil(time / longest - 1e-9)
    for _ in range(steps):
        x = rk4(rates, x, u, p, time / steps)
    return x
