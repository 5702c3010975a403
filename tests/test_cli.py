"""The train, evaluate and info commands."""

import importlib
import json
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from learners import fingerprint

import onlinekrl as krl
from onlinekrl.cli import main
from onlinekrl.cli.settings import literal
from onlinekrl.learners.names import AGENTS

RIG = """
import signal, gymnasium as gym, numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

class Rig(CartPoleEnv):
    def __init__(self, trouble=None):
        super().__init__()
        self.trouble, self.count = trouble, 0
        print("connecting")

    def step(self, action):
        self.count += 1
        if self.count == 50 and self.trouble == "ctrl-c":
            signal.raise_signal(signal.SIGINT)
        if self.count == 50 and self.trouble == "crash":
            raise ConnectionError("cable pulled")
        return super().step(action)

gym.register("Rig-v0", Rig, max_episode_steps=100)

def cost(x, u):
    return x[0] ** 2 + 0.001 * x[1] ** 2 + 0.0001 * u[0] ** 2

def model(x, u):
    return [x[0] + 0.01 * x[1], 0.95 * x[1] + 0.2 * u[0]]

def controller(obs):
    return obs[2] + obs[3] > 0

def broken(x, u):
    return np.linalg.inv(np.zeros((2, 2)))

def kernel(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(2))
"""
SERVO = "onlinekrl.envs:KernelServo-v0"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my_rig.py").write_text(RIG)
    monkeypatch.setattr("sys.path", sys.path.copy())

    def run(command, status=0):
        try:
            assert main([*command.split(), "--json"]) == status
        except SystemExit as stop:
            assert stop.code == status
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return run


def test_info_says_how_good_a_model_is(run):
    report = run("train MountainCar-v0 --agent dyna --steps 100")
    info = run(f"info {report['saved']}")
    assert info["trusts_model"] is True
    assert info["model_error"] == pytest.approx(krl.load(report["saved"]).model_error)


def test_the_main_job(run):
    report = run("train MountainCar-v0")
    assert report["greedy_score"] > -110
    assert Path(report["plot"]).read_bytes().startswith(b"\x89PNG")
    again = run(f"evaluate {report['saved']} MountainCar-v0 --seed {report['scoring_seed']}")
    assert again["greedy_score"] == report["greedy_score"]
    assert run(f"info {report['saved']}")["centers"] == krl.load(report["saved"]).n_centers == report["centers"]


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_trains_and_resumes_and_no_default_name_is_overwritten(run, name):
    env, cost = (SERVO, "--set cost={'Q':1,'R':1}") if name == "dhp" else ("my_rig:Rig-v0", "")
    first = run(f"train {env} --agent {name} {cost} --steps 200 --episodes 1 --set gamma=0.9")
    second = run(f"train {env} --resume {first['saved']} --steps 100 --episodes 0")
    assert [krl.load(report["saved"]).n_steps for report in (first, second)] == [200, 300]
    assert second["agent"] == name
    assert run(f"info {second['saved']}")["options"]["gamma"] == 0.9


def test_a_cost_and_a_model_are_named_for_learning_and_not_needed_for_acting(run):
    functions = "--set cost=my_rig:cost --set model=my_rig:model"
    first = run(f"train {SERVO} --agent dhp {functions} --steps 600 --episodes 2 --save a.krl")
    assert run(f"evaluate a.krl {SERVO} --episodes 2 --seed 1000000")["greedy_score"] == first["greedy_score"]
    assert run("info a.krl")["needs"] == ["cost", "model"]

    rig = importlib.import_module("my_rig")
    agent = krl.load("a.krl", cost=rig.cost, model=rig.model)
    krl.export_c(agent, "expected.h")
    assert Path(run("export a.krl")["header"]).read_text() == Path("expected.h").read_text()

    assert "--set model=MODULE:NAME" in run(f"train {SERVO} --resume a.krl --set cost=my_rig:cost", status=1)
    run(f"train {SERVO} --resume a.krl {functions} --steps 100 --episodes 0 --save b.krl")
    krl.train(agent, gym.make(SERVO), 100, seed=600)
    assert fingerprint(krl.load("b.krl", cost=rig.cost, model=rig.model)) == fingerprint(agent)


def test_a_quadratic_cost_is_given_by_its_weights(run):
    saved = run(f"train {SERVO} --agent dhp --set cost={{'Q':[1,0.1],'R':2}} --steps 9 --episodes 0")["saved"]
    assert run(f"info {saved}")["options"]["cost"] == {"Q": [1, 0.1], "R": 2}


