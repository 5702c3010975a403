"""Greedy scores of `ActorCritic.for_env(env, seed=s)` over 20 seeds, and the same under changes of units.

python profiling/actor_critic_quality.py               # compiled copies of the tasks
python profiling/actor_critic_quality.py --gymnasium   # the real environments
python profiling/actor_critic_quality.py --units       # the real environments behind wrappers; a few minutes
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward
from tasks import task
from timing import print_table

import onlinekrl as krl

TARGETS = {"Pendulum-v1": (30_000, -170), "MountainCarContinuous-v0": (20_000, 93), "CartPole-v1": (100_000, 475)}
OTHERS = {"MountainCar-v0": (100_000, -110), "Acrobot-v1": (100_000, -100)}
SEEDS = range(1000, 1020)


def seeing(env: gym.Env, change: Callable[[np.ndarray], np.ndarray]) -> gym.Env:
    """`env` with its observations changed, in float64."""
    size = len(change(np.zeros(env.observation_space.shape)))
    return TransformObservation(env, lambda x: change(x.astype(float)), gym.spaces.Box(-np.inf, np.inf, (size,), float))


def glitch(env: gym.Env) -> gym.Env:
    """`env` with one reading 1,000 times too large."""
    count = itertools.count()
    return seeing(env, lambda x: x * (1000 if next(count) == 2000 else 1))


INPUT_CHANGES = {
    "inputs x 1e-3 to 1e3, + 300": lambda env: seeing(env, lambda x: x * np.logspace(-3, 3, len(x)) + 300),
    "a constant extra input": lambda env: seeing(env, lambda x: np.append(x, 7.0)),
    "one reading x 1,000": glitch,
}
REWARD_CHANGES = {
    "rewards x 1e-3": lambda r: r * 1e-3,
    "rewards x 1e3": lambda r: r * 1e3,
    "rewards + 17": lambda r: r + 17,
}


def scores(name: str, make: Callable[[str], Any], reward: Any = None, **options: Any) -> list[Any]:
    """The cells of one row. `reward` changes the rewards of training only."""
    steps, threshold = (TARGETS | OTHERS)[name]
    means = []
    for seed in SEEDS:
        env = make(name)
        agent = krl.ActorCritic.for_env(env, seed=seed, **options)
        krl.train(agent, env if reward is None else TransformReward(env, reward), steps, seed=seed)
        means.append(krl.evaluate(agent, env, 100, seed=10_000 + seed).mean())
    passing = f"{np.count_nonzero(np.array(means) >= threshold)} of {len(means)}"
    return [name, f"{steps:,}", threshold, passing, f"{np.median(means):.1f}", f"{min(means):.1f}"]


def main() -> None:
    """Print the table that the flags ask for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gymnasium", action="store_true")
    parser.add_argument("--units", action="store_true")
    args = parser.parse_args()
    header = ["Task", "Steps", "Threshold", "Seeds passing", "Median", "Worst"]
    if args.gymnasium:
        print_table(header, (scores(name, gym.make) for name in TARGETS))
    elif args.units:
        name = "Pendulum-v1"
        by_input = ([label, *scores(name, lambda n, w=w: w(gym.make(n)))[3:]] for label, w in INPUT_CHANGES.items())
        by_reward = ([label, *scores(name, gym.make, change)[3:]] for label, change in REWARD_CHANGES.items())
        print_table([f"{name} with", *header[3:]], itertools.chain(by_input, by_reward))
    else:
        print_table(header, (scores(name, task) for name in TARGETS | OTHERS))
        print_table(["With `learn_spread`", *header[1:]], (scores(n, task, learn_spread=True) for n in [*TARGETS][:2]))


if __name__ == "__main__":
    main()
