import collections
import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import gymnasium as gym
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import threadpoolctl
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import onlinekrl as krl
from onlinekrl.cli import main
from onlinekrl.sweeps.trial import opened

SMALL = {"seeds": 2, "steps": 600, "points": 2, "episodes": 2, "jobs": 1}
COMMAND = ["sweep", "CartPole-v1", "--seeds=2", "--steps=600", "--points=2", "--episodes=2", "--jobs=1", "--quiet"]
ROOT = str(Path(krl.__file__).parents[1])


def python(*arguments, folder):
    environment = os.environ | {"PYTHONPATH": ROOT}
    return subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )


def mixed(**changes):
    envs = {"gym": "CartPole-v1", "compiled": krl.plants.inverted_pendulum()}
    return krl.sweep(["sarsa", krl.KLSPI], envs, {"gamma": [0.9, 0.95]}, max_steps=200, **SMALL | changes)


@pytest.fixture(scope="module")
def serial():
    return mixed()


def test_each_row_is_what_train_and_evaluate_give(serial):
    assert len(serial.table) == 2 * 2 * 2 * 2 * 2 and serial.failures.empty
    for row in serial.table.query("agent == 'sarsa'").itertuples():
        env = gym.make("CartPole-v1") if row.env == "gym" else krl.plants.inverted_pendulum()
        agent = krl.TrueOnlineSarsa.for_env(env, gamma=row.gamma, seed=row.seed)
        history = krl.train(agent, env, row.steps, row.seed)
        assert row.score == krl.evaluate(agent, env, 2, row.seed + 1_000_000, 200).mean()
        assert row.centers == agent.n_centers
        assert_allclose(row.training_return, pd.Series(history.returns[history.steps > row.steps - 300]).mean())


def test_processes_give_identical_results(serial):
    assert_frame_equal(mixed(jobs=2).table, serial.table, check_exact=True)


def test_a_dask_cluster_gives_identical_results(serial, tmp_path, capsys):
    from distributed import Client, LocalCluster

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", **quiet) as cluster, Client(cluster):
        with joblib.parallel_config(backend="dask"):
            assert_frame_equal(mixed(jobs=-1).table, serial.table, check_exact=True)
        before = cluster.scheduler.n_tasks
        assert before > 0
        remote = ["--jobs=-1", "--dask", cluster.scheduler_address, "--folder", str(tmp_path / "remote")]
        assert main([*COMMAND, *remote]) == 0
        assert cluster.scheduler.n_tasks > before
    assert main([*COMMAND, "--folder", str(tmp_path / "local")]) == 0
    assert (tmp_path / "remote/table.csv").read_text() == (tmp_path / "local/table.csv").read_text()


@pytest.mark.parametrize("made", [False, True], ids=["plant", "function"])
def test_a_worker_compiles_a_scripts_plant_once_unless_it_changes(made, monkeypatch):
    def address(push):
        def reset(x, p, rng):
            x[0] = 0.0

        def step(x, u, p, rng):
            x[0] += push * u[0]
            return x[0], False

        plant = krl.Plant(reset=reset, step=step, n_states=1, actions=2)
        with opened(cloudpickle.loads(cloudpickle.dumps((lambda: plant) if made else plant))) as arrived:
            return arrived.simulate().info["step"]

    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    assert address(1.0) != address(1.0)  # The caller's own functions are taken as they are.
    monkeypatch.setattr("multiprocessing.parent_process", object)
    assert address(1.0) == address(1.0) == address(1.0) != address(2.0)


def test_threads_share_one_blas_limit_and_the_callers_comes_back():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    def make(env, seed):
        together.wait(60)
        if seed:  # The first run is over by the time that this one looks.
            time.sleep(0.3)
        seen.append(threads())
        return krl.TrueOnlineSarsa.for_env(env, seed=seed)

    seen, together = [], threading.Barrier(2)
    with threadpoolctl.threadpool_limits(2), joblib.parallel_config(backend="threading"):
        krl.sweep(make, "CartPole-v1", **SMALL | {"jobs": 2, "steps": 10})
        assert seen == [{1}, {1}] and threads() == {2}


