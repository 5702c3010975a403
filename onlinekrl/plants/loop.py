"""What makes a plant a real control loop: dead time, a load, and sensors that are few, noisy and rounded.

The state is the physical one, measured numbers first, and then the past actions, newest first. The parameters are a
header, a row for each actuator, a row for each sensor, the state at rest, and then the plant's own constants.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import normal
from onlinekrl.plants.plant import Plant
from onlinekrl.plants.simulation import Simulation
from onlinekrl.task.costs import QuadraticCost

DT, DELAY, GAIN, LOAD, ORDER, SENSORS, START, CONSTANTS, HEADER = range(9)  # From SENSORS on, they say where parts are.
LOW, HIGH, REST, ACTUATOR_ROW = range(4)
NOISE, RESOLUTION, TARGET, WEIGHT, SENSOR_ROW = range(5)
SPARE_DELAY = 10  # Samples by which the delay may grow in a run.
MAX_DELAY = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loop(Plant):
    """A `Plant` that starts at rest, with the task that it is for.

    Args:
        dt: The time between samples.
        order: The count of physical states.
        start: The true values of the readings at rest.
        rest: The action that holds it there.
        cost: What a controller should minimise. The reward is minus its part for the readings, about `setpoint`.
        setpoint: A set point, laid out as an observation is.
        span: The lowest and the highest usual set point of the first reading.
        hold: Samples in which a move settles.
    """

    dt: float
    order: int
    start: Array
    rest: Array
    cost: QuadraticCost
    setpoint: Array
    span: tuple[float, float]
    hold: int

    def change(self, simulation: Simulation, **options: float) -> None:
        """Give a running simulation of this loop another `delay`, `gain` or `load`."""
        longest = (self.n_states - self.order) // len(self.rest)
        now = dict(zip(("delay", "gain", "load"), simulation.params[DELAY : LOAD + 1].tolist(), strict=True))
        simulation.params[DELAY : LOAD + 1] = _flaws(longest, **(now | {"delay": int(now["delay"])} | options))


def _flaws(longest: int, delay: Any, gain: Any, load: Any) -> tuple[int, float, float]:
    signed = checks.number("gain", gain, -np.inf), checks.number("load", load, -np.inf)
    return checks.integer("delay", delay, 0, longest), *signed


def _per_reading(name: str, value: Any, measured: int, most: int) -> Array:
    array = checks.floats(name, value)
    if array.shape not in ((), (measured,), (most,)) or not ((array >= 0.0) & (array < np.inf)).all():
        raise ValueError(f"{name} must be one number that is not negative, or {measured} of them, not {value!r:.80}")
    return np.full(measured, array[:measured] if array.ndim else array)


def new_loop(
    step: Callable[..., tuple[float, bool]],
    *,
    state: Any,
    rest: Any,
    limits: tuple[float, float],
    weights: tuple[Any, Any],
    setpoint: Any,
    span: tuple[float, float],
    settling: float,
    dt: float,
    noise: Any,
    constants: Any = (),
    measured: int = 1,
    resolution: Any = 0.0,
    delay: int = 0,
    gain: float = 1.0,
    load: float = 0.0,
    max_steps: int | None = None,
) -> Loop:
    """A loop that rests at `state` under the action `rest`. `weights` and `setpoint` cover all that can be measured."""
    state, rest, (q, r) = np.array(state, float), np.array(rest, float, ndmin=1), weights
    measured = checks.integer("measured", measured, int(np.flatnonzero(q)[-1]) + 1, len(q))
    dt, flaws = checks.number("dt", dt, strict=True), _flaws(MAX_DELAY, delay, gain, load)
    actuators = np.c_[np.tile(limits, (len(rest), 1)), rest]
    errors = [_per_reading(*option, measured, len(q)) for option in (("noise", noise), ("resolution", resolution))]
    sensors = np.c_[*errors, setpoint[:measured], q[:measured]]
    places = HEADER + np.cumsum([actuators.size, sensors.size, len(state)])
    return Loop(
        reset=_reset,
        step=step,
        observe=_observe,
        n_states=len(state) + (delay + SPARE_DELAY) * len(rest),
        n_inputs=measured,
        action_low=actuators[:, LOW].copy(),
        action_high=actuators[:, HIGH].copy(),
        params=np.r_[dt, flaws, len(state), places, actuators.ravel(), sensors.ravel(), state, constants],
        max_steps=max_steps,
        dt=dt,
        order=len(state),
        start=state[:measured],
        rest=rest,
        cost=QuadraticCost(q[:measured], r),
        setpoint=sensors[:, TARGET].copy(),
        span=span,
        hold=max(1, round(settling / dt)),
    )


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    order, m = int(p[ORDER]), (int(p[SENSORS]) - HEADER) // ACTUATOR_ROW
    for i in range(len(x)):
        x[i] = p[int(p[START]) + i] if i < order else p[HEADER + (i - order) % m * ACTUATOR_ROW + REST]


@compiled
def _observe(x: Array, p: Array, rng: Array, obs: Array) -> None:
    for i in range(len(obs)):
        row = int(p[SENSORS]) + i * SENSOR_ROW
        obs[i] = x[i] + p[row + NOISE] * normal(rng)
        if p[row + RESOLUTION]:
            obs[i] = np.rint(obs[i] / p[row + RESOLUTION]) * p[row + RESOLUTION]


@inline
def felt(x: Array, u: Array, p: Array, j: int) -> float:
    """What reaches the plant from actuator j in this sample: late, limited, scaled about its rest, and loaded."""
    row, delay = HEADER + j * ACTUATOR_ROW, int(p[DELAY])
    sent = x[int(p[ORDER]) + (delay - 1) * len(u) + j] if delay else u[j]
    return p[row + REST] + p[GAIN] * (min(max(sent, p[row + LOW]), p[row + HIGH]) - p[row + REST]) + p[LOAD]


@inline
def finish(x: Array, u: Array, p: Array) -> tuple[float, bool]:
    """End a step whose physical state is written: queue the action, and return the reward."""
    order, cost = int(p[ORDER]), 0.0
    for i in range(len(x) - 1, order - 1, -1):
        x[i] = x[i - len(u)] if i >= order + len(u) else u[i - order]
    for i, row in enumerate(range(int(p[SENSORS]), int(p[START]), SENSOR_ROW)):
        cost += p[row + WEIGHT] * (x[i] - p[row + TARGET]) ** 2
    return -cost, False
