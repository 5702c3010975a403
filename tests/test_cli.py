"""The train, evaluate and info commands."""

import json
from pathlib import Path

import pytest

import onlinekrl as krl
from onlinekrl.cli import main
from onlinekrl.learners import AGENTS

RIG = """
import signal, gymnasium as gym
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
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my_rig.py").write_text(RIG)

    def run(command, status=0):
        try:
            assert main([*command.split(), "--json"]) == status
        except SystemExit as stop:
            assert stop.code == status
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return run


def test_the_main_job(run):
    report = run("train MountainCar-v0")
    assert report["greedy_score"] > -110
    assert Path(report["plot"]).read_bytes().startswith(b"\x89PNG")
    assert run(f"evaluate {report['saved']} MountainCar-v0 --seed 1000000")["greedy_score"] == report["greedy_score"]
    assert run(f"info {report['saved']}")["centers"] == krl.load(report["saved"]).n_centers == report["centers"]


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_trains_and_resumes_and_no_default_name_is_overwritten(run, name):
    first = run(f"train my_rig:Rig-v0 --agent {name} --steps 200 --episodes 1 --set gamma=0.9")
    second = run(f"train my_rig:Rig-v0 --resume {first['saved']} --steps 100 --episodes 0")
    assert [krl.load(report["saved"]).n_steps for report in (first, second)] == [200, 300]
    assert second["agent"] == name
    assert run(f"info {second['saved']}")["options"]["gamma"] == 0.9


def test_ctrl_c_saves(run):
    report = run("train my_rig:Rig-v0 --env-set trouble=ctrl-c --steps 1000000000", status=130)
    assert krl.load(report["saved"]).n_steps == report["steps"] >= 50


def test_a_crash_saves_what_was_learned_and_spares_the_earlier_file(run):
    Path("a.krl").write_text("earlier")
    assert "cable pulled" in run("train my_rig:Rig-v0 --env-set trouble=crash --save a.krl", status=1)
    assert krl.load("a-stopped.krl").n_steps == 49
    assert Path("a.krl").read_text() == "earlier"


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("train NoSuch-v0", 1, "NoSuch"),
        ("train no_module:Rig-v0", 1, "no_module"),
        ("train Blackjack-v1", 1, "observation space"),
        ("train CartPole-v1 --steps -5", 1, "steps"),
        ("train CartPole-v1 --steps many", 2, "--steps"),
        ("train CartPole-v1 --set gamma", 2, "NAME=VALUE"),
        ("train CartPole-v1 --set gama=0.9", 1, "gama"),
        ("train CartPole-v1 --save missing/a.krl", 1, "folder"),
        ("train CartPole-v1 --plot a.doc", 1, ".png"),
        ("evaluate missing.krl CartPole-v1", 1, "missing.krl"),
        ("info my_rig.py", 1, "not an onlinekrl checkpoint"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, command, status, cause):
    (line,) = run(command, status).splitlines()
    assert cause in line
    assert not list(Path().glob("*.krl"))
