"""One definition of "reached the threshold", for our learners and the peers.

The greedy policy is checked every 500 training steps (every 10% or so after 10,000). It passes when its mean return
over 100 episodes with fixed seeds is at or above the threshold. Checks count as neither steps nor CPU time.
"""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from tasks import THRESHOLDS

# A check stops early once the total is this far short, times the square root of the count of episodes.
SLACK = {
    "MountainCar-v0": 50,
    "Acrobot-v1": 100,
    "CartPole-v1": 150,
    "Pendulum-v1": 350,
    "MountainCarContinuous-v0": 20,
}


class Referee:
    """`steps` and `cpu` are those at the first pass, and infinite before it. `curve` has them for every check."""

    def __init__(self, name: str, policy: Callable[[Any], Any]) -> None:
        self.name, self.env, self.policy = name, gym.make(name), policy
        self.steps = self.cpu = float("inf")
        self.curve: list[tuple[int, float, float]] = []
        self._due, self._began = 500, time.process_time()

    @property
    def spent(self) -> float:
        """The CPU time up to the last check."""
        return self.curve[-1][1] if self.curve else 0.0

    def score(self, episodes: int = 100, early_stop: bool = False) -> float:
        """The policy's mean return."""
        total = 0.0
        for count in range(1, episodes + 1):
            obs, done = self.env.reset(seed=10_000 + count)[0], False
            while not done:
                obs, reward, terminated, truncated, _ = self.env.step(self.policy(obs))
                total, done = total + float(reward), terminated or truncated
            if early_stop and total - THRESHOLDS[self.name] * count < -SLACK[self.name] * count**0.5:
                break
        return total / count

    def check(self, steps: int, episodes: int = 100, early_stop: bool = False) -> float:
        """Score the policy off the clock, and add it to the curve."""
        now = time.process_time()
        self.curve.append((steps, now - self._began, self.score(episodes, early_stop)))
        self._began += time.process_time() - now
        return self.curve[-1][2]

    def tick(self, steps: int) -> bool:
        """Call after every training step. Returns whether the threshold has been reached."""
        if self._due <= steps < self.steps:
            self._due += 500 * max(1, steps // 5000)
            if self.check(steps, early_stop=True) >= THRESHOLDS[self.name]:
                self.steps, self.cpu, _ = self.curve[-1]
        return steps >= self.steps


def run(agent: Any, name: str, seed: int, steps: int, tick: Callable[[int], object], costs: list[float]) -> None:
    """Train on the real task, and call `tick` after each step. The agent's CPU time for each is added to `costs`."""
    env = gym.make(name)
    action = agent.start(env.reset(seed=seed)[0])
    for step in range(1, steps + 1):
        obs, reward, terminated, truncated, _ = env.step(action)
        began = time.thread_time()
        action = agent.step(obs, reward, terminated, truncated)
        costs.append(time.thread_time() - began)
        if terminated or truncated:
            action = agent.start(env.reset()[0])
        tick(step)
