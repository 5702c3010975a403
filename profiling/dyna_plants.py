"""Plants that are awkward for a learned model, and one that played no part in choosing any default."""

import dataclasses
import math

from tasks import task

import onlinekrl as krl
from onlinekrl.jit import normal, uniform
from onlinekrl.native.memory import Array


def _ball_reset(x: Array, p: Array, rng: Array) -> None:
    x[0], x[1], x[2] = uniform(rng, -0.6, 0.6), 0.0, 0.0


def _ball_step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[2] = min(max(x[2] + 0.05 * u[0], -0.3), 0.3)
    x[1] += 0.05 * (5 / 7) * (x[0] * u[0] ** 2 - 9.81 * math.sin(x[2])) + 0.005 * normal(rng)
    x[0] += 0.05 * x[1]
    return 1.0 - abs(x[0]), abs(x[0]) > 1.0


def ball_and_beam() -> krl.Plant:
    """Tilt a beam, between hard stops, to keep a jostled ball at its middle. The most it can earn is under 200."""
    return krl.Plant(reset=_ball_reset, step=_ball_step, n_states=3, actions=(-0.5, 0.0, 0.5), max_steps=200)


def _see_pole(x: Array, p: Array, rng: Array, obs: Array) -> None:
    obs[0], obs[1] = x[0], x[2]


def hidden_speeds() -> krl.Plant:
    """CartPole without its speeds, so that no model of the observations can be right."""
    return dataclasses.replace(task("CartPole-v1"), observe=_see_pole, n_inputs=2)


def _see_wrapped(x: Array, p: Array, rng: Array, obs: Array) -> None:
    obs[0], obs[1] = x[0] % (2 * math.pi), x[1]


def wrapped_pendulum(declared: bool) -> krl.Plant:
    """Pendulum, seen as an angle that jumps by 2 pi at the very top, with five torques in no order."""
    return dataclasses.replace(
        task("Pendulum-v1"),
        **{"observe": _see_wrapped, "n_inputs": 2, "periods": (2 * math.pi, None) if declared else None},
        **{"actions": (1.0, -2.0, 2.0, 0.0, -1.0), "action_low": None, "action_high": None},
    )
