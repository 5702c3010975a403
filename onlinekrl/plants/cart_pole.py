"""The pole on a cart of Zhu et al. (2017), section 5.2, with a continuous force."""

import math

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import uniform
from onlinekrl.plants.plant import Plant
from onlinekrl.task.costs import QuadraticCost

POLE_MASS, CART_MASS, LENGTH, GAIN, NOISE = range(5)
GRAVITY, HOLD, FALLEN, MAX_FORCE = 9.81, 0.1, math.radians(36.0), 50.0

CART_POLE_COST = QuadraticCost([1.0 / FALLEN**2, 0.1 / 2.0**2], 0.1 / MAX_FORCE**2)
"""A smooth cost for balancing: the paper's reward, 1 or -1, has no derivative to learn from."""


@inline
def _fraction(x: Array, force: float, p: Array) -> tuple[float, float]:
    """Equation 28: the numerator and the denominator of the angular acceleration."""
    sin, cos, mass = math.sin(x[0]), math.cos(x[0]), p[POLE_MASS] + p[CART_MASS]
    push = (force + p[POLE_MASS] * p[LENGTH] * x[1] ** 2 * sin) / mass
    return GRAVITY * sin - cos * push, p[LENGTH] * (4.0 / 3.0 - p[POLE_MASS] / mass * cos**2)


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    x[0], x[1] = uniform(rng, -0.1, 0.1), uniform(rng, -0.1, 0.1)


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    force = p[GAIN] * min(max(u[0], -MAX_FORCE), MAX_FORCE) + uniform(rng, -p[NOISE], p[NOISE])
    torque, inertia = _fraction(x, force, p)
    x[0], x[1] = x[0] + HOLD * x[1], x[1] + HOLD * torque / inertia
    fallen = abs(x[0]) >= FALLEN
    return -1.0 if fallen else 1.0, fallen


@compiled
def _jacobians(x: Array, u: Array, p: Array, by_x: Array, by_u: Array) -> None:
    sin, cos, mass = math.sin(x[0]), math.cos(x[0]), p[POLE_MASS] + p[CART_MASS]
    force, moment = p[GAIN] * u[0], p[POLE_MASS] * p[LENGTH] / mass
    torque, inertia = _fraction(x, force, p)
    torque_slope = GRAVITY * cos + sin * force / mass - moment * x[1] ** 2 * (cos**2 - sin**2)
    by_x[0, 0], by_x[0, 1] = 1.0, HOLD
    by_x[1, 0] = HOLD * (torque_slope - torque / inertia * 2.0 * moment * sin * cos) / inertia
    by_x[1, 1] = 1.0 - HOLD * 2.0 * moment * x[1] * sin * cos / inertia
    by_u[1, 0] = -HOLD * p[GAIN] * cos / (mass * inertia)


def cart_pole(
    *,
    pole_mass: float = 1.0,
    cart_mass: float = 8.0,
    length: float = 1.0,
    gain: float = 1.0,
    noise: float = 10.0,
    max_steps: int | None = 3000,
) -> Plant:
    """Inputs: the angle from upright and its speed. A force within 50 N is held for 0.1 s, by one Euler step.

    Each step earns 1, until the angle reaches 36 degrees: that costs 1 and ends the episode.

    Args:
        pole_mass: In kilograms.
        cart_mass: In kilograms. The paper does not give it.
        length: In metres.
        gain: The force that one unit of action gives; -1 is a reversed actuator.
        noise: A uniform draw within this many newtons of 0 is added to each force.
        max_steps: The time limit of an episode.
    """
    sizes = {"pole_mass": pole_mass, "cart_mass": cart_mass, "length": length}
    params = [checks.number(name, value, strict=True) for name, value in sizes.items()]
    params += [checks.number("gain", gain, -math.inf), checks.number("noise", noise)]
    return Plant(
        reset=_reset,
        step=_step,
        jacobians=_jacobians,
        n_states=2,
        action_low=[-MAX_FORCE],
        action_high=[MAX_FORCE],
        params=params,
        max_steps=max_steps,
    )
