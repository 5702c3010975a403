"""Our learners beside Stable-Baselines3 and a tuned linear peer, on the real tasks, with one seed.

python profiling/dyna_peers.py race [--limit 30]       # CPU time to threshold: KernelDyna and Stable-Baselines3
python profiling/dyna_peers.py plot docs/choosing.png  # score against steps and CPU time, on Pendulum
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import swiftsarsa
import torch
from matplotlib.figure import Figure
from referee import Referee, run
from stable_baselines3 import DQN, SAC
from tasks import THRESHOLDS
from timing import print_table

import onlinekrl as krl
from onlinekrl.native.memory import Array

SEED, PENDULUM = 2_000_000, "Pendulum-v1"
CHECKS = (250, 500, 1000, 2000, 3000, 4000, 6000, 10_000, 20_000, 40_000)
_DQN = {"batch_size": 128, "policy_kwargs": {"net_arch": [256, 256]}}
ZOO = {  # The RL Zoo's algorithm, step budget and settings for each task.
    "MountainCar-v0": (DQN, 120_000, _DQN | {
        "learning_rate": 4e-3, "buffer_size": 10_000, "learning_starts": 1000, "gamma": 0.98, "train_freq": 16,
        "target_update_interval": 600, "gradient_steps": 8, "exploration_fraction": 0.2, "exploration_final_eps": 0.07,
    }),
    "Acrobot-v1": (DQN, 100_000, _DQN | {
        "learning_rate": 6.3e-4, "buffer_size": 50_000, "learning_starts": 0, "gamma": 0.99, "train_freq": 4,
        "target_update_interval": 250, "gradient_steps": -1, "exploration_fraction": 0.12, "exploration_final_eps": 0.1,
    }),
    PENDULUM: (SAC, 20_000, {"learning_rate": 1e-3}),
}  # fmt: skip


class TiledSwiftSarsa:
    """swiftsarsa on Pendulum's angle and speed, with 32 tilings and the best settings of a random search."""

    GRID, TILINGS, GAMMA, EPSILON, FIRST_VALUE = 8, 32, 0.95, 0.05, -50.0
    TORQUES = np.array([[-2.0], [0.0], [2.0]], np.float32)

    def __init__(self) -> None:
        size, self.rng = self.TILINGS * self.GRID**2, np.random.default_rng(SEED)
        self.offsets = np.arange(self.TILINGS)[:, None] * [1, 3] % self.TILINGS / self.TILINGS
        self.first_tiles = np.arange(self.TILINGS) * self.GRID**2
        self.core = swiftsarsa.SwiftSarsaBinaryFeatures(size, 3, 0.7, 0.75 / self.TILINGS, 0.0, 1.01, 1.0, 1e-3, 1e-8)

    def _tiles(self, obs: Array) -> list[int]:
        unit = np.minimum([np.arctan2(obs[1], obs[0]) / (2 * np.pi) + 0.5, obs[2] / 16 + 0.5], 1 - 1e-9)
        return ((unit * (self.GRID - 1) + self.offsets).astype(int) @ [1, self.GRID] + self.first_tiles).tolist()

    def act(self, obs: Array) -> Array:
        return self.TORQUES[np.argmax(self.core.get_action_values(self._tiles(obs)))]

    def start(self, obs: Array) -> Array:
        return self._learn(obs, 0.0, 0.0, False)

    def step(self, obs: Array, reward: float, terminated: bool, truncated: bool) -> Array:
        return self._learn(obs, reward - (1 - self.GAMMA) * self.FIRST_VALUE, self.GAMMA, truncated)

    def _learn(self, obs: Array, reward: float, gamma: float, ended: bool) -> Array:
        tiles = self._tiles(obs)
        values = self.core.get_action_values(tiles)
        action = int(self.rng.integers(3)) if self.rng.random() < self.EPSILON else values.index(max(values))
        if ended:  # It has no episodes: bootstrap by hand, and flush the traces with a discount of 0.
            self.core.learn([], reward + gamma * values[action], 0.0, 0)
        else:
            self.core.learn(tiles, reward, gamma, action)
        return self.TORQUES[action]


def run_sb3(name: str, go_on: Callable[[Referee, int], bool]) -> Referee:
    """Train Stable-Baselines3 while `go_on(referee, steps)`."""
    algorithm, budget, settings = ZOO[name]
    model = algorithm("MlpPolicy", name, seed=SEED, device="cpu", **settings)
    referee = Referee(name, lambda obs: model.predict(obs, deterministic=True)[0])
    model.learn(budget, callback=lambda *_: go_on(referee, model.num_timesteps))
    return referee


def race(limit: float) -> Iterator[list[object]]:
    """A row for each task. Stable-Baselines3 is stopped at `limit` times our CPU time."""
    for name in ZOO:
        agent = krl.KernelDyna.for_env(gym.make(name), seed=SEED)
        ours = Referee(name, agent.act)
        run(agent, name, SEED, 3000, ours.tick, [])
        allowed = limit * ours.cpu
        theirs = run_sb3(name, lambda referee, t, allowed=allowed: not (referee.tick(t) or referee.spent > allowed))
        steps, cpu, _ = theirs.curve[-1]
        over = "" if theirs.steps == steps else "over "
        yield [name, f"{ours.steps:,}", ours.cpu, f"{over}{steps:,}", f"{over}{cpu:.1f}", f"{over}{cpu / ours.cpu:.0f}"]


def curves() -> Iterator[tuple[str, Referee]]:
    """Each learner's scores on Pendulum, over 20 episodes."""

    def watch(referee: Referee, steps: int) -> None:
        if steps in CHECKS:
            referee.check(steps, episodes=20)

    kinds: dict[Any, int] = {
        krl.KernelDyna: 4000,
        krl.TrueOnlineSarsa: 40_000,
        krl.ActorCritic: 40_000,
        krl.KLSPI: 10_000,
    }
    agents = {kind.__name__: (kind.for_env(gym.make(PENDULUM), seed=SEED), steps) for kind, steps in kinds.items()}
    for label, (agent, steps) in (agents | {"swiftsarsa, tuned": (TiledSwiftSarsa(), 40_000)}).items():
        referee = Referee(PENDULUM, agent.act)
        run(agent, PENDULUM, SEED, steps, lambda t, referee=referee: watch(referee, t), [])
        yield label, referee
    yield "Stable-Baselines3 SAC, tuned", run_sb3(PENDULUM, lambda referee, t: watch(referee, t) or t < 4000)


def plot(path: str) -> None:
    """Draw the curves against steps and against CPU time."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for label, referee in curves():
        *costs, scores = np.transpose(referee.curve)
        for axes, cost in zip(panels, costs, strict=True):
            axes.semilogx(cost, scores, ".--" if "tuned" in label else ".-", label=label)
    for axes, unit in zip(panels, ("real steps", "CPU seconds, environment included"), strict=True):
        axes.axhline(THRESHOLDS[PENDULUM], color="grey", linewidth=0.7, zorder=0)
        axes.set_xlabel(unit)
    panels[0].set_ylabel(f"greedy score on {PENDULUM}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["race", "plot"])
    parser.add_argument("path", nargs="?", default="choosing.png")
    parser.add_argument("--limit", type=float, default=np.inf)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.part == "plot":
        plot(args.path)
    else:
        header = ["Task", "KernelDyna steps", "CPU s", "Stable-Baselines3 steps", "CPU s", "Ratio of CPU times"]
        print_table(header, race(args.limit))