def test_a_change_behind_a_cache_or_in_a_deque_is_noticed(tmp_path):
    def resumed(force, steps):
        cached, queue = functools.cache(lambda: force), collections.deque([steps])
        env = {"car": lambda: krl.plants.mountain_car(force=cached(), max_steps=queue[0])}
        return krl.sweep("sarsa", env, folder=tmp_path, **SMALL).resumed

    assert [resumed(0.001, 50), resumed(0.001, 50), resumed(0.002, 50), resumed(0.001, 60)] == [0, 2, 0, 0]


def test_the_bands_are_students_intervals():
    result = krl.sweep("sarsa", "CartPole-v1", {"width": [None, (1.0, 1.0, 0.1, 1.0)]}, **SMALL | {"seeds": 5})
    summary = result.summary(0.9)
    assert summary["setting"].tolist() == ["width=None", "width=(1.0, 1.0, 0.1, 1.0)"]
    axes = result.plot(confidence=0.9).axes[0]
    for row, band in zip(summary.itertuples(), axes.collections, strict=True):
        scores = result.table.query("steps == 600 and setting == @row.setting")["score"]
        interval = scipy.stats.ttest_1samp(scores, 0).confidence_interval(0.9)
        assert_allclose([row.seeds, row.mean, row.low, row.high], [5, scores.mean(), *interval])
        corners = band.get_paths()[0].vertices
        assert_allclose(np.unique(corners[corners[:, 0] == 600, 1]), interval)


def test_a_run_that_raises_or_kills_its_worker_loses_no_other():
    def fragile(env, seed):
        if seed == 1:
            raise ZeroDivisionError("no luck")
        if seed == 2:
            os._exit(1)
        return krl.TrueOnlineSarsa.for_env(env, seed=seed)

    with pytest.warns(RuntimeWarning, match="2 of 5 runs failed"):
        result = krl.sweep({"sarsa": fragile}, "CartPole-v1", **SMALL | {"seeds": 5, "jobs": 2})
    assert result.failures["seed"].tolist() == [1, 2]
    assert result.failures["error"][0].startswith("ZeroDivisionError: no luck")
    assert "fragile" in result.failures["traceback"][0]
    assert_frame_equal(result.table, krl.sweep("sarsa", "CartPole-v1", **SMALL | {"seeds": [0, 3, 4]}).table)


def test_only_what_is_new_or_changed_runs_again(tmp_path):
    def resumed(force=0.001, lam=(0.5,), **changes):
        result = krl.sweep(
            "sarsa", lambda: krl.plants.mountain_car(force=force), {"lam": lam}, folder=tmp_path, **SMALL | changes
        )
        return result.resumed

    assert [resumed(), resumed(), resumed(seeds=3), resumed(lam=(0.0, 0.5))] == [0, 2, 2, 2]
    assert [resumed(force=0.002), resumed(steps=601), resumed(options={"gamma": 0.9})] == [0, 0, 0]
    for path in tmp_path.iterdir():
        path.write_text("{")
    with pytest.raises(ValueError, match="damaged"):
        resumed()


def test_a_system_is_recognised_whatever_python_control_named_it(tmp_path):
    control = pytest.importorskip("control")
    from onlinekrl.control import SystemEnv

    def resumed(pole):
        env = SystemEnv(control.ss(pole, 1, 1, 0), -1, 1, reward=lambda y, u: -(y**2), start=1, dt=0.1)
        return krl.sweep("sarsa", env, folder=tmp_path, **SMALL | {"steps": 20}).resumed

    assert [resumed(-1), resumed(-1), resumed(-2)] == [0, 2, 0]


