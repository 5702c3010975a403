"""The mountain car, with the equations of Gymnasium's MountainCar-v0."""

import math

from onlinekrl import checks
from onlinekrl.native.compiler import compiled
from onlinekrl.native.memory import Array
from onlinekrl.native.random import uniform
from onlinekrl.plants.plant import Plant

FORCE, GRAVITY = range(2)


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    x[0], x[1] = uniform(rng, -0.6, -0.4), 0.0


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    velocity = min(max(x[1] + (u[0] - 1.0) * p[FORCE] - p[GRAVITY] * math.cos(3.0 * x[0]), -0.07), 0.07)
    position = min(max(x[0] + velocity, -1.2), 0.6)
    x[0], x[1] = position, max(velocity, 0.0) if position == -1.2 else velocity
    return -1.0, position >= 0.5 and velocity >= 0.0


def mountain_car(*, force: float = 0.001, gravity: float = 0.0025, max_steps: int | None = 200) -> Plant:
    """Inputs: position and velocity. Actions 0, 1 and 2 push left, coast and push right. Each step costs 1."""
    params = checks.number("force", force, -math.inf), checks.number("gravity", gravity, -math.inf)
    return Plant(reset=_reset, step=_step, n_states=2, actions=3, params=params, max_steps=max_steps)
