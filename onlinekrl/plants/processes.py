"""Process loops. Each takes the options `delay`, `gain`, `load`, `noise`, `resolution` and `max_steps`."""

import math
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.plants.integration import Vector, integrate
from onlinekrl.plants.loop import ACTUATOR_ROW, CONSTANTS, DT, HEADER, ORDER, REST, START, Loop, felt, finish, new_loop


@compiled
def _linear_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    """The constants are room for the departures from rest of the state and the action, and then the matrix (A, B)."""
    n, start, room = int(p[ORDER]), int(p[START]), int(p[CONSTANTS])
    size = n + len(u)
    for k in range(size):
        p[room + k] = x[k] - p[start + k] if k < n else felt(x, u, p, k - n) - p[HEADER + (k - n) * ACTUATOR_ROW + REST]
    for i in range(n):
        x[i] = p[start + i]
        for k in range(size):
            x[i] += p[room + (i + 1) * size + k] * p[room + k]
    return finish(x, u, p)


def linear_loop(a: Any, b: Any, dt: float, **options: Any) -> Loop:
    """dx/dt = a x + b u about its rest, integrated exactly. The options are `new_loop`'s."""
    both = np.c_[a, np.reshape(b, (len(a), -1))]
    n, size = both.shape
    sampled = scipy.linalg.expm(checks.number("dt", dt, strict=True) * np.r_[both, np.zeros((size - n, size))])[:n]
    return new_loop(_linear_step, dt=dt, constants=np.r_[np.zeros(size), sampled.ravel()], **options)


def dead_time(*, delay: int = 10, time_constant: float = 20.0, noise: Any = 0.2, **options: Any) -> Loop:
    """A first-order lag behind a delay, both in samples. The reading and the valve are in percent, and rest at 50."""
    rate = 1.0 / checks.number("time_constant", time_constant, strict=True)
    task: dict[str, Any] = {"weights": ([1.0], 0.1), "setpoint": [60.0], "span": (35.0, 65.0), "settling": 7.5 / rate}
    return linear_loop(
        [[-rate]], [rate], 1.0, state=[50.0], rest=50.0, limits=(0.0, 100.0), delay=delay, noise=noise, **task | options
    )


def heater(*, dt: float = 10.0, noise: Any = 0.043, resolution: Any = 0.3223, **options: Any) -> Loop:
    """The Temperature Control Lab: a sensor (deg C) lags a transistor that also warms its twin. Power is in %."""
    sensor, air, twin, power = 1 / 140, 1 / 20, 1 / 100, 200 / 5720  # Rates, per second.
    a = [[-sensor, sensor, 0.0], [0.0, -air - twin, twin], [0.0, twin, -air - twin]]
    task: dict[str, Any] = {"weights": ([1.0], 0.01), "setpoint": [45.0], "span": (30.0, 60.0), "settling": 600.0}
    task |= {"noise": noise, "resolution": resolution}
    return linear_loop(a, [0.0, power, 0.0], dt, state=[21.0] * 3, rest=0.0, limits=(0.0, 100.0), **task | options)


def _settled(rates: Any, guess: Vector, u: Any) -> Array:
    return scipy.optimize.fsolve(lambda x: rates(x, u, None), guess, xtol=1e-12)


@inline
def _reactor_rates(x: Vector, coolant: float, p: Any) -> Vector:
    """The feed (1 mol/L, 350 K) replaces the contents once a minute."""
    concentration, temperature = x
    reaction = 7.2e10 * math.exp(-8750.0 / temperature) * concentration
    heating = (5e4 * reaction + 500.0 * (coolant - temperature)) / 239.0
    return 1.0 - concentration - reaction, 350.0 - temperature + heating


@compiled
def _reactor_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    longest = 0.05 if x[1] < 335.0 else 0.0005  # It is stiff once it ignites.
    x[0], x[1] = integrate(_reactor_rates, (x[0], x[1]), felt(x, u, p, 0), p, p[DT], longest)
    return finish(x, u, p)


