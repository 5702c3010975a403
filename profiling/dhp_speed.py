"""Microseconds for each act-and-learn step of TrueOnlineDHP, beside a lean NumPy version of the same update.

OMP_NUM_THREADS=1 python profiling/dhp_speed.py
"""

import itertools
import math
import random
import time
from typing import Any

import numba
import numpy as np
from timing import print_table, race

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.envs import PlantEnv
from onlinekrl.native.memory import Array

GAMMA, LAM, STEP, R, STEPS = 0.99, 0.5, 0.06, 0.1, 300


class LeanNumPy:
    """One action, and no input checks, scaling, growth, set point, change detection, target bound or step schedule."""

    def __init__(self, centers: Array, width: float, a: Array, b: Array, learned: bool) -> None:
        (count, n), self.centers, self.precision, self.learned = centers.shape, centers, width**-2, learned
        self.projection, self.half = centers * self.precision, 0.5 * self.precision * (centers**2).sum(1)
        self.a, self.b, self.eye = a, b, np.eye(n)
        self.critic, self.actor, self.trace = np.zeros((n, count)), np.zeros(count), np.zeros((n, n, count))
        self.slope, self.value, self.gain, self.offset = 2 * self.eye, np.zeros(n), np.zeros(n), 0.0
        self.drift, self.carry, self.old = np.zeros(n), np.zeros((n, n)), np.zeros(n)
        self.theta, self.p = np.zeros((n, n + 2 + count)), 3.0 * np.eye(n + 2 + count)

    def features(self, x: Array) -> tuple[Array, float]:
        """Normalised kernels, and their fade."""
        q = self.projection.dot(x)
        q -= self.half
        np.exp(q, out=q)
        q /= np.add.reduce(q)
        distance2 = self.precision * float(x.dot(x))
        return q, distance2 / (distance2 + 0.5)

    def identify(self, x: Array, u: float, after: Array, q: Array, fade: float) -> Array:
        """Recursive least squares. Sets the Jacobians at the set point, and returns A at x."""
        n, r = len(x), np.concatenate(((1.0, u), x, fade * q))
        v = self.p.dot(r)
        scaled = v / (0.999 + float(r.dot(v)))
        self.theta += (after - x - self.theta.dot(r))[:, None] * scaled
        self.p -= v[:, None] * scaled
        self.p *= 1.0 / 0.999 if self.p.trace() < 2.997 * len(r) else 1.0
        self.a, self.b = self.eye + self.theta[:, 2 : 2 + n], self.theta[:, 1]
        shared = 4.0 * (1.0 - fade) ** 2 * x - fade * q.dot(self.centers)
        return self.a + self.precision * (self.theta[:, 2 + n :] * q).dot(fade * self.centers + shared)

    def episode(self, states: list[Array]) -> None:
        """Act and learn along a recorded path."""
        x, curvature = states[0], 2 * R
        q, fade = self.features(x)
        for after in states[1:]:
            f = fade * q
            z = self.offset + float(self.gain.dot(x)) + float(self.actor.dot(f))
            u = min(max(z + 0.1 * math.sqrt(2 * float(x.dot(x)) / curvature) * random.gauss(), -1.0), 1.0)
            a = self.identify(x, u, after, q, fade) if self.learned else self.a
            step, b = STEP / float(q.dot(q)), self.b
            self.drift += 0.02 * (1.0 - fade) ** 2 * (after - self.a.dot(x) - u * b - self.drift)
            q, fade = self.features(after)

            bootstrap, pushed = fade * self.critic.dot(q), self.slope.dot(b)
            costate, curvature = bootstrap + self.value + self.slope.dot(after), 2 * R + GAMMA * float(b.dot(pushed))
            wanted = u - (2 * R * u + GAMMA * float(b.dot(costate))) / curvature
            target = 2 * x + GAMMA * (costate + (min(max(wanted, -1.0), 1.0) - u) * pushed).dot(a)
            carry = GAMMA * (a.T - (GAMMA / curvature * pushed.dot(a))[:, None] * b if abs(wanted) < 1 else a.T)

            self.gain = -GAMMA / curvature * pushed.dot(self.a)
            at_rest = self.value + self.slope.dot(self.drift)
            self.offset = -GAMMA * float(b.dot(at_rest)) / curvature
            self.value = GAMMA * (at_rest + self.offset * pushed).dot(self.a)
            half = self.eye + 0.5 * GAMMA * self.a.T.dot(self.slope).dot(self.a + b[:, None] * self.gain)
            self.slope = half + half.T

            decay = LAM / max(1.0, LAM * np.abs(self.carry).sum(1).max())
            self.trace = (decay * self.carry.T) @ self.trace
            self.trace += (step * (self.eye - self.trace.dot(f)))[:, :, None] * f
            error, lag = target - self.value - self.slope.dot(x) - self.old, self.old - self.critic.dot(f)
            self.critic += error @ self.trace + (step * lag)[:, None] * f
            self.actor += (step * (min(max(wanted, -3.0), 3.0) - z)) * f
            x, self.old, self.carry = after, bootstrap, carry


