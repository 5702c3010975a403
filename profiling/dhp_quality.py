"""How well TrueOnlineDHP learns with its defaults: balancing, recovery, Riccati, tracking, hard stops, swing-up.

OMP_NUM_THREADS=1 python profiling/dhp_quality.py
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from timing import print_table

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.native.memory import Array

sys.path.append(str(Path(__file__).parents[1] / "demos"))
import dhp_trials as trials
from dhp_trials import SEEDS

MODELS = {"given": True, "learned": False}


@numba.njit
def _park(x: Array, p: Array, rng: Array) -> None:
    x[0], x[1] = jit.uniform(rng, -0.6, -0.4), 0.0


@numba.njit
def _roll(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    speed = min(max(x[1] + 0.0015 * u[0] - 0.0025 * math.cos(3.0 * x[0]), -0.07), 0.07)
    x[0], x[1] = (x[0] + speed, speed) if x[0] + speed > -1.2 else (-1.2, 0.0)
    return 100.0 * (x[0] >= 0.45) - 0.1 * u[0] ** 2, x[0] >= 0.45


@numba.njit
def _hurry(x: Array, u: Array) -> float:
    return 0.1 * u[0] ** 2 - (x[1] / 0.07) ** 2


CAR = krl.Plant(reset=_park, step=_roll, n_states=2, action_low=-1.0, action_high=1.0, max_steps=999)


def drive(seed: int, **options: Any) -> float:
    """The greedy return on MountainCarContinuous-v0's equations after 60 episodes on a cost that favours speed."""
    agent = krl.TrueOnlineDHP.for_env(CAR, cost=_hurry, termination="goal", seed=seed, **options)
    rig = trials.Rig(agent, CAR, seed)
    for _ in range(60):
        rig.run(999)
    return float(krl.evaluate(agent, CAR, 10, seed=0).mean())


def row(name: str, measure: str, scores: Any, limit: float, sign: int = 1) -> list[Any]:
    """A line of the table. Low scores are good unless `sign` is -1."""
    signed = sign * np.array(scores, float)
    passed = f"{(signed <= sign * limit).sum()} of {len(signed)}"
    return [name, measure, f"{limit:g}", passed, float(np.median(scores)), float(sign * signed.max())]


def rows() -> Iterator[list[Any]]:
    """Run every trial on every seed."""
    for kind, options in ("Cart-pole", {}), ("Light cart-pole", trials.LIGHT):
        for model, given in MODELS.items():
            runs = [trials.until_lasting(trials.balancer(krl.plants.cart_pole(**options), given, s)) for s in SEEDS]
            first = [trials.first_lasting(list(map(len, run))) for run in runs]
            yield row(f"{kind}, {model}", "lasting success from episode", first, 5)
    for name, change in trials.CHANGES.items():
        for model, given in MODELS.items():
            yield row(
                f"{name.capitalize()}, {model}", "falls", [trials.recovery(change, given, s)[2] for s in SEEDS], 3
            )
    for noise in 0.0, 0.02:
        for model, given in MODELS.items():
            problems = {s: trials.random_regulator(s, noise) for s in SEEDS}
            errors = [max(trials.riccati_errors(trials.regulate(p, given, s), p)) for s, p in problems.items()]
            name = f"Random linear plants{', 2% noise' if noise else ''}, {model}"
            yield row(name, "costate or action error, %", 100 * np.array(errors), 2)
    for name, options in ("", {}), (", hard stops", {"stop": 1.5}), (", bouncing stops", {"stop": 1.5, "bounce": 0.5}):
        plant = krl.plants.servo(max_steps=None, **options)
        runs = [trials.track(s, plant=plant) for s in SEEDS]
        yield row(f"Servo{name}", "cost over LQR's", [trials.tracking_scores(*run, plant)[0] for run in runs], 1.1)
        for jumps, last in (("after 5 minutes", 30), ("from the second on", 179)) if not options else ():
            worst = [100 * trials.tracking_scores(*run, plant, last)[1] for run in runs]
            yield row(f"Servo, jumps {jumps}", "worst settled error, % of jump", worst, 1)
    for name, options in ("learned", {}), ("learned, no detector", {"detect_changes": False}):
        yield row(f"Mountain car (a wall), {name}", "return", [drive(s, **options) for s in SEEDS], 90, -1)
    for model, given in MODELS.items():
        yield row(f"Pendulum swing-up, {model}", "return", [trials.swing_up(given, s) for s in SEEDS], -200, -1)
    frozen = [trials.swing_up(True, s, step_size=1e-300) for s in SEEDS]
    yield row("Pendulum swing-up, affine part alone", "return", frozen, -200, -1)


if __name__ == "__main__":
    print_table(["Trial", "Measure", "Pass mark", "Seeds passing", "Median", "Worst"], rows())
