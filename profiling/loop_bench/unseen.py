"""Five loops of other kinds, written after the learner's defaults were fixed. Nothing was tuned on them."""

import math
from typing import Any

import numba

from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array
from onlinekrl.plants.integration import Vector, integrate
from onlinekrl.plants.loop import DT, Loop, felt, finish, new_loop
from onlinekrl.plants.processes import linear_loop


def drum(**options: Any) -> Loop:
    """A boiler drum's level (mm). It integrates, and cold feed water first shrinks it."""
    task = {"state": [0.0, 0.0], "rest": 50.0, "limits": (0.0, 100.0), "weights": ([1.0], 0.1), "setpoint": [0.0]}
    task |= {"span": (-20.0, 20.0), "settling": 300.0, "noise": 0.2, "delay": 2}
    return linear_loop([[0.0, 0.1], [0.0, -0.1]], [-0.02, 0.04], 1.0, **task | options)


def shaft(**options: Any) -> Loop:
    """The speed of a load (rad/s) on a shaft that rings at 7 Hz. The motor's speed and the twist are hidden."""
    task = {"state": [0.0] * 3, "rest": 0.0, "limits": (-2.0, 2.0), "weights": ([1.0], 50.0), "setpoint": [0.0]}
    task |= {"span": (-30.0, 30.0), "settling": 2.0, "noise": 0.1}
    a = [[-3.0, 1.0, 1000.0], [1.0, -3.0, -1000.0], [-1.0, 1.0, 0.0]]
    return linear_loop(a, [0.0, 100.0, 0.0], 0.01, **task | options)


def column(**options: Any) -> Loop:
    """Two compositions of a distillation column, with Wood and Berry's gains and lags, and one delay of 3 minutes."""
    own, crossed = (1 / 16.7, 1 / 14.4), (1 / 21.0, 1 / 10.9)
    a = [
        [-own[0], 0.0, own[0] - crossed[0], 0.0],
        [0.0, -own[1], 0.0, own[1] - crossed[1]],
        [0.0, 0.0, -crossed[0], 0.0],
        [0.0, 0.0, 0.0, -crossed[1]],
    ]
    top, bottom = -18.9 * crossed[0], 6.6 * crossed[1]
    b = [[12.8 * own[0], top], [bottom, -19.4 * own[1]], [0.0, top], [bottom, 0.0]]
    task = {"state": [0.0] * 4, "rest": [0.0, 0.0], "limits": (-0.5, 0.5), "weights": ([1.0, 1.0], [10.0, 10.0])}
    task |= {"setpoint": [0.0, 0.0], "span": (-1.5, 1.5), "settling": 150.0, "noise": 0.01, "measured": 2, "delay": 3}
    return linear_loop(a, b, 1.0, **task | options)


@inline
def _cone_rates(x: Vector, valve: float, p: Any) -> Vector:
    return ((1.5e-4 * valve - 0.01 * math.sqrt(max(x[0], 0.0))) / (0.02 + 0.5 * x[0] ** 2),)


@numba.njit
def _cone_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[0] = max(integrate(_cone_rates, (x[0],), felt(x, u, p, 0), p, p[DT], 0.25)[0], 0.0)
    return finish(x, u, p)


def cone(**options: Any) -> Loop:
    """The level of a conical tank (m), whose time constant grows twelvefold over the set points."""
    task = {"state": [0.5], "rest": 0.01 * math.sqrt(0.5) / 1.5e-4, "limits": (0.0, 100.0), "weights": ([1e4], 0.1)}
    task |= {"setpoint": [0.5], "span": (0.25, 0.8), "settling": 200.0, "noise": 0.002, "delay": 2}
    return new_loop(_cone_step, dt=1.0, **task | options)


@inline
def _levitation_rates(x: Vector, current: float, p: Any) -> Vector:
    return x[1], 9810.0 * (1.0 - (10.0 * current / max(x[0], 1.0)) ** 2)


@numba.njit
def _levitation_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[0], x[1] = integrate(_levitation_rates, (x[0], x[1]), felt(x, u, p, 0), p, p[DT], 0.001)
    return finish(x, u, p)


def levitation(**options: Any) -> Loop:
    """The gap (mm) between a ball and the magnet that holds it up, read at 500 Hz. It is unstable."""
    task = {"state": [10.0, 0.0], "rest": 1.0, "limits": (0.0, 2.5), "weights": ([1.0], 10.0), "setpoint": [10.0]}
    task |= {"span": (8.0, 12.0), "settling": 0.3, "noise": 0.005}
    return new_loop(_levitation_step, dt=0.002, **task | options)
