"""A DC motor that turns a load to an angle."""

import math

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import uniform
from onlinekrl.plants.plant import Plant
from onlinekrl.task.costs import QuadraticCost

TIME_CONSTANT, GAIN, LOAD, MAX_VOLTS, STOP, BOUNCE = range(6)
HOLD = 0.01
SPEED_WEIGHT, VOLT_WEIGHT = 1e-3, 1e-4

SERVO_COST = QuadraticCost([1.0, SPEED_WEIGHT], VOLT_WEIGHT)
"""Minus the servo's reward."""


@inline
def _response(p: Array) -> tuple[float, float]:
    """The share of the speed that is left after one step, and the angle that a unit of it turns meanwhile."""
    decay = math.exp(-HOLD / p[TIME_CONSTANT])
    return decay, p[TIME_CONSTANT] * (1.0 - decay)


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    x[0], x[1] = min(1.0, p[STOP]) * uniform(rng, -1.0, 1.0), 0.0


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    volts = min(max(u[0], -p[MAX_VOLTS]), p[MAX_VOLTS])
    cost = x[0] ** 2 + SPEED_WEIGHT * x[1] ** 2 + VOLT_WEIGHT * volts**2
    (decay, coast), final = _response(p), p[GAIN] * (volts - p[LOAD])
    x[0], x[1] = x[0] + coast * x[1] + (HOLD - coast) * final, decay * x[1] + (1.0 - decay) * final
    if abs(x[0]) > p[STOP]:
        x[0], x[1] = math.copysign(p[STOP], x[0]), -p[BOUNCE] * x[1]
    return -cost, False


@compiled
def _jacobians(x: Array, u: Array, p: Array, by_x: Array, by_u: Array) -> None:
    decay, coast = _response(p)
    by_x[0, 0], by_x[0, 1], by_x[1, 1] = 1.0, coast, decay
    by_u[0, 0], by_u[1, 0] = (HOLD - coast) * p[GAIN], (1.0 - decay) * p[GAIN]


def servo(
    *,
    time_constant: float = 0.2,
    gain: float = 4.0,
    load: float = 1.5,
    max_volts: float = 6.0,
    stop: float | None = None,
    bounce: float = 0.0,
    max_steps: int | None = 200,
) -> Plant:
    """Inputs: the angle and its speed. A voltage is held for 0.01 s, integrated exactly. It starts within 1 rad.

    Args:
        time_constant: Of the speed, in seconds.
        gain: The final speed for each volt, in rad/s.
        load: A constant torque, as the volts that balance it.
        max_volts: The amplifier saturates at this.
        stop: Hard stops stand this many radians either side of 0. The Jacobians are those of free motion.
        bounce: The share of the speed that a stop gives back.
        max_steps: The time limit of an episode.
    """
    params = (
        checks.number("time_constant", time_constant, strict=True),
        checks.number("gain", gain, -math.inf),
        checks.number("load", load, -math.inf),
        checks.number("max_volts", max_volts, strict=True),
        math.inf if stop is None else checks.number("stop", stop, strict=True),
        checks.number("bounce", bounce, 0.0, 1.0),
    )
    return Plant(
        reset=_reset,
        step=_step,
        jacobians=_jacobians,
        n_states=2,
        action_low=[-float(max_volts)],
        action_high=[float(max_volts)],
        params=params,
        max_steps=max_steps,
    )