def reactor(
    *, coolant: tuple[float, float] = (295.0, 302.0), measured: int = 2, noise: Any = (0.001, 0.1), **options: Any
) -> Loop:
    """An exothermic stirred tank, read every 0.1 min: the concentration (mol/L), then the temperature (K).

    The action is the coolant's temperature, within `coolant`. Held above 303 K, the reactor ignites.
    """
    limits = checks.number("coolant[0]", coolant[0], 250.0, 300.0), checks.number("coolant[1]", coolant[1], 300.1, 320)
    task: dict[str, Any] = {"weights": ([1e4, 0.0], 0.05), "setpoint": [0.9, 321.7], "span": (0.85, 0.91)}
    task |= {"settling": 6.0, "measured": measured, "noise": noise}
    state = _settled(_reactor_rates, (0.877, 324.5), 300.0)
    return new_loop(_reactor_step, dt=0.1, state=state, rest=300.0, limits=limits, **task | options)


@inline
def _tank_rates(x: Vector, volts: Any, p: Any) -> Vector:
    """Each pump sends a fifth of its flow to one lower tank, and the rest to the tank above the other."""
    first, second = 0.00085 * max(volts[0], 0.0), 0.00095 * max(volts[1], 0.0)
    out = _drain(0.0035, x[0]), _drain(0.003, x[1]), _drain(0.002, x[2]), _drain(0.0025, x[3])
    return 0.2 * first + out[2] - out[0], 0.2 * second + out[3] - out[1], 0.8 * second - out[2], 0.8 * first - out[3]


@inline
def _drain(hole: float, level: float) -> float:
    return hole * math.sqrt(2.0 * 9.81 * max(level, 0.0))


@compiled
def _tank_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    levels = integrate(_tank_rates, (x[0], x[1], x[2], x[3]), (felt(x, u, p, 0), felt(x, u, p, 1)), p, p[DT], 7.5)
    for i in range(4):
        x[i] = max(levels[i], 0.0)
    return finish(x, u, p)


def four_tanks(*, measured: int = 4, noise: Any = 0.001, **options: Any) -> Loop:
    """Johansson's four tanks with a zero in the right half-plane, read every 15 s: two lower levels, two upper (m).

    The actions are two pumps' voltages. Only the lower levels have a cost.
    """
    state = _settled(_tank_rates, (0.1, 0.1, 0.2, 0.1), (5.0, 5.0))
    task: dict[str, Any] = {"weights": ([1e4, 1e4, 0.0, 0.0], [0.1, 0.1]), "setpoint": 1.44 * state}
    task |= {"span": (0.075, 0.21), "settling": 1500.0, "measured": measured, "noise": noise}
    return new_loop(_tank_step, dt=15.0, state=state, rest=[5.0, 5.0], limits=(0.0, 10.0), **task | options)


@inline
def _mixed(base: float) -> Vector:
    """The joint flow (mL/s) of acid, buffer and base, and its excess of acid and its carbonate (mol/L)."""
    flow = 16.6 + 0.55 + base
    return flow, (16.6 * 3e-3 - 0.55 * 0.03 - base * 3.05e-3) / flow, (0.55 * 0.03 + base * 5e-5) / flow


@inline
def _ph(acid: float, carbonate: float) -> float:
    """The root of the charge balance, by bisection."""
    low, high = 0.0, 14.0
    for _ in range(50):
        middle = (low + high) / 2.0
        ions = 10.0**-middle
        second = 10.0**-10.25 / ions
        balance = acid + 1e-14 / ions - ions + carbonate * (1.0 + 2.0 * second) / (1.0 + ions * 10.0**6.35 + second)
        low, high = (middle, high) if balance < 0.0 else (low, middle)
    return low


@compiled
def _neutralisation_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    flow, acid, carbonate = _mixed(max(felt(x, u, p, 0), 0.0))
    replaced = -math.expm1(-flow * p[DT] / 2900.0)
    x[1] += replaced * (1e3 * acid - x[1])  # In mmol/L.
    x[2] += replaced * (1e3 * carbonate - x[2])
    x[0] = _ph(1e-3 * x[1], 1e-3 * x[2])
    return finish(x, u, p)


def neutralisation(*, noise: Any = 0.01, **options: Any) -> Loop:
    """A buffered acid in a 2.9 L tank, whose pH is read every 10 s. The action is the flow of base (mL/s)."""
    _, acid, carbonate = _mixed(15.6)
    task: dict[str, Any] = {"weights": ([1.0], 0.05), "setpoint": [8.0], "span": (5.0, 9.5), "settling": 800.0}
    state = _ph(acid, carbonate), 1e3 * acid, 1e3 * carbonate
    return new_loop(
        _neutralisation_step, dt=10.0, state=state, rest=15.6, limits=(0.0, 30.0), noise=noise, **task | options
    )
