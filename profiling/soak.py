"""Long compiled runs of every learner on a plant that keeps changing. The exit status is 1 if a check fails.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python profiling/soak.py [LEARNER ...]

docs/results/speed.md describes the checks.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

os.environ["NUMBA_NRT_STATS"] = "1"  # Numba counts its allocations only if this is set before it is imported.

import numba
import numpy as np
from numba.core.runtime import rtsys
from timing import print_table, resident_megabytes, spiral

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.agent.base import Controller
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation

PHASES = 10  # The plant changes from each to the next.
CHANGES = (1.0, 1.5, 0.8, 1.25)  # Factors on the plant's gain, in turn.
GROWTH = 5.0  # Megabytes by which resident memory may rise after the first phase.
PLANNING = 20


class Task(NamedTuple):
    """A plant for each factor on its gain, and the greedy return that counts as controlling it."""

    plant: Callable[[float], krl.Plant]
    passes: float


CAR = Task(lambda gain: krl.plants.mountain_car(force=0.001 * gain), -160.0)  # Never arriving scores -200.
SERVO = Task(lambda gain: krl.plants.servo(gain=4.0 * gain), -10.0)
RUNS: dict[str, tuple[int, Task, dict[str, Any]]] = {
    "TrueOnlineSarsa": (100_000_000, CAR, {}),
    "TrueOnlineTD": (10_000_000, CAR, {}),
    "ActorCritic": (10_000_000, CAR, {}),
    "TrueOnlineDHP": (1_000_000, SERVO, {"cost": krl.QuadraticCost([1.0, 1e-3], 1e-4)}),
    "KernelDyna": (1_000_000, CAR, {"planning": PLANNING}),
    "KLSPI": (1_000_000, CAR, {}),
    "KLSTD": (1_000_000, CAR, {}),
}


@numba.njit
def watch(state: Any, car: Any, steps: int) -> None:
    """Let a predictor learn from a driver who always pushes the way that the car moves."""
    u = np.zeros(1)
    for t in range(steps):
        if t == 0 or not car.info.running:
            simulation.reset(car)
            jit.start(state, car.obs)
        u[0] = 2.0 if car.obs[1] > 0.0 else 0.0
        reward, terminated, truncated = simulation.advance(car, u)
        jit.step(state, car.obs, reward, terminated, truncated)


def prediction_error(agent: Any, plant: krl.Plant) -> float:
    """The mean error of the predicted return from 100 starts, as a share of the driver's true return."""
    car, errors = plant.simulate(0), []
    for _ in range(100):
        simulation.reset(car)
        predicted, true = agent.values(car.obs), 0.0
        while car.info["running"]:
            weight = agent.options["gamma"] ** car.info["length"]
            true += weight * simulation.advance(car, np.array([2.0 * (car.obs[1] > 0.0)]))[0]
        errors.append(abs(predicted / true - 1.0))
    return float(np.mean(errors))


@numba.njit
def replay(state: Any, path: Array, laps: int) -> None:
    """Make every compiled call."""
    for _ in range(laps):
        jit.start(state, path[0])
        for t in range(1, len(path)):
            jit.step(state, path[t], -1.0, t == len(path) - 1, False)
            jit.act(state, path[t])
            jit.values(state, path[t])
            jit.novelty(state, path[t])


def allocations(agent: Any) -> int:
    """The count of Numba's allocations in 10,000 steps, beyond those of entering compiled code."""

    def count(laps: int) -> int:
        before = rtsys.get_allocation_stats().alloc
        replay(agent.state, path, laps)
        return rtsys.get_allocation_stats().alloc - before

    path = spiral(agent.n_inputs)
    count(1)
    if hasattr(agent, "refit"):  # A refit is Python code, and does allocate.
        agent.refit()
    entering = count(0)
    if not entering:
        raise RuntimeError("Numba is not counting its allocations")
    return count(50) - entering


def finite(agent: Any) -> bool:
    """Whether no saved number is NaN, and the centres and answers are finite. Vacant slots hold inf by design."""
    arrays = agent._arrays().values()
    columns = [array[name] if name else array for array in arrays for name in array.dtype.names or [None]]
    answers = (agent.costate if isinstance(agent, krl.TrueOnlineDHP) else agent.values)(agent.centers)
    return not any(np.isnan(column).any() for column in columns) and bool(np.isfinite(answers).all())


def soak(name: str) -> tuple[list[object], bool]:
    """One learner's row, and whether it passed."""
    (steps, task, options), kind = RUNS[name], getattr(krl, name)
    controls = issubclass(kind, Controller)

    new = partial(kind.for_env, task.plant(1.0), seed=0, **options) if controls else partial(kind, 2, seed=0)
    no_refits = {"model": task.plant(1.0)} if kind is krl.TrueOnlineDHP else {}
    allocated = allocations(new(refit_every=None) if hasattr(kind, "refit") else new(**no_refits))
    agent, memory, scores, sound = new(), {}, [], True
    for percent in range(100):
        phase, done = percent * PHASES // 100, steps * (percent + 1) // 100
        plant = task.plant(CHANGES[phase % len(CHANGES)])
        if controls:
            krl.train(agent, plant, steps // 100, seed=percent)
        else:
            watch(agent.state, plant.simulate(percent), steps // 100)
        if done % (steps // PHASES) == 0:
            sound &= finite(agent)
            scores.append(krl.evaluate(agent, plant, seed=0).mean() if controls else prediction_error(agent, plant))
        memory[percent + 1] = resident_megabytes()
    works = scores[-1] > task.passes if controls else scores[-1] < 0.1
    passed = sound and works and not allocated and memory[100] - memory[10] < GROWTH
    shown = [f"{score:.1f}" if controls else f"{score:.1%}" for score in scores]
    resident = ", ".join(f"{memory[percent]:.1f}" for percent in (1, 10, 100))
    row = [f"`{name}`", f"{steps:,}", "yes" if sound else "NO", allocated, resident, ", ".join(shown)]
    return [*row, "passed" if passed else "FAILED"], passed


if __name__ == "__main__":
    verdicts: list[bool] = []

    def row(name: str) -> list[object]:
        """Run one learner, and note its verdict."""
        cells, passed = soak(name)
        verdicts.append(passed)
        return cells

    header = ["Learner", "Steps", "Finite", "Allocations", "MB at 1%, 10%, 100%", "Score after each phase", "Result"]
    print_table(header, map(row, sys.argv[1:] or RUNS))
    sys.exit(not all(verdicts))
