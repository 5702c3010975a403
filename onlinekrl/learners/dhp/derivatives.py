"""Numerical derivatives of functions whose units are unknown, and a check of users' own derivatives."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation
from onlinekrl.plants.plant import Plant

# Over a tiny step a function moves by a whole number of rounding units, so three estimates agree by accident wherever
# three whole numbers are in the steps' ratio, as 100, 310 and 961 are in 3.1. No small ones are near this cube root's.
_RATIO = 30.0 ** (1.0 / 3.0)
_STEPS = _RATIO ** np.arange(-26.0, 13.0)  # From 2e-13 to 8e5.


def settled(estimate: Callable[[float], Any], agreement: float = 1e-4) -> tuple[float, float]:
    """A finite difference `estimate(step)` and its step, where three steps in a row first agree; else 0 and step 0.

    Steps grow from tiny, where rounding spoils the estimate, and stop at the first plateau: the function is not
    called further away than it must be. A step that leaves the function's domain ends the search.
    """
    found: list[float] = []
    for step in _STEPS:
        try:
            with np.errstate(all="ignore"):
                found.append(float(estimate(step)))
        except (ArithmeticError, ValueError):
            break
        if len(found) >= 3 and np.ptp(found[-3:]) < agreement * abs(found[-1]):
            return found[-2], step / _RATIO
    return 0.0, 0.0


def expansion(function: Callable[[Array], Array], size: int, gives_gradient: bool) -> tuple[Array, Array]:
    """The gradient and Hessian at 0 of a function of `size` numbers, which returns its gradient or its value."""
    axes, zero = np.eye(size), np.zeros(size)

    def slope(point: Array, i: int, step: float) -> float:
        if gives_gradient:
            return function(point)[i]
        return (function(point + step * axes[i])[0] - function(point - step * axes[i])[0]) / (2.0 * step)

    def bend(i: int, j: int, step_i: float, step_j: float) -> float:
        return (slope(step_j * axes[j], i, step_i) - slope(-step_j * axes[j], i, step_i)) / (2.0 * step_j)

    steps = [settled(lambda step, i=i: bend(i, i, step, step))[1] for i in range(size)]  # type: ignore[misc]
    hessian = np.zeros((size, size))
    for i, j in itertools.combinations_with_replacement(np.flatnonzero(steps).tolist(), 2):
        hessian[i, j] = hessian[j, i] = bend(i, j, steps[i], steps[j])
    return np.array([slope(zero, i, steps[i] or 1e-6) for i in range(size)]), hessian


def plant_step(plant: Plant) -> Callable[[Array, Array], Array]:
    """A plant's next state as a function of (x, u), with the same random draws at every call."""
    running = plant.simulate(0)
    stream = copy.copy(running.rng)

    def next_state(x: Array, u: Array) -> Array:
        running.x[:], running.rng[:] = x, stream
        simulation.advance(running, np.array(u, float))
        return running.x.copy()

    return next_state


def plant_jacobians(plant: Plant, x: Any, u: Any) -> tuple[Array, Array]:
    """A and B from a plant's `jacobians`."""
    if plant.jacobians is None:
        raise ValueError("this plant has no jacobians")
    x, u = np.array(x, float), np.array(u, float)
    by_x, by_u = np.zeros((len(x), len(x))), np.zeros((len(x), len(u)))
    plant.jacobians(x, u, np.array(plant.params, float).ravel(), by_x, by_u)
    return by_x, by_u


def joined(pair: Any, outputs: int, n: int, m: int, name: str) -> Array:
    """Derivatives `(by x, by u)` side by side, one row an output. Axes of length 1 may be left out."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"{name} must return a pair (by x, by u), not {pair!r:.80}")
    parts = []
    for part, columns, by in zip(pair, (n, m), "xu", strict=True):
        array = checks.floats(f"what {name} returns", part)
        if array.squeeze().shape != tuple(length for length in (outputs, columns) if length > 1):
            raise ValueError(f"{name}: the derivative by {by} must have shape {(outputs, columns)}, not {array.shape}")
        parts.append(array.reshape(outputs, columns))
    return np.hstack(parts)


def check_derivatives(function: Any, derivatives: Any = None, *, x: Any, u: Any, tolerance: float = 1e-4) -> float:
    """Compare derivatives with finite differences. Returns the worst relative error, or raises if it is too large.

    Args:
        function: `(x, u)` -> a cost or the next state; or a `Plant`, built without noise, to check its `jacobians`.
        derivatives: `(x, u)` -> the pair (by x, by u).
        x: One state, or one a row.
        u: The action, or one for each state.
        tolerance: The largest relative error of any one entry.

    Raises:
        ValueError: Names the worst entry, the point, and both values.
    """
    if isinstance(function, Plant):
        plant, function = function, plant_step(function)
        derivatives = derivatives or (lambda x, u: plant_jacobians(plant, x, u))
    if not (callable(function) and callable(derivatives)):
        raise TypeError("pass a function and its derivatives, both of (x, u), or a Plant")
    states, actions = np.atleast_2d(checks.floats("x", x), checks.floats("u", u))
    if len(actions) not in (1, len(states)) or states.size == 0:
        raise ValueError(f"pass one action, or one for each state, not {len(actions)} for {len(states)} states")
    n, worst, message = states.shape[1], 0.0, ""

    def value(point: Array) -> Array:
        return checks.floats("what the function returns", function(point[:n].copy(), point[n:].copy())).flatten()

    for point in np.c_[states, np.broadcast_to(actions, (len(states), actions.shape[1]))]:
        if not np.isfinite(centre := value(point)).all():
            raise ValueError(f"the function is not finite at x = {point[:n]}, u = {point[n:]}")
        given = joined(derivatives(point[:n].copy(), point[n:].copy()), len(centre), n, len(point) - n, "derivatives")
        for (i, j), claimed in np.ndenumerate(given):
            measured = _partial(value, point, i, j)
            rounding = 1e-9 * abs(centre[i]) / (abs(point[j]) or 1.0) + 1e-14
            error = abs(claimed - measured) / max(abs(claimed), abs(measured), rounding / max(tolerance, 1e-12))
            if not error <= worst:
                worst, by = error if error > 0.0 else np.inf, f"x[{j}]" if j < n else f"u[{j - n}]"
                message = (
                    f"the derivative of output {i} by {by} is given as {claimed:.6g}, but finite differences give "
                    f"{measured:.6g}, at x = {point[:n]}, u = {point[n:]}"
                )
    if worst > tolerance:
        raise ValueError(message)
    return float(worst)


def _partial(value: Callable[[Array], Array], point: Array, i: int, j: int) -> float:
    axis = np.eye(len(point))[j]

    def estimate(step: float) -> float:
        if step > 0.1 * max(abs(point[j]), 1e3 * _STEPS[0]) and step > 1e-2:
            raise ValueError
        return (value(point + step * axis)[i] - value(point - step * axis)[i]) / (2.0 * step)

    return settled(estimate, 1e-5)[0]
