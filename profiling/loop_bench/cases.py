"""The loops that are measured, each with its set points and the PID that a control engineer would give it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

import onlinekrl as krl
from loop_bench import unseen
from loop_bench.known import Known, Target
from onlinekrl import plants
from onlinekrl.native.memory import Array
from onlinekrl.plants.loop import Loop
from onlinekrl.plants.processes import linear_loop
from onlinekrl.plants.rigs import MACHINES, UNSEEN, Machine


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    make: Callable[..., Loop]
    kind: str = "lag"  # What SIMC takes it for: "lag", "integrating" or "inertia".
    closed: float = 0.0  # The closed loop's time constant, in samples, if it is to be longer than the delay.
    pairs: tuple[int, ...] = (0,)  # The reading that each actuator's PID holds.
    actions: tuple[float, float] | None = None  # If given, the set points are where actions in this range settle.
    smooth: dict[str, float] = dataclasses.field(default_factory=dict)  # Options that leave out friction.
    limit: tuple[int, float] | None = None  # A reading and its upper limit, which some set points lie beyond.
    brim: float | None = None  # A runaway is a state over this. By default, the first reading a span out of its range.
    unstable: bool = False
    simulator: str | None = None  # The outside simulator of the same loop.

    @functools.cached_property
    def plant(self) -> Loop:
        return self.make()

    @property
    def width(self) -> float:
        return self.plant.span[1] - self.plant.span[0]

    def setpoints(self, seed: int, count: int) -> Array:
        """For each move, the first readings: one for each actuator."""
        rng, known = np.random.default_rng(1000 + seed), Known(self.plant)
        if self.actions is None:
            return rng.uniform(*self.plant.span, (count, 1))

        def settled(u: Array) -> Array:
            def drift(x: Array) -> Array:
                return known.next(known.full(Target(x, u)), u)[: len(x)] - x

            return scipy.optimize.root(drift, known.rest.x, method="lm").x[: known.m]

        return np.array([settled(u) for u in rng.uniform(*self.actions, (count, known.m))])

    @functools.cached_property
    def tuning(self) -> Array:
        return np.array([self._simc(j, i) for j, i in enumerate(self.pairs)]).T

    def pid(self) -> krl.PID:
        (kp, ti, td), plant = self.tuning, self.plant
        wiring = {"low": plant.action_low, "high": plant.action_high, "bias": plant.rest, "inputs": self.pairs}
        return krl.PID(kp, ti=ti, td=td, dt=plant.dt, **wiring)

    def _simc(self, actuator: int, reading: int) -> tuple[float, float, float]:
        """Skogestad's rules, on a model fitted to a step test."""
        known, plant, dt = Known(self.plant), self.plant, self.plant.dt
        size = (plant.action_high - plant.action_low)[actuator] / 12
        size = size if self.kind != "lag" else min(size, 1.0)
        x, u, response = known.full(known.rest), plant.rest + size * np.eye(known.m)[actuator], []
        for _ in range(plant.hold):
            response.append((x[reading] - plant.start[reading]) / size)
            x = known.next(x, u)
        t = np.arange(plant.hold) * dt
        if self.kind == "lag":
            guess = [response[-1], t[-1] / 5, known.delay * dt + t[-1] / 25]
            gain, lag, dead = scipy.optimize.curve_fit(_lag, t, response, guess, bounds=([-np.inf, 0, 0], np.inf))[0]
            both = dead + dt / 2 + max(dead + dt / 2, self.closed * dt)
            return lag / (gain * both), min(lag, 4 * both), 0.0
        both = (known.delay + 1 + max(known.delay + 1, self.closed)) * dt
        if self.kind == "integrating":
            late = np.maximum(t - known.delay * dt, 0.0)
            gain, lag = scipy.optimize.curve_fit(_ramp, late, response, [response[-1] / t[-1], t[-1] / 10])[0]
            kp, ti, td = 1 / (gain * both), 4 * both, lag
        else:
            acceleration = 2 * response[known.delay + 2] / (2 * dt) ** 2
            kp, ti, td = 1 / (4 * acceleration * both**2), 4 * both, 4 * both
        return kp * (1 + td / ti), ti + td, td / (1 + td / ti)  # From the series form.


def _lag(t: Array, gain: float, lag: float, dead: float) -> Array:
    return -gain * np.expm1(-np.maximum(t - dead, 0.0) / lag)


def _ramp(t: Array, gain: float, lag: float) -> Array:
    return gain * (t + lag * np.expm1(-t / lag))


def _case(make: Callable[..., Loop], options: dict[str, Any] | None = None, **rest: Any) -> Case:
    return Case(functools.partial(make, **options or {}), **rest)


