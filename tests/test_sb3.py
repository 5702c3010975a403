import gymnasium as gym
import numpy as np
import pytest
from learners import feed, fingerprint, stream
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl


def test_predict_is_act_and_changes_nothing(controller):
    # A learned model would need the past for this stream. That is in test_dhp_loops.py.
    options = {"model": (0.9 * np.eye(2), np.ones((2, 1)))} if controller.name == "dhp" else {}
    agent, (obs, _) = controller(**options), stream(20)
    feed(agent, controller.steps)
    before = fingerprint(agent)
    actions, state = agent.predict(obs, state=None, episode_start=np.ones(len(obs), bool), deterministic=False)
    assert_array_equal(actions, agent.act(obs))
    assert_array_equal(agent.predict(obs[0])[0], agent.act(obs[0]), strict=False)
    assert (state is None or controller.name == "dhp") and fingerprint(agent) == before


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("CartPole-v1", krl.TrueOnlineSarsa, {}),
        ("CartPole-v1", krl.KLSPI, {}),
        ("FrozenLake-v1", krl.TrueOnlineSarsa, {}),
        ("Pendulum-v1", krl.TrueOnlineSarsa, {}),
        ("Pendulum-v1", krl.ActorCritic, {}),
        ("Pendulum-v1", krl.TrueOnlineDHP, {"cost": krl.QuadraticCost([0, 1, 0.1], 0.01)}),
    ],
)
def test_evaluate_policy_agrees_with_evaluate(name, kind, options, copies):
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    env = gym.make(name)
    agent = kind.for_env(env, seed=0, **options)
    krl.train(agent, env, 600, seed=0)
    returns, _ = evaluate_policy(agent, make_vec_env(name, copies, seed=7), 2 * copies, return_episode_rewards=True)
    expected = np.concatenate([krl.evaluate(agent, env, 2, seed=7 + i) for i in range(copies)])
    assert_allclose(np.sort(returns), np.sort(expected), atol=1e-5)
