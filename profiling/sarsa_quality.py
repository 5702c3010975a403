"""How often an untuned TrueOnlineSarsa passes each task: the greedy mean of 100 episodes after 100,000 steps.

python profiling/sarsa_quality.py gymnasium    # the real tasks
python profiling/sarsa_quality.py units        # other units, on the compiled copies
python profiling/sarsa_quality.py change       # a plant that changes half way, on the compiled copies
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from tasks import THRESHOLDS, task
from timing import print_table

import onlinekrl as krl
from onlinekrl.native.memory import Array

FIRST_SEED = 1_000_000  # The defaults were chosen on seeds below this.
STEPS = 100_000
SCALE, OFFSET, GAIN, SHIFT, WILD, CLOCK = range(-6, 0)  # Parameters that follow the plant's own.


@dataclasses.dataclass(frozen=True)
class Disguise:
    """A change of units. Inputs are multiplied by `scale` and 1 / `scale` in turn."""

    scale: float = 1.0
    offset: float = 0.0
    gain: float = 1.0
    shift: float = 0.0
    wild: int = -1  # The reading that is 1,000 times too large.
    extra: int = 0


DISGUISES = {
    "None": Disguise(),
    "Inputs times 1e3 and 1e-3 in turn, plus 300": Disguise(scale=1e3, offset=300),
    "Inputs times 1e-3 and 1e3 in turn, plus 300": Disguise(scale=1e-3, offset=300),
    "Rewards times 1e-3": Disguise(gain=1e-3),
    "Rewards times 1e3": Disguise(gain=1e3),
    "Pendulum's rewards plus 17": Disguise(shift=17),
    "A constant extra input": Disguise(extra=1),
    "The first reading times 1,000": Disguise(wild=0),
    "Reading 5,000 times 1,000": Disguise(wild=5000),
}


@functools.cache
def _disguised_functions(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    plant = task(name)
    size, true_step = plant.observed, plant.step

    @numba.njit
    def see_state(x: Array, p: Array, rng: Array, obs: Array) -> None:
        obs[:size] = x

    true_observe = plant.observe or see_state

    def step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
        reward, terminated = true_step(x, u, p, rng)
        return p[GAIN] * reward + p[SHIFT], terminated

    def observe(x: Array, p: Array, rng: Array, obs: Array) -> None:
        obs[:] = 7.0
        true_observe(x, p, rng, obs)
        for i in range(size):
            obs[i] = (obs[i] * (1 / p[SCALE] if i % 2 else p[SCALE]) + p[OFFSET]) * (1e3 if p[CLOCK] == p[WILD] else 1)
        p[CLOCK] += 1

    return step, observe


def disguised(name: str, how: Disguise) -> krl.Plant:
    """A task in other units."""
    plant, (step, observe) = task(name), _disguised_functions(name)
    params = (*plant.params, how.scale, how.offset, how.gain, how.shift, how.wild, 0)
    return dataclasses.replace(plant, step=step, observe=observe, n_inputs=plant.observed + how.extra, params=params)


def score(stages: list[Any], seed: int, judge: Any = None) -> float:
    """Train on each environment in turn, and score on `judge` or the last of them."""
    agent = krl.TrueOnlineSarsa.for_env(stages[0], seed=seed)
    for env in stages:
        krl.train(agent, env, STEPS, seed)
    return float(krl.evaluate(agent, judge or stages[-1], 100, seed + FIRST_SEED).mean())


def on_gymnasium(seeds: range) -> Iterator[list[object]]:
    """A row for each real task."""
    for name, threshold in THRESHOLDS.items():
        scores = np.array([score([gym.make(name)], seed) for seed in seeds])
        yield [name, threshold, f"{(scores >= threshold).sum()} of {len(seeds)}", np.median(scores), scores.min()]


def in_other_units(seeds: range) -> Iterator[list[object]]:
    """A row of passes for each disguise."""
    for label, disguise in DISGUISES.items():
        passes = []
        for name, threshold in THRESHOLDS.items():
            how = disguise if name == "Pendulum-v1" else dataclasses.replace(disguise, shift=0.0)
            judge = disguised(name, dataclasses.replace(how, gain=1.0, shift=0.0, wild=-1))
            passes.append(sum(score([disguised(name, how)], seed, judge) >= threshold for seed in seeds))
        yield [label, *passes, f"{sum(passes) / len(passes) / len(seeds):.0%}"]


def after_a_change(seeds: range) -> Iterator[list[object]]:
    """A row for each task and change: median scores on the changed plant."""
    for name in THRESHOLDS:
        for change in (0.75, 1.25):
            runs = ([task(name), task(name, change)], [task(name, change)])
            yield [name, change, *(f"{np.median([score(stages, seed) for seed in seeds]):.1f}" for stages in runs)]


if __name__ == "__main__":
    parts = {
        "gymnasium": (on_gymnasium, ["Task", "Threshold", "Seeds passing", "Median score", "Worst"]),
        "units": (in_other_units, ["Change", *THRESHOLDS, "Together"]),
        "change": (after_a_change, ["Task", "Masses or gain times", "Learner that carried on", "Fresh learner"]),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=30)
    args = parser.parse_args()
    rows, header = parts[args.part]
    print_table(header, rows(range(FIRST_SEED, FIRST_SEED + args.seeds)))
