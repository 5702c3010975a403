"""Lagoudakis and Parr's pendulum on a cart, the usual test of least-squares policy iteration."""

import math

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import uniform
from onlinekrl.plants.integration import Vector, rk4
from onlinekrl.plants.plant import Plant

NOISE, SPREAD = range(2)
POLE_MASS, CART_MASS, LENGTH, GRAVITY = 2.0, 8.0, 0.5, 9.8  # SI units.
HOLD = 0.1


@inline
def _rates(x: Vector, force: float, p: Array) -> Vector:
    angle, speed = x
    sin, cos, mass = math.sin(angle), math.cos(angle), POLE_MASS + CART_MASS
    push = (force + POLE_MASS * LENGTH * speed**2 * sin) / mass
    return speed, (GRAVITY * sin - push * cos) / (LENGTH * (4.0 / 3.0 - POLE_MASS / mass * cos**2))


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    for i in range(2):
        x[i] = uniform(rng, -p[SPREAD], p[SPREAD])


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[0], x[1] = rk4(_rates, (x[0], x[1]), u[0] + uniform(rng, -p[NOISE], p[NOISE]), p, HOLD)
    fallen = abs(x[0]) > math.pi / 2
    return -1.0 if fallen else 0.0, fallen


def inverted_pendulum(*, noise: float = 10.0, start_spread: float = 0.2, max_steps: int | None = 3000) -> Plant:
    """Inputs: the angle from upright and its speed. A force of -50, 0 or 50 N is held for 0.1 s.

    Falling past the horizontal costs 1 and ends the episode; no other step has a reward.

    Args:
        noise: A uniform draw within this many newtons of 0 is added to each force.
        start_spread: Each input starts within this of 0.
        max_steps: The time limit of an episode.
    """
    params = checks.number("noise", noise), checks.number("start_spread", start_spread, 0.0, math.pi / 2)
    return Plant(reset=_reset, step=_step, n_states=2, actions=(-50.0, 0.0, 50.0), params=params, max_steps=max_steps)