@numba.njit
def compiled_episode(state: Any, path: Array) -> None:
    """Act and learn along a recorded path."""
    jit.start(state, path[0])
    for t in range(1, len(path)):
        jit.step(state, path[t], 0.0)


def row(model: str, n: int, size: int) -> list[Any]:
    """Time one size. The path jumps between the centres, so that the dictionary stays as it is."""
    rng, a, b, width = np.random.default_rng(0), 0.9 * np.eye(n), np.full(n, 0.1), 1.1 * size ** (-1 / n)
    plant, cost = krl.plants.linear(a, b, action_limit=1.0), krl.QuadraticCost(1.0, R)
    given = plant if model == "given" else None
    agent = krl.TrueOnlineDHP.for_env(plant, cost=cost, model=given, capacity=size, width=width, seed=0)
    while agent.n_centers < size:
        agent.start(rng.uniform(-1, 1, n))
    path = agent.centers[rng.integers(size, size=STEPS + 1)] + 0.1 * width * rng.normal(size=(STEPS + 1, n))
    states, lean = list(path), LeanNumPy(agent.centers, width, a, b, given is None)

    def python_episode() -> None:
        agent.start(states[0])
        for x in states[1:]:
            agent.step(x, 0.0)

    jobs = {
        "python": python_episode,
        "compiled": lambda: compiled_episode(agent.state, path),
        "numpy": lambda: lean.episode(states),
    }
    us = {name: 1e6 * seconds / STEPS for name, seconds in race(jobs, 1.0).items()}
    return [model, n, agent.n_centers, *us.values(), f"{us['numpy'] / us['python']:.1f}x"]


def loop_times(learning: int, frozen: int) -> Array:
    """The microseconds of each step on a loop with dead time, whose set point moves every 150."""
    env, rng = PlantEnv(krl.plants.dead_time(max_steps=None)), np.random.default_rng(0)
    agent = krl.TrueOnlineDHP(1, 0.0, 100.0, cost=krl.QuadraticCost(1.0, R), setpoint=50.0, seed=0)
    action, times = agent.start(env.reset(seed=0)[0]), np.empty(learning + frozen)
    for t in range(len(times)):
        if t % 150 == 0:
            agent.setpoint = rng.uniform(35.0, 65.0)
        if t == learning:
            agent.learning = False
        obs = env.step(action)[0]
        began = time.perf_counter()
        action = agent.step(obs, 0.0)
        times[t] = 1e6 * (time.perf_counter() - began)
    return times


def loop_row(steps: int = 100_000) -> list[Any]:
    """Each step counts as the shortest of three identical runs."""
    learning, frozen = np.split(np.min([loop_times(steps, 10_000) for _ in range(3)], axis=0), [steps])
    return [learning[:10_000].mean(), learning.mean(), np.median(learning), f"{learning.max():,.0f}", frozen.mean()]


if __name__ == "__main__":
    print_table(
        ["Jacobians", "Inputs", "Centres", "`agent.step`", "`jit.step`", "NumPy", "`agent.step` lead"],
        itertools.starmap(row, itertools.product(("given", "learned"), (2, 4), (32, 128))),
    )
    print_table(["Mean of the first 10,000", "Mean of 100,000", "Median", "Longest", "Frozen"], [loop_row()])
