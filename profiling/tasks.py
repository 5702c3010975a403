"""Compiled copies of five Gymnasium tasks, for experiments that need many seeds. check_tasks.py checks them.

`task(name, change)` multiplies the plant's masses, or the car's gain, by `change`.
"""

import dataclasses
import math

import numba
import numpy as np

import onlinekrl as krl
from onlinekrl.jit import uniform
from onlinekrl.native.memory import Array
from onlinekrl.plants import rigs

THRESHOLDS = {
    "MountainCar-v0": -110,
    "Acrobot-v1": -100,
    "CartPole-v1": 475,
    "Pendulum-v1": -200,
    "MountainCarContinuous-v0": 90,
}
njit = numba.njit(cache=True)


@njit
def _small_start(x: Array, p: Array, rng: Array) -> None:
    for i in range(len(x)):
        x[i] = uniform(rng, -p[1], p[1])


@njit
def _wrap(angle: float) -> float:
    return (angle + math.pi) % (2 * math.pi) - math.pi


@njit
def _acrobot_rates(t1: float, t2: float, w1: float, w2: float, torque: float, m: float) -> tuple[float, ...]:
    cos2, sin2 = math.cos(t2), math.sin(t2)
    d1, d2 = m * (1.5 + cos2) + 2, m * (0.25 + 0.5 * cos2) + 1
    phi2 = m * 4.9 * math.sin(t1 + t2)
    phi1 = -m * 0.5 * w2 * (w2 + 2 * w1) * sin2 + m * 14.7 * math.sin(t1) + phi2
    acc2 = (torque + d2 / d1 * phi1 - m * 0.5 * w1 * w1 * sin2 - phi2) / (m * 0.25 + 1 - d2 * d2 / d1)
    return w1, w2, -(d2 * acc2 + phi1) / d1, acc2


@njit
def _acrobot_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    k, mean = (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0)
    for h, w in ((0.0, 1 / 6), (0.1, 1 / 3), (0.1, 1 / 3), (0.2, 1 / 6)):
        k = _acrobot_rates(x[0] + h * k[0], x[1] + h * k[1], x[2] + h * k[2], x[3] + h * k[3], u[0] - 1, p[0])
        mean = (mean[0] + w * k[0], mean[1] + w * k[1], mean[2] + w * k[2], mean[3] + w * k[3])
    for i, limit in enumerate((4 * math.pi, 9 * math.pi)):
        x[i] = _wrap(x[i] + 0.2 * mean[i])
        x[2 + i] = min(max(x[2 + i] + 0.2 * mean[2 + i], -limit), limit)
    up = -math.cos(x[0]) - math.cos(x[0] + x[1]) > 1
    return 0.0 if up else -1.0, up


@njit
def _see_angles(x: Array, p: Array, rng: Array, obs: Array) -> None:
    joints = len(x) // 2
    for i in range(joints):
        obs[2 * i], obs[2 * i + 1], obs[2 * joints + i] = math.cos(x[i]), math.sin(x[i]), x[joints + i]


@njit
def _cart_pole_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    cos, sin = math.cos(x[2]), math.sin(x[2])
    push = ((20 * u[0] - 10) / p[0] + 0.05 * x[3] ** 2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
    for i, rate in enumerate((x[1], push - 0.05 * turn * cos / 1.1, x[3], turn)):
        x[i] += 0.02 * rate
    return 1.0, abs(x[0]) > 2.4 or abs(x[2]) > math.radians(12)


@njit
def _continuous_car_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[1] = min(max(x[1] + 0.0015 * p[0] * min(max(u[0], -1), 1) - 0.0025 * math.cos(3 * x[0]), -0.07), 0.07)
    x[0] = min(max(x[0] + x[1], -1.2), 0.6)
    if x[0] == -1.2:
        x[1] = max(x[1], 0.0)
    arrived = x[0] >= 0.45 and x[1] >= 0
    return 100.0 * arrived - 0.1 * u[0] ** 2, arrived


def task(name: str, change: float = 1.0) -> krl.Plant:
    """The compiled copy of a Gymnasium task."""
    car = krl.plants.mountain_car(force=0.001 * change)
    if name == "MountainCar-v0":
        return car
    one = np.ones(1, np.float32)
    if name == "Pendulum-v1":
        seen = dict(observe=_see_angles, n_inputs=3, periods=None)
        return dataclasses.replace(rigs.pendulum(change), action_low=-2 * one, action_high=2 * one, **seen)
    particular = {
        "Acrobot-v1": dict(step=_acrobot_step, actions=3, observe=_see_angles, n_inputs=6, params=(change, 0.1)),
        "CartPole-v1": dict(step=_cart_pole_step, actions=2, params=(change, 0.05)),
        "MountainCarContinuous-v0": dict(reset=car.reset, step=_continuous_car_step, n_states=2, max_steps=999)
        | dict(action_low=-one, action_high=one),
    }[name]
    return krl.Plant(**dict(reset=_small_start, n_states=4, max_steps=500, params=(change,)) | particular)
