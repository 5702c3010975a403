"""Steering a tanker onto a new heading: Xu, Hu and Lu (2007), section IV-C, with Passino's rudder limit and timing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation
from onlinekrl.plants.integration import Vector, rk4
from onlinekrl.plants.plant import Plant

A1, A0, B1, B0, TARGET, HOLD, BY_GAIN = range(7)
HEADING, RATE, HIDDEN = range(3)  # The hidden state is the heading's acceleration less b1 times the rudder.
LENGTH = 350.0  # m
BALLAST, LOADED = (5.88, -16.91, 0.45, 1.43), (0.83, -2.88, 0.38, 1.07)  # K and three time constants, dimensionless.
RUDDER_LIMIT = math.radians(80.0)
DERIVATIVE_TIME = 100.0  # s


@inline
def _rates(x: Vector, rudder: float, p: Array) -> Vector:
    """psi''' + a1 psi'' + a0 (psi'^3 + psi') = b1 delta' + b0 delta. The paper's 74 drops a dot from the first two."""
    acceleration = x[HIDDEN] + p[B1] * rudder
    return x[RATE], acceleration, -p[A1] * acceleration - p[A0] * (x[RATE] ** 3 + x[RATE]) + p[B0] * rudder


@inline
def _rudder(x: Array, action: float, p: Array) -> float:
    demand = action * (x[HEADING] - p[TARGET] + DERIVATIVE_TIME * x[RATE]) if p[BY_GAIN] else action
    return min(max(demand, -RUDDER_LIMIT), RUDDER_LIMIT)


@compiled
def _sail(x: Array, rudder: float, p: Array) -> None:
    """One second."""
    x[HEADING], x[RATE], x[HIDDEN] = rk4(_rates, (x[HEADING], x[RATE], x[HIDDEN]), rudder, p, 1.0)


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    x[HEADING] = x[RATE] = x[HIDDEN] = 0.0


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    rudder = _rudder(x, u[0], p)
    for _ in range(int(p[HOLD])):
        _sail(x, rudder, p)
    return -abs(x[HEADING] - p[TARGET]), False


@compiled
def _observe(x: Array, p: Array, rng: Array, obs: Array) -> None:
    obs[0], obs[1] = x[HEADING] - p[TARGET], x[RATE]


def tanker(
    *,
    speed: float = 5.0,
    loaded: bool = False,
    gains: Sequence[float] | None = (0.2, 1.0, 2.0),
    heading: float = math.pi / 4,
    hold: int = 10,
    max_steps: int | None = 200,
) -> Plant:
    """Inputs: the heading error e and its rate ec, in rad and rad/s. A step's reward is -abs(e) at its end.

    Args:
        speed: In m/s.
        loaded: A full ship, which answers the rudder differently from one in ballast.
        gains: The actions. Gain z sets the rudder to z (e + 100 ec). With None, the action is the rudder angle itself,
            in rad. Either way it is limited to 80 degrees, and a positive rudder reduces the heading.
        heading: The desired heading, in rad. The ship starts on a steady heading of 0.
        hold: The whole seconds for which each rudder angle is held.
        max_steps: The time limit of an episode.
    """
    transit = LENGTH / checks.number("speed", speed, 0.0, 50.0, strict=True)
    gain, *times = LOADED if checks.flag("loaded", loaded) else BALLAST
    tau1, tau2, tau3 = (transit * time for time in times)
    a1, a0, b0 = 1 / tau1 + 1 / tau2, 1 / (tau1 * tau2), gain / transit / (tau1 * tau2)
    target, hold = checks.number("heading", heading, -math.tau, math.tau), checks.integer("hold", hold, 1, 10_000)
    rudder: dict[str, Any] = {"action_low": [-RUDDER_LIMIT], "action_high": [RUDDER_LIMIT]}
    return Plant(
        reset=_reset,
        step=_step,
        observe=_observe,
        n_states=3,
        n_inputs=2,
        params=(a1, a0, b0 * tau3, b0, target, hold, float(gains is not None)),
        max_steps=max_steps,
        **(rudder if gains is None else {"actions": gains}),
    )


def tanker_response(plant: Plant, policy: Callable[[Array], Any]) -> tuple[Array, Array]:
    """The heading error after each second of an episode of a `tanker`, and the rudder angle during that second.

    `policy` maps an observation to an action, as `agent.act` does. The integral absolute error is `abs(error).sum()`.
    """
    if plant.step is not _step or plant.max_steps is None:
        raise TypeError("tanker_response needs a plant made by tanker(), with a time limit")
    ship = plant.simulate()
    simulation.reset(ship)
    x, p = ship.x, ship.params
    error, rudder = np.empty((2, plant.max_steps, int(p[HOLD])))
    for step in range(plant.max_steps):
        _observe(x, p, ship.rng, ship.obs)
        rudder[step] = angle = _rudder(x, np.asarray(policy(ship.obs.copy()), float).item(), p)
        for second in range(error.shape[1]):
            _sail(x, angle, p)
            error[step, second] = x[HEADING] - p[TARGET]
    return error.ravel(), rudder.ravel()
