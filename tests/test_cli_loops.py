"""`onlinekrl fit --agent dhp`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onlinekrl as krl
from onlinekrl.cli import main
from onlinekrl.envs import PlantEnv

COMMAND = ["fit", "loop.csv", "--agent", "dhp", "--state", "PV", "--action", "OP"]


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """Six moves of a PI loop with dead time, beside a reading that means nothing."""
    monkeypatch.chdir(tmp_path)
    env, pid, rows = PlantEnv(krl.plants.dead_time()), krl.PID(0.95, ti=20.0, low=0.0, high=100.0, bias=50.0), []
    obs, rng = env.reset(seed=0)[0], np.random.default_rng(0)
    for t, pid.setpoint in enumerate(np.repeat([50.0, 60.0, 40.0, 55.0, 38.0, 62.0, 45.0], 150)):
        rows.append((t, pid.setpoint[0], obs[0], pid(obs)[0], rng.normal(), 7.0))
        obs = env.step(rows[-1][3])[0]
    np.savetxt("loop.csv", rows, delimiter=",", header="time,SP,PV,OP,idle,stuck")
    return np.array(rows)


def fit(capsys, *arguments):
    assert main([*COMMAND, *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_saves_what_python_would_fit_and_exports_it(capsys, log):
    report = fit(capsys, "--setpoint", "SP", "--low", "0", "--high", "100", "--set", "cost={'Q': 1, 'R': 0.1}")
    agent = krl.TrueOnlineDHP(1, 0.0, 100.0, cost=krl.QuadraticCost(1, 0.1), setpoint=[45.0], seed=0)
    result = agent.fit(krl.Transitions.from_csv("loop.csv", "PV", "OP"), setpoint=log[:-1, 1:2])
    assert (report["cost_ratio"], report["interval"]) == (result.cost_ratio, list(result.interval))
    assert report["interval"][1] < 1.0 and report["held_out_fit"][0] > 0.9
    assert_array_equal(krl.load(report["saved"]).act(log[:, 2:3]), agent.act(log[:, 2:3]))
    assert main(["export", report["saved"], "--dtype", "float32"]) == main(["info", report["saved"]]) == 0
    assert "has policy: True" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["info", "export"])
def test_a_saved_model_is_not_an_agent(capsys, command):
    krl.KernelModel(1, 1).save("model.krl")
    assert main([command, "model.krl"]) == 1
    assert "holds a KernelModel, not an agent" in capsys.readouterr().err


def test_the_cost_and_the_limits_default_to_the_logs(capsys, log):
    report = fit(capsys, "--state", "idle", "--setpoint", "SP")
    agent = krl.load(report["saved"])
    assert_array_equal(np.ravel(agent.actions), [log[:-1, 3].min(), log[:-1, 3].max()])
    assert_array_equal(agent.options["cost"]["Q"], [1.0, 0.0])
    assert agent.options["cost"]["R"][0] == pytest.approx(np.mean((log[:, 1] - log[:, 2]) ** 2) / log[:, 3].var(), 0.05)


def test_a_constant_set_point_is_a_number_or_an_option(capsys, log):
    np.savetxt("loop.csv", log[150:300], delimiter=",", header="time,SP,PV,OP,idle,stuck")
    outcomes = []
    for given in ["--setpoint", "SP"], ["--setpoint", "60"], ["--set", "setpoint=[60]"]:
        outcomes.append((main([*COMMAND, *given, "--save", "loop.krl"]), capsys.readouterr()))
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs a set point"),
        (["--setpoint", "none"], "at least one reading"),
        (["--setpoint", "1,2"], "--state has only 1"),
        (["--setpoint", "target"], "no column 'target'"),
        (["--setpoint", "SP", "--reward", "idle"], "--reward is for --agent klspi"),
        (["--setpoint", "SP", "--action", "stuck"], "'stuck' never changes"),
        (["--setpoint", "SP", "--action", "idle"], "no controller was saved: "),
        (["--agent", "klspi"], "klspi needs --reward"),
    ],
)
def test_what_is_missing_is_named(capsys, tmp_path, arguments, cause):
    assert main([*COMMAND, *arguments]) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("*.krl"))
