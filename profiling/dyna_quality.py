"""How few real steps an untuned KernelDyna needs.

python profiling/dyna_quality.py gymnasium    # the real tasks, with the cost of a step
python profiling/dyna_quality.py robust       # sensor noise and other units, on the compiled copies
python profiling/dyna_quality.py awkward      # plants that defeat a smooth model, beside TrueOnlineSarsa
python profiling/dyna_quality.py unseen       # plants that played no part in choosing the defaults
"""

import argparse
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import dyna_plants
import gymnasium as gym
import numba
import numpy as np
from referee import Referee, run
from sarsa_quality import Disguise, disguised
from tasks import THRESHOLDS
from timing import print_table

import onlinekrl as krl
from onlinekrl.jit import normal
from onlinekrl.native.memory import Array
from onlinekrl.plants import rigs
from onlinekrl.running.loop import close_loop

STEPS, PATIENCE, FIRST_SEED = 10_000, 4000, 2_000_000
RANGES = {  # Those of the observation spaces. CartPole's are its failure limits, and the speeds that it reaches.
    "MountainCar-v0": (1.8, 0.14),
    "Acrobot-v1": (2, 2, 2, 2, 8 * np.pi, 18 * np.pi),
    "CartPole-v1": (4.8, 4, 0.42, 4),
    "Pendulum-v1": (2, 2, 16),
    "MountainCarContinuous-v0": (1.8, 0.14),
}
DISGUISES = {
    "None": Disguise(),
    "Inputs times 1e3 and 1e-3 in turn, plus 300; rewards times 1e-3": Disguise(scale=1e3, offset=300, gain=1e-3),
    "A constant extra input; rewards times 1e3, or Pendulum's plus 17,000": Disguise(extra=1, gain=1e3, shift=17e3),
    "The first reading times 1,000": Disguise(wild=0),
    "Reading 300 times 1,000": Disguise(wild=300),
}


def on_gymnasium(seeds: range, names: Iterable[str] = THRESHOLDS) -> Iterator[list[object]]:
    """A row for each real task."""
    for name in names:
        steps, scores, costs = [], [], []
        for seed in seeds:
            agent = krl.KernelDyna.for_env(gym.make(name), seed=seed)
            referee = Referee(name, agent.act)
            run(agent, name, seed, STEPS, referee.tick, costs)
            steps.append(referee.steps)
            scores.append(referee.score())
        passing = f"{sum(score >= THRESHOLDS[name] for score in scores)} of {len(seeds)}"
        reached = f"{np.median(steps):,.0f} ({min(steps):,.0f} to {max(steps):,.0f})"
        final = f"{np.median(scores):.1f} ({min(scores):.1f})"
        yield [name, reached, final, passing, 1e3 * np.mean(costs), 1e3 * np.percentile(costs, 99.9)]


def noisy(name: str) -> krl.Plant:
    """A task whose sensors add normal noise of 1% of each input's range."""
    plant, spread = disguised(name, Disguise()), 0.01 * np.array(RANGES[name])
    clean = numba.njit(plant.observe)

    def observe(x: Array, p: Array, rng: Array, obs: Array) -> None:
        clean(x, p, rng, obs)
        for i in range(len(obs)):
            obs[i] += spread[i] * normal(rng)

    return dataclasses.replace(plant, observe=observe)


def scores_along(
    agent: krl.KernelDyna, plant: krl.Plant, judge: krl.Plant, seed: int, checks: Sequence[int]
) -> Iterator[float]:
    """The greedy score at each check of one unbroken run."""
    loop = close_loop(agent, plant, seed)
    for steps in checks:
        sum(loop.run(steps, np.inf))
        yield krl.evaluate(agent, judge, 100, FIRST_SEED).mean()


def median_steps(name: str, plant: krl.Plant, judge: krl.Plant, seeds: range) -> str:
    """The median steps to threshold."""
    checks, reached = range(500, PATIENCE + 1, 500), []
    for seed in seeds:
        scores = scores_along(krl.KernelDyna.for_env(plant, seed=seed), plant, judge, seed, checks)
        reached.append(next((t for t, score in zip(checks, scores, strict=True) if score >= THRESHOLDS[name]), np.inf))
    return f"{np.median(reached):,.0f}".replace("inf", f"over {PATIENCE:,}")


def robust(seeds: range) -> Iterator[list[object]]:
    """A row of median steps for each disguise, and for noise."""
    for label, disguise in DISGUISES.items():
        row: list[object] = [label]
        for name in THRESHOLDS:
            how = disguise if name == "Pendulum-v1" else dataclasses.replace(disguise, shift=0.0)
            judge = disguised(name, dataclasses.replace(how, gain=1.0, shift=0.0, wild=-1))
            row.append(median_steps(name, disguised(name, how), judge, seeds))
        yield row
    plants = {name: noisy(name) for name in THRESHOLDS}
    yield ["Sensor noise, in the checks too", *(median_steps(name, p, p, seeds) for name, p in plants.items())]


def beside_sarsa(plants: dict[str, krl.Plant], seeds: range) -> Iterator[list[object]]:
    """A row of median (and worst) scores for each plant."""
    schedule = {krl.KernelDyna: (1000, 4000), krl.TrueOnlineSarsa: (1000, 4000, 100_000)}
    for label, plant in plants.items():
        runs = [
            [
                s
                for kind, at in schedule.items()
                for s in scores_along(kind.for_env(plant, seed=seed), plant, plant, seed, at)
            ]
            for seed in seeds
        ]
        yield [label, *(f"{np.median(column):.4g} ({min(column):.4g})" for column in np.transpose(runs))]


def awkward(seeds: range) -> Iterator[list[object]]:
    """Plants for which a smooth model is poor."""
    plants = {
        "Scrambled jumps": rigs.scrambled(),
        "Noisy chain of 20 states": dataclasses.replace(krl.plants.chain(20), max_steps=100),
        "CartPole without its speeds": dyna_plants.hidden_speeds(),
        "Pendulum: wrapped angle, shuffled torques": dyna_plants.wrapped_pendulum(declared=True),
        "The same, with no `periods` given": dyna_plants.wrapped_pendulum(declared=False),
    }
    return beside_sarsa(plants, seeds)


def unseen(seeds: range) -> Iterator[list[object]]:
    """Plants that played no part in choosing the defaults."""
    plants = {"Tanker": krl.plants.tanker(), "Cart-pole with force noise": krl.plants.cart_pole()}
    return beside_sarsa(plants | {"Ball and beam": dyna_plants.ball_and_beam()}, seeds)


if __name__ == "__main__":
    pair = ["Plant", "Dyna, 1,000 steps", "Dyna, 4,000", "Sarsa, 1,000", "Sarsa, 4,000", "Sarsa, 100,000"]
    costs = ["Mean ms a step", "99.9th percentile"]
    parts = {
        "gymnasium": (on_gymnasium, 10, ["Task", "Steps to threshold", "Score at 10,000 (worst)", "Passing", *costs]),
        "robust": (robust, 5, ["Change", *THRESHOLDS]),
        "awkward": (awkward, 5, pair),
        "unseen": (unseen, 3, pair),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--tasks", nargs="+", choices=THRESHOLDS, help="for gymnasium")
    args = parser.parse_args()
    rows, count, header = parts[args.part]
    seeds = range(args.first_seed, args.first_seed + (args.seeds or count))
    print_table(header, on_gymnasium(seeds, args.tasks) if args.tasks else rows(seeds))