def test_functions_are_recognised_in_another_process(tmp_path):
    code = f"""
import control, onlinekrl as krl, sys
from onlinekrl.control import SystemEnv
lag = control.ss(-1, 1, 1, 0)
envs = [krl.plants.mountain_car(), lambda: SystemEnv(lag, -1, 1, reward=lambda y, u: -weight * y**2, start=1, dt=0.1)]
for weight in sys.argv[1:]:
    weight = float(weight)
    print(krl.sweep("sarsa", envs, folder="runs", **{SMALL}).resumed)
"""
    assert python("-c", code, "1", folder=tmp_path).communicate()[0].split() == ["0"]
    assert python("-c", code, "1", "2", folder=tmp_path).communicate()[0].split() == ["4", "2"]


RIG = """
import os, time, gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Rig(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        while seed == 2 and os.path.exists("stuck"):
            time.sleep(0.05)
        return super().reset(seed=seed)

gym.register("Rig-v0", Rig, max_episode_steps=500)
"""


def test_an_interrupted_command_resumes(tmp_path):
    (tmp_path / "rig.py").write_text(RIG)
    (tmp_path / "stuck").touch()
    command = ["-m", "onlinekrl", "sweep", "rig:Rig-v0", *COMMAND[2:], "--seeds=4", "--jobs=2", "--json"]
    process, deadline = python(*command, folder=tmp_path), time.monotonic() + 300
    while len(list(tmp_path.glob("*/runs/*.json"))) < 3 and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    report = json.loads(process.communicate()[0])
    assert process.returncode == 130
    (tmp_path / "stuck").unlink()
    report = json.loads(python(*command, *report["resume_with"].split(), folder=tmp_path).communicate()[0])
    assert report["resumed_runs"] == 3
    expected = krl.sweep("sarsa", "CartPole-v1", **SMALL | {"seeds": 4}).table
    columns = ["seed", "steps", "score", "training_return", "centers"]
    assert_frame_equal(pd.read_csv(tmp_path / report["table"])[columns], expected[columns])


def test_the_command_takes_a_cost_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    servo, cost = "onlinekrl.envs:KernelServo-v0", "cost=onlinekrl.plants:SERVO_COST"
    assert main(["sweep", servo, *COMMAND[2:], "--agent=dhp", "--set", cost, "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["scores"]
    expected = krl.sweep("dhp", servo, options={"cost": krl.plants.SERVO_COST}, **SMALL)
    assert row["mean"] == expected.summary()["mean"].item()


def test_the_command_reports_failures_and_keeps_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*COMMAND, "--vary", "lam=0.5,7", "--vary", "trace=dutch,accumulating", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [row["setting"] for row in report["scores"]] == ["lam=0.5, trace=dutch", "lam=0.5, trace=accumulating"]
    assert len(report["failed"]) == 4 and "lam must be" in report["failed"][0]["error"]
    assert len(pd.read_csv(report["table"])) == 8 and Path(report["plot"]).read_bytes().startswith(b"\x89PNG")
    assert main([*COMMAND, "--set", "gama=0.9"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
    assert os.listdir() == ["CartPole-v1-sweep"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": "sars"}, "agent must be one of"),
        ({"agent": "dhp"}, "learns from a cost"),
        ({"agent": krl.TrueOnlineDHP}, "learns from a cost"),
        ({"agent": krl.TrueOnlineTD}, "control learner"),
        ({"env": "NoSuch-v0"}, "cannot make"),
        ({"settings": {"lam": 0.5}}, "list of values"),
        ({"settings": {"lam": []}}, "nothing to try"),
        ({"settings": {"seed": [1, 2]}}, "sweep's own"),
        ({"seeds": [1, 1]}, "two values"),
        ({"settings": {name: range(100) for name in "abcdef"}}, "over the limit"),
        ({"jobs": 0}, "jobs must be"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_writes(changes, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        krl.sweep(**{"agent": "sarsa", "env": "CartPole-v1", "folder": tmp_path / "runs"} | changes)
    assert not os.listdir(tmp_path)


def test_a_missing_library_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main([*COMMAND, "--dask", "unused"]) == 1
    assert "onlinekrl[dask]" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "joblib", None)
    with pytest.raises(ImportError, match=r"onlinekrl\[sweep\]"):
        krl.sweep("sarsa", "CartPole-v1")