@pytest.mark.parametrize(
    ("name", "steps", "needed"), [("controller", 50, True), ("controller", 2000, False), ("kernel", 300, True)]
)
def test_a_function_is_asked_for_only_if_the_policy_calls_it(run, name, steps, needed):
    own, evaluate = f"--set {name}=my_rig:{name}", "evaluate a.krl my_rig:Rig-v0 --episodes 2 --seed 1000000"
    options = f"{own} --set refit_every=250 --set epsilon=0.8 --steps {steps}"
    score = run(f"train my_rig:Rig-v0 --agent klspi {options} --episodes 2 --save a.krl")["greedy_score"]
    assert run(f"{evaluate} {own}")["greedy_score"] == score
    if needed:
        assert f"--set {name}=MODULE:NAME" in run(evaluate, status=1)
        assert name in run("export a.krl", status=1)
    else:
        assert run(evaluate)["greedy_score"] == score
        assert Path(run("export a.krl")["header"]).exists()


def test_ctrl_c_while_scoring_says_where_the_agent_is(run):
    report = run("train my_rig:Rig-v0 --env-set trouble=ctrl-c --steps 40", status=130)
    assert krl.load(report["saved"]).n_steps == 40


def test_ctrl_c_saves(run):
    report = run("train my_rig:Rig-v0 --env-set trouble=ctrl-c --steps 1000000000", status=130)
    assert krl.load(report["saved"]).n_steps == report["steps"] >= 50


def test_a_crash_saves_what_was_learned_and_spares_the_earlier_file(run):
    Path("a.krl").write_text("earlier")
    assert "cable pulled" in run("train my_rig:Rig-v0 --env-set trouble=crash --save a.krl", status=1)
    assert krl.load("a-stopped.krl").n_steps == 49
    assert Path("a.krl").read_text() == "earlier"


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("train my_rig:Rig-v0 --env-set trouble=crash", "cable pulled"),
        (f"train {SERVO} --agent dhp --set cost=my_rig:broken", "linalg.inv"),
        ("sweep my_rig:Rig-v0 --env-set trouble=crash --seeds 1 --steps 99 --jobs 1 --quiet", "cable pulled"),
    ],
)
def test_an_error_in_the_users_code_is_located(run, command, source):
    number = RIG[: RIG.index(source)].count("\n") + 1
    assert run(command, status=1).splitlines()[-1].endswith(f"my_rig.py, line {number})")


def test_true_false_and_none_are_read_in_any_case(run):
    texts = ["false", "TRUE", "nOne", "[none, 6]", "'none'", "no", "a:b"]
    assert [literal(text) for text in texts] == [False, True, None, [None, 6], "none", "no", "a:b"]
    saved = run("train CartPole-v1 --set normalize=false --steps 9 --episodes 0")["saved"]
    assert krl.load(saved).options["normalize"] is False
    older = krl.TrueOnlineSarsa(2, 3)
    older._options["normalize"] = "false"
    older.save("older.krl")
    assert run("info older.krl")["options"]["normalize"] is True


def test_none_is_still_a_level_of_exploration(run):
    command = f"train {SERVO} --agent dhp --set cost={{'Q':1,'R':1}} --steps 50 --episodes 0 --set exploration="
    named, numbered = (krl.load(run(command + level)["saved"]) for level in ("none", "0"))
    assert fingerprint(named) == fingerprint(numbered)


def test_flat_actions_train_on_a_box(run):
    saved = run("train Pendulum-v1 --set actions=[-2,0,2] --steps 50 --episodes 1")["saved"]
    assert krl.load(saved).actions.tolist() == [[-2], [0], [2]]


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("train NoSuch-v0", 1, "my_module:NoSuch-v0"),
        ("train no_module:Rig-v0", 1, "no_module"),
        ("train Blackjack-v1", 1, "observation space"),
        ("train CartPole-v1 --steps -5", 1, "steps"),
        ("train CartPole-v1 --steps many", 2, "--steps"),
        ("train CartPole-v1 --set gamma", 2, "NAME=VALUE"),
        ("train CartPole-v1 --set gama=0.9", 1, "'gama': its options are n_inputs, actions, gamma,"),
        ("train CartPole-v1 --set normalize=no", 1, "normalize must be True or False"),
        ("train onlinekrl.envs:KernelTanker-v0 --env-set loaded=no", 1, "loaded must be True or False"),
        ("train Pendulum-v1 --set actions=[-3,3]", 1, "outside the environment's limits"),
        ("train Pendulum-v1 --agent dhp", 1, "--set cost="),
        ("sweep Pendulum-v1 --agent dhp", 1, "--set cost="),
        ("train Pendulum-v1 --agent dhp --set cost=my_rig:price", 1, "cannot import my_rig:price"),
        ("train CartPole-v1 --agent dhp --set cost=my_rig:cost", 1, "continuous actions"),
        ("train CartPole-v1 --resume a.krl --set gamma=0.9", 1, "--resume keeps"),
        ("train CartPole-v1 --save missing/a.krl", 1, "folder"),
        ("train CartPole-v1 --plot a.doc", 1, ".png"),
        ("evaluate missing.krl CartPole-v1", 1, "missing.krl"),
        ("info my_rig.py", 1, "not an onlinekrl checkpoint"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, command, status, cause):
    (line,) = run(command, status).splitlines()
    assert cause in line and "(at " not in line
    assert not list(Path().glob("*.krl"))
