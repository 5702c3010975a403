import gymnasium as gym
import numpy as np
import pytest
from learners import fingerprint
from numpy.testing import assert_array_equal

import onlinekrl as krl
from onlinekrl import Transitions, plants
from onlinekrl.envs import PlantEnv


def assert_same(first, second):
    for name in ("obs", "actions", "rewards", "next_obs", "terminated", "truncated"):
        assert_array_equal(getattr(first, name), getattr(second, name), name)


def test_the_record_is_what_a_plain_loop_sees():
    def policy(obs):
        return int(obs[2] > 0)

    data = Transitions.collect(gym.make("CartPole-v1", max_episode_steps=40), policy, 300, 5)
    env, rows = gym.make("CartPole-v1", max_episode_steps=40), []
    obs = env.reset(seed=5)[0]
    for _ in range(300):
        reached, reward, terminated, truncated, _ = env.step(policy(obs))
        rows.append((obs, policy(obs), reward, reached, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else reached
    assert_same(data, Transitions(*zip(*rows, strict=True)))
    assert data.terminated.any() and data.truncated[:-1].any()


def test_compiled_and_interpreted_runs_agree_and_leave_the_agent_alone():
    plant = plants.acrobot(start_spread=0.1, max_steps=70)
    agent = krl.TrueOnlineSarsa.for_env(plant, seed=0)
    krl.train(agent, plant, 2000, seed=0)
    before = fingerprint(agent)
    compiled = Transitions.collect(plant, agent, 9000, 1, epsilon=0.3)
    assert_same(compiled, Transitions.collect(plant, agent.act, 9000, 1, epsilon=0.3))
    assert_same(compiled, Transitions.collect(PlantEnv(plant), agent, 9000, 1, epsilon=0.3))
    assert np.mean(compiled.actions != agent.act(compiled.obs)) == pytest.approx(0.2, abs=0.02)
    assert fingerprint(agent) == before


def test_random_actions_are_the_declared_values():
    data = Transitions.collect(plants.tanker(), None, 5000, 0, episodes=3)
    assert (len(data), data.n_episodes, set(data.actions)) == (600, 3, {0.2, 1.0, 2.0})
    assert_same(data, Transitions.collect(plants.tanker(), steps=600, seed=0))
    assert not np.array_equal(data.actions, Transitions.collect(plants.tanker(), steps=600, seed=1).actions)


def test_continuous_actions():
    env = gym.make("Pendulum-v1")
    assert 1.9 < np.abs(Transitions.collect(env, steps=200, seed=0).actions).max() <= 2
    assert set(Transitions.collect(env, steps=50, seed=0, actions=[-2, 0.5]).actions) == {-2, 0.5}
    assert set(Transitions.collect(env, lambda obs: 7.0, 5).actions) == {2}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"policy": lambda obs: 0.5}, ValueError, r"\[0.5\] is not one of the environment's"),
        ({"policy": lambda obs: [0, 1]}, ValueError, "actions have 1 numbers"),
        ({"policy": "random"}, TypeError, "policy must be"),
        ({"actions": [0, 7]}, ValueError, "not one of the environment's"),
        ({"steps": 0}, ValueError, "steps"),
    ],
)
def test_bad_requests_are_named(options, error, message):
    with pytest.raises(error, match=message):
        Transitions.collect(plants.mountain_car(), **options)
