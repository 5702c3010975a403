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

_STEPS = 10.0 ** np.arange(-13.0, 6.0, 0.5)
_NEAR = 0.1  # A probe goes further only while it sees a curvature that rounding still blurs.
_NUDGE = 1e-5


def _curvature_step(difference: Callable[[float], float], power: int) -> float:
    """The least step at which `difference(step) / step**power` is a second derivative; 0 if there is none at 0.

    SciPy's steps shrink from a size that must be known. These grow from tiny, until the difference is clear of
    rounding, which shows in its answering a nudge in proportion. A curvature then agrees with the step before. What
    does not agree began further out, as a one-sided penalty does.
    """
    before, was_clear = np.nan, False
    for step in _STEPS:
        try:
            with np.errstate(all="ignore"):
                rise = np.float64(difference(step))
                clear = 0.5 < (difference(step * (1.0 + _NUDGE)) / rise - 1.0) / _NUDGE < 10.0
                before, change = rise / step**power, abs(before * step**power / rise - 1.0)
        except (ArithmeticError, ValueError):  # The function's domain ends here.
            break
        if clear and not was_clear and step > _STEPS[0]:
            if change < 0.01:
                return step
            if step > _STEPS[1]:
                break
        if step >= _NEAR and (clear or not change < 0.5):
            break
        was_clear = bool(clear and step > _STEPS[0])
    return 0.0


def expansion(function: Callable[[Array], Array], size: int, gives_gradient: bool) -> tuple[Array, Array]:
    """The gradient and Hessian at 0 of a function of `size` numbers, which returns its gradient or its value."""
    axes, power = np.eye(size), 1 if gives_gradient else 2

    def rise(point: Array, i: int, step: float) -> float:
        """The slope along axis i; if it comes from values, times `step`."""
        if gives_gradient:
            return function(point)[i]
        return function(point + 0.5 * step * axes[i])[0] - function(point - 0.5 * step * axes[i])[0]

    def bend(i: int, j: int, step_i: float, step_j: float) -> float:
        return rise(0.5 * step_j * axes[j], i, step_i) - rise(-0.5 * step_j * axes[j], i, step_i)

    steps = [_curvature_step(lambda step, i=i: bend(i, i, step, step), power) for i in range(size)]  # type: ignore[misc]
    hessian = np.zeros((size, size))
    for i, j in itertools.combinations_with_replacement(np.flatnonzero(steps).tolist(), 2):
        hessian[i, j] = hessian[j, i] = bend(i, j, steps[i], steps[j]) / (steps[i] ** (power - 1) * steps[j])
    steps = [step or 1e-6 for step in steps]
    return np.array([rise(np.zeros(size), i, step) / step ** (power - 1) for i, step in enumerate(steps)]), hessian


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
        for ((i, j), claimed), measured in zip(
            np.ndenumerate(given), _jacobian(value, point, centre).flat, strict=True
        ):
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


def _jacobian(value: Callable[[Array], Array], point: Array, centre: Array) -> Array:
    """Each entry from the least of many steps at which SciPy's estimates agree, as the units are unknown; else 0."""
    from scipy.differentiate import jacobian

    def inside(point: Array) -> Array:
        try:
            return value(point)
        except (ArithmeticError, ValueError):  # Beyond the function's domain.
            return np.full(len(centre), np.nan)

    steps = np.outer(np.maximum(0.1 * np.abs(point), 0.01), np.logspace(-10, 0, 11))
    points = np.broadcast_to(point[:, None], steps.shape)
    with np.errstate(all="ignore"):
        # Rounded values are whole numbers of units, which agree by accident if the steps are in a simple ratio.
        found = jacobian(
            lambda z: np.apply_along_axis(inside, 0, z),
            points,
            initial_step=steps,
            step_factor=np.e,
            order=4,
            maxiter=2,
        )
    agreed = found.error + np.spacing(np.abs(centre))[:, None, None] / steps < 1e-5 * np.abs(found.df)
    return np.take_along_axis(np.where(agreed, found.df, 0.0), agreed.argmax(2)[..., None], 2)[..., 0]
