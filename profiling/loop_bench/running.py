"""One closed loop for every kind of controller, a set-point move at a time."""

import copy
import dataclasses
from typing import Any, NamedTuple

import numpy as np

import onlinekrl as krl
from loop_bench.cases import Case
from loop_bench.known import Known, Target
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation
from onlinekrl.plants.loop import Loop

RESTARTS = 5


class Rig:
    """A compiled loop in motion. `x` is its true state, and `obs` its readings."""

    def __init__(self, plant: Loop, seed: int) -> None:
        self.plant, self.simulation = plant, plant.simulate(seed)
        self.reset()

    def reset(self) -> None:
        s = self.simulation
        simulation.reset(s)
        self.x, self.obs = s.x, s.obs

    def apply(self, u: Array) -> None:
        s = self.simulation
        self.plant.step(s.x, u, s.params, s.rng)
        self.plant.observe(s.x, s.params, s.rng, s.obs)


class Classic:
    """A `PID`, as `Run` drives it."""

    def __init__(self, pid: krl.PID) -> None:
        self.pid, self.step = pid, pid

    def aim(self, target: Target) -> None:
        self.pid.setpoint = target.x[self.pid.loops["input"]]


def told(plant: Loop, target: Target) -> Array:
    """A learner's set point. It is not told where a reading with no cost will rest."""
    return np.where(plant.cost.Q > 0.0, target.x[: plant.observed], plant.start)


class Learner:
    """An agent, which takes over at `applied`."""

    def __init__(self, agent: Any, plant: Loop, applied: Array | None = None) -> None:
        self.agent, self.plant, self.started = agent, plant, False
        self.applied = plant.rest if applied is None else applied

    def take_over(self, obs: Array) -> Array:
        self.agent.setpoint, self.started = obs, True
        return self.agent.start(obs, applied=self.applied)

    def aim(self, target: Target) -> None:
        self.agent.setpoint = told(self.plant, target)

    def step(self, obs: Array) -> Array:
        return self.agent.step(obs, 0.0)

    def fall(self, obs: Array) -> None:
        self.agent.step(obs, 0.0, terminated=True)
        self.started = False


class Move(NamedTuple):
    """Each sample's readings, the action that answered them, and the true values of the readings after it."""

    target: Target
    obs: Array
    u: Array
    y: Array
    in_charge: Array
    cost: float


@dataclasses.dataclass
class Run:
    """A controller on a rig. After a runaway the rig is reset and the move repeated, `RESTARTS` times at most."""

    case: Case
    rig: Any
    controller: Any
    moves: list[Move] = dataclasses.field(default_factory=list)
    falls: int = 0

    def __post_init__(self) -> None:
        self.known = Known(self.case.plant)

    @property
    def failed(self) -> bool:
        return self.falls > (RESTARTS if self.case.unstable and isinstance(self.controller, Learner) else 0)

    def change(self, **options: float) -> None:
        """Change the plant's delay, gain or load, and the steady states that the cost is about."""
        self.rig.plant.change(self.rig.simulation, **options)
        self.known = Known(self.case.make(**options))

    def fork(self, controller: Any) -> "Run":
        """The same rig from here on, under another controller."""
        rig = copy.copy(self.rig)
        rig.simulation = copy.deepcopy(rig.simulation)
        rig.x, rig.obs = rig.simulation.x, rig.simulation.obs
        return Run(self.case, rig, controller, falls=self.falls)

    def follow(self, setpoints: Array, steps: int | None = None) -> "Run":
        for setpoint in setpoints:
            target = self.known.steady(setpoint)
            while not self.failed and not self._move(target, steps or self.case.plant.hold):
                self.falls += 1
                if not self.failed:
                    self.controller.fall(self.rig.obs)
                    self.rig.reset()
        return self

    def _move(self, target: Target, steps: int) -> bool:
        case, plant, rig, step = self.case, self.case.plant, self.rig, self.controller.step
        seen, agent = plant.observed, getattr(self.controller, "agent", None)
        obs, u, x = np.empty((steps, seen)), np.empty((steps, len(plant.rest))), np.empty((steps, len(rig.x)))
        ends, in_charge = (*plant.span, plant.start[0]), np.zeros(steps, bool)
        low, high = (min(ends) - case.width, max(ends) + case.width) if case.brim is None else (-np.inf, np.inf)
        if agent is not None and not self.controller.started:  # That is bumpless, so it comes a sample before the move.
            rig.apply(np.array(self.controller.take_over(rig.obs), float))
        self.controller.aim(target)
        for t in range(steps):
            obs[t] = rig.obs
            u[t] = step(rig.obs)
            rig.apply(u[t])
            x[t] = rig.x
            if agent is not None:
                in_charge[t] = agent.has_policy
            if not low < x[t, 0] < high:
                return False
        if case.brim is not None and x[:, : plant.order].max() > case.brim:
            return False
        y = x[:, :seen].copy()
        cost = ((y - target.x[:seen]) ** 2 @ self.known.q[:seen] + (u - target.u) ** 2 @ self.known.r).sum()
        self.moves.append(Move(target, obs, u, y, in_charge, cost))
        return True

    def cost(self, last: int | None = None) -> float:
        return np.inf if self.failed else sum(move.cost for move in self.moves[-(last or 0) :])

    def joined(self, field: str) -> Array:
        return np.concatenate([getattr(move, field) for move in self.moves])

    def overshoot(self) -> float:
        """The furthest that a tracked reading went outside the interval between its set point and the last."""
        m, before, worst = self.known.m, self.case.plant.start, 0.0
        for move in self.moves:
            ends, y = np.array([before[:m], move.target.x[:m]]), move.y[:, :m]
            worst, before = max(worst, (y - ends.max(axis=0)).max(), (ends.min(axis=0) - y).max()), move.target.x
        return np.inf if self.failed else worst
