"""The compiled copies of Gymnasium's tasks, against Gymnasium: python profiling/check_tasks.py"""

import gymnasium as gym
import numpy as np
from tasks import THRESHOLDS, task

from onlinekrl.plants import simulation


def check(name: str) -> None:
    """Raise unless the copy steps as Gymnasium does."""
    env, plant = gym.make(name), task(name)
    env.action_space.seed(0)
    env.reset(seed=0)
    copy = plant.simulate()
    assert plant.max_steps == env.spec.max_episode_steps
    for _ in range(600):
        copy.x[:], action = env.unwrapped.state, env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action)
        outcome = simulation.advance(copy, np.array(action, float, ndmin=1))[:2]
        np.testing.assert_allclose(outcome, (reward, terminated), rtol=0, atol=1e-6)
        np.testing.assert_allclose(copy.obs, obs, atol=2e-6)
        if terminated or truncated:
            env.reset()


if __name__ == "__main__":
    for name in THRESHOLDS:
        check(name)
        print(f"{name}: the same")
