"""The compiled copies of Gymnasium's tasks, against Gymnasium."""

import gymnasium as gym
import numpy as np
import pytest
from tasks import THRESHOLDS, task

from onlinekrl.plants import simulation


@pytest.mark.parametrize("name", THRESHOLDS)
def test_a_copy_steps_as_gymnasium_does(name):
    env, plant = gym.make(name), task(name)
    env.action_space.seed(0)
    env.reset(seed=0)
    copy = plant.simulate()
    assert plant.max_steps == env.spec.max_episode_steps
    for _ in range(600):
        copy.x[:], action = env.unwrapped.state, env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action)
        assert simulation.advance(copy, np.array(action, float, ndmin=1))[:2] == (
            pytest.approx(reward, abs=1e-6),
            terminated,
        )
        np.testing.assert_allclose(copy.obs, obs, atol=2e-6)
        if terminated or truncated:
            env.reset()
