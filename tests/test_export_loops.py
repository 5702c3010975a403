"""A frozen DHP's C takes the same steps as Python, in closed loop."""

import copy

import numpy as np
import pytest
from headers import InC
from numpy.testing import assert_allclose
from tuned import LOOPS, build, trained

import onlinekrl as krl
from onlinekrl.envs import PlantEnv
from onlinekrl.learners.dhp.tables import has_past


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("from_manual", [False, True])
@pytest.mark.parametrize("name", LOOPS)
def test_the_steps_are_pythons(name, from_manual):
    """With moves, a load, a spell under an operator, and a wild reading."""
    agent, (plant, *_, setpoints) = copy.copy(trained(name)), LOOPS[name]
    env, c, span = PlantEnv(plant), InC(agent), plant.action_high - plant.action_low
    assert name == "tanks" or has_past(agent._core.law)
    obs, applied = env.reset(seed=1)[0], plant.rest if from_manual else None
    for t, agent.setpoint in enumerate(np.repeat(setpoints, 60, axis=0)):
        action = agent.step(obs, 0.0, applied=applied) if t else agent.start(obs, applied=applied)
        assert_allclose(c.step(obs, agent.setpoint, applied, first=not t), action, atol=1e-7 * span.max(), err_msg=t)
        applied = plant.rest if 100 <= t < 110 else None
        obs = env.step((action if applied is None else applied) + 0.05 * span * (t > 150))[0] + 1e4 * (t == 200)


@pytest.mark.parametrize("name", LOOPS)
def test_float32_controls_as_python_does(name):
    agent, (plant, *_, setpoints) = copy.copy(trained(name)), LOOPS[name]
    agent.setpoint, load = setpoints[-1], 0.05 * (plant.action_high - plant.action_low)
    c, paths = InC(agent, "float32"), []
    for start, step in (c.start, c.step), (agent.start, lambda obs: agent.step(obs, 0.0)):
        env = PlantEnv(plant)
        action, path = start(env.reset(seed=1)[0], applied=plant.rest), []
        for _ in range(4 * plant.hold):
            path.append(env.step(action + load)[0])
            action = step(path[-1])
        paths.append(np.array(path)[:, 0])
    span = np.ptp(plant.span)
    assert_allclose(*paths, atol=0.005 * span)
    assert abs(paths[0][-plant.hold :].mean() - agent.setpoint[0]) < 0.005 * span


def test_the_output_limit_and_the_rate_limit_are_kept():
    for name, measure, most in ("limit", lambda y, u: y.max(), 57.8), ("dead time", lambda y, u: abs(u).max(), 4.001):
        c, env = InC(trained(name), "float32"), PlantEnv(LOOPS[name][0])
        readings, actions = [env.reset(seed=2)[0]], [np.array([50.0])]
        for t in range(200):
            actions.append(c.step(readings[-1], [70.0], actions[-1], first=not t))
            readings.append(env.step(actions[-1])[0])
        assert 0.97 * most < measure(np.array(readings), np.diff(actions, axis=0)) <= most


def test_without_a_policy_only_a_gain_is_exported():
    with pytest.raises(ValueError, match=r"no policy to export yet\. In charge: your PID"):
        krl.export_c(build("limit"), "policy.h")
    c = InC(agent := build("limit", controller=None, gain=[[2.0]]))
    assert c.start([40.0]) == c.step([40.0]) == agent.act([40.0]) == 20.0
