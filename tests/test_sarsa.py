"""What is particular to TrueOnlineSarsa and TrueOnlineTD."""

import copy
import dataclasses

import gymnasium as gym
import numba
import numpy as np
import pytest
from learners import feed, fingerprint

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.plants import rigs


def test_td_predicts_the_random_walk():
    rng, agent = np.random.default_rng(0), krl.TrueOnlineTD(1, gamma=1.0, lam=0.5)
    for _ in range(4000):
        agent.start(state := 3)
        while 0 < state < 6:
            state += 2 * int(rng.integers(2)) - 1
            agent.step(state, float(state == 6), state in (0, 6))
    np.testing.assert_allclose(agent.values(np.arange(1, 6)[:, None]), np.arange(1, 6) / 6, atol=0.12)


def shares(**options):
    """How often each action is chosen, once the three are known to be worth 0, 1 and 2."""
    agent = krl.TrueOnlineSarsa(1, 3, width=1.0, step_size=1.0, seed=0, **options)
    for action in range(3):
        agent.start([0.0])
        agent.step([0.0], action, True, applied=action)
    return np.bincount([agent.start([0.0]) for _ in range(10_000)], minlength=3) / 10_000


def test_epsilon_greedy_odds():
    np.testing.assert_allclose(shares(epsilon=0.3), [0.1, 0.1, 0.8], atol=0.015)


def test_gibbs_odds():
    odds = np.exp(np.arange(3) / 2)
    np.testing.assert_allclose(shares(exploration="gibbs", temperature=2.0), odds / odds.sum(), atol=0.015)


def test_start_clears_the_trace():
    agent = krl.TrueOnlineTD(1, width=1.0, step_size=0.5, lam=1.0)
    agent.start([0.0])
    agent.step([50.0], 0.0)
    agent.start([100.0])
    agent.step([150.0], 8.0, True)
    assert agent.values([[0.0], [50.0], [100.0]]).tolist() == [0.0, 0.0, 4.0]


@pytest.mark.parametrize("exploration", ["epsilon-greedy", "gibbs"])
def test_it_solves_the_mountain_car(exploration):
    plant, scores = krl.plants.mountain_car(), []
    for seed in range(3):
        agent = krl.TrueOnlineSarsa.for_env(plant, exploration=exploration, seed=seed)
        krl.train(agent, plant, seed=seed)
        scores.append(krl.evaluate(agent, gym.make("MountainCar-v0"), 20, seed).mean())
    assert np.median(scores) > -112


def test_it_explores_when_every_reward_is_positive():
    def see(x, p, rng, obs):
        obs[0], obs[1], obs[2] = np.cos(x[0]), np.sin(x[0]), x[1]

    judge = dataclasses.replace(rigs.pendulum(), observe=see, n_inputs=3, periods=None)
    swing = judge.step
    plant, scores = dataclasses.replace(judge, step=lambda x, u, p, rng: (swing(x, u, p, rng)[0] + 17.0, False)), []
    for seed in range(5):
        krl.train(agent := krl.TrueOnlineSarsa.for_env(plant, seed=seed), plant, 100_000, seed)
        scores.append(krl.evaluate(agent, judge, 100, seed).mean())
    assert np.median(scores) > -200


@numba.njit
def supervised(state, obs, applied):
    jit.start(state, obs)
    jit.step(state, obs, 1.0, applied=applied)
    jit.step(state, (0.5, 0.25), 2.0, truncated=True, applied=applied if obs[0] > 9 else None)
    return jit.act(state, obs), jit.values(state, obs).copy(), jit.novelty(state, obs)


@pytest.mark.parametrize("actions", [3, (-1.5, 0.25), [[0.0, 1.0], [2.0, 3.0]], (7,)])
def test_compiled_calls_match_the_methods_for_each_kind_of_action(actions):
    agent, twin = (krl.TrueOnlineSarsa(2, actions, seed=0) for _ in range(2))
    obs, applied = np.array([0.1, 0.2]), agent.actions[-1]
    agent.start(obs)
    agent.step(obs, 1.0, applied=applied)
    agent.step((0.5, 0.25), 2.0, truncated=True)
    action, values, novelty = supervised(twin.state, obs, applied)
    assert fingerprint(twin) == fingerprint(agent)
    assert type(action) is type(agent.act(obs))
    np.testing.assert_array_equal(action, agent.act(obs))
    np.testing.assert_array_equal([*values, novelty], [*agent.values(obs), agent.novelty(obs)])


def test_the_state_outlives_its_agent_and_a_copy_of_it_is_separate():
    agent = krl.TrueOnlineSarsa(2, 3, seed=0)
    feed(agent, 100)
    before, state, twin = fingerprint(agent), agent.state, copy.deepcopy(agent.state)
    expected = supervised(twin, np.zeros(2), 1)
    assert fingerprint(agent) == before
    del agent
    np.testing.assert_array_equal(supervised(state, np.zeros(2), 1)[1], expected[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": 0}, "actions"),
        ({"actions": 10**9}, "actions"),
        ({"actions": (1, 1)}, "repeated"),
        ({"actions": (0, np.nan)}, "finite"),
        ({"actions": 2.5}, "whole"),
        ({"n_inputs": 0}, "n_inputs"),
        ({"lam": -0.1}, "lam"),
        ({"step_size": 0}, "step_size"),
        ({"periods": [1.0]}, "periods"),
        ({"exploration": "boltzmann"}, "gibbs"),
        ({"temperature": 1.0}, "no effect"),
        ({"actions": 1000, "capacity": 200_000}, "GiB"),
        ({"alpha": 0.1}, "alpha"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        krl.TrueOnlineSarsa(**{"n_inputs": 2, "actions": 3} | options)
