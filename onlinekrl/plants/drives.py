"""Motion loops. Each takes the options `delay`, `gain`, `load`, `noise`, `resolution` and `max_steps`."""

import math
from typing import Any

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.plants.integration import Vector, integrate
from onlinekrl.plants.loop import CONSTANTS, DT, Loop, felt, finish, new_loop

COUNT = math.tau / 2048  # Of the encoder, in radians.


@inline
def _servo_rates(x: Vector, volts: float, friction: float) -> Vector:
    """20 rad/s for each volt, a time constant of 50 ms, and a load of half a volt."""
    return x[1], (20.0 * (volts - 0.5 - friction * math.tanh(x[1] / 0.2)) - x[1]) / 0.05


@compiled
def _servo_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[0], x[1] = integrate(_servo_rates, (x[0], x[1]), felt(x, u, p, 0), p[int(p[CONSTANTS])], p[DT], 0.001)
    return finish(x, u, p)


def encoder_servo(*, dt: float = 0.01, friction: float = 0.2, **options: Any) -> Loop:
    """A loaded DC motor, read only by an encoder on its angle (rad). The action and `friction` are in volts."""
    task: dict[str, Any] = {"weights": ([1.0], 0.002), "setpoint": [1.0], "span": (-1.5, 1.5), "settling": 1.0}
    task |= {"noise": 0.0, "resolution": COUNT, "constants": [checks.number("friction", friction, 0.0, 1.0)]}
    return new_loop(_servo_step, dt=dt, state=[0.0, 0.0], rest=0.5, limits=(-12.0, 12.0), **task | options)


@inline
def _arm_rates(x: Vector, torque: float, p: Any) -> Vector:
    """An inertia of 0.2 kg m^2, which takes 4 N m to hold level."""
    return x[1], (torque - 4.0 * math.sin(x[0]) - 0.2 * x[1]) / 0.2


@compiled
def _arm_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[0], x[1] = integrate(_arm_rates, (x[0], x[1]), felt(x, u, p, 0), p, p[DT], 0.02)
    return finish(x, u, p)


def arm(*, dt: float = 0.02, **options: Any) -> Loop:
    """An arm under gravity. An encoder reads its angle from hanging (rad); `measured=2` adds its speed.

    The action is a torque (N m). Above the level, the arm is unstable.
    """
    task: dict[str, Any] = {"weights": ([1.0, 0.0], 0.01), "setpoint": [2.0, 0.0], "span": (-2.5, 2.5), "settling": 2.0}
    task |= {"noise": (0.0, 0.02), "resolution": (COUNT, 0.0)}
    return new_loop(_arm_step, dt=dt, state=[0.0, 0.0], rest=0.0, limits=(-10.0, 10.0), **task | options)