_SERVO = {"kind": "integrating", "smooth": {"friction": 0.0}}
_TANKS = {"pairs": (1, 0), "actions": (4.5, 7.5), "brim": 0.6, "simulator": "four_tank"}
TEN = {
    "heater-10s": _case(plants.heater, limit=(0, 52.0), simulator="tclab"),
    "heater-1s": _case(plants.heater, {"dt": 1.0}, simulator="tclab"),
    "delay-5": _case(plants.dead_time, {"delay": 5}, limit=(0, 57.0)),
    "delay-10": _case(plants.dead_time, {"delay": 10}, limit=(0, 57.0)),
    "delay-20": _case(plants.dead_time, {"delay": 20}, limit=(0, 57.0)),
    "servo-100Hz": _case(plants.encoder_servo, closed=3, limit=(0, 0.8), **_SERVO),
    "servo-1kHz": _case(plants.encoder_servo, {"dt": 0.001}, closed=30, **_SERVO),
    "reactor": _case(plants.reactor, limit=(1, 326.0), simulator="cstr"),
    "reactor-wide": _case(plants.reactor, {"coolant": (290.0, 310.0)}, limit=(1, 326.0), simulator="cstr"),
    "tanks": _case(plants.four_tanks, limit=(2, 0.33), **_TANKS),
}
HIDDEN = {
    "reactor-1": _case(plants.reactor, {"measured": 1}, simulator="cstr"),
    "reactor-wide-1": _case(plants.reactor, {"coolant": (290.0, 310.0), "measured": 1}, simulator="cstr"),
    "tanks-2": _case(plants.four_tanks, {"measured": 2}, **_TANKS),
}
NONLINEAR = {"arm": _case(plants.arm, kind="inertia", closed=3), "pH": _case(plants.neutralisation, closed=4)}
NEW = {
    "drum": _case(unseen.drum, kind="integrating", closed=30),
    "shaft": _case(unseen.shaft, closed=40),
    "column": _case(unseen.column, closed=10, pairs=(0, 1), actions=(-0.05, 0.05)),
    "cone": _case(unseen.cone, closed=8),
    "levitation": _case(unseen.levitation, kind="inertia", closed=4, unstable=True),
}

_TASKS: dict[str, tuple[tuple[float, float], int, dict[str, Any]]] = {  # The span, a move's samples, and the PID.
    "stage": ((80.0, 100.0), 150, {"kind": "integrating", "closed": 8}),
    "slow oven": ((80.0, 120.0), 4000, {"closed": 300}),
    "motor": ((0.0, 200.0), 100, {"closed": 5}),
    "two tanks": ((0.5, 1.5), 300, {"closed": 30}),
    "balancer": ((-0.2, 0.2), 150, {"kind": "inertia", "closed": 4, "unstable": True}),
    "spring": ((-1.0, 1.0), 100, {"kind": "inertia", "closed": 2}),
    "heater": ((20.0, 50.0), 300, {"closed": 20}),
    "geared drive": ((0.0, 3.0), 150, {"kind": "integrating", "closed": 8}),
    "mixer": ((-3.0, 3.0), 60, {"closed": 5, "pairs": (0, 1), "actions": (-1.0, 1.0)}),
}


def _machine(machine: Machine, span: tuple[float, float], hold: int, **options: Any) -> Loop:
    """The balancer starts upright, since a loop starts at rest."""
    state = np.array(machine.start, float) * (not np.any(np.dot(machine.a, machine.start)))
    task = {"state": state, "rest": np.zeros(np.size(machine.r)), "limits": machine.limits, "span": span}
    task |= {"weights": (machine.q, machine.r), "setpoint": machine.target, "settling": hold * machine.dt}
    return linear_loop(
        machine.a, machine.b, machine.dt, measured=len(state), **task | {"noise": machine.noise} | options
    )


def _nine(suffix: str, flaws: Callable[[Machine], dict[str, Any]]) -> dict[str, Case]:
    machines = MACHINES | UNSEEN
    return {
        f"{name.replace(' ', '-')}{suffix}": Case(
            functools.partial(_machine, machines[name], span, hold, **flaws(machines[name])), **pid
        )
        for name, (span, hold, pid) in _TASKS.items()
    }


GROUPS = {
    "ten": TEN,
    "hidden": HIDDEN,
    "nonlinear": NONLINEAR,
    "new": NEW,
    "nine": _nine("+0", lambda machine: {}),
    "nine+2": _nine("+2", lambda machine: {"delay": 2}),
    "nine+10": _nine("+10", lambda machine: {"delay": 10}),
    "nine+round": _nine("+round", lambda machine: {"noise": 0.0, "resolution": 2.5 * np.array(machine.noise)}),
}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}
