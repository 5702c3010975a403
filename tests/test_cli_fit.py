import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import onlinekrl as krl
from onlinekrl.cli import main

COLUMNS = ["--state", "pos,vel", "--action", "u", "--reward", "r"]


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """A double integrator under a bang-bang controller that explores."""
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), []
    for episode in range(20):
        pos, vel = rng.uniform(-1, 1, 2)
        for _ in range(50):
            u = rng.integers(-1, 2) if rng.random() < 0.3 else -np.sign(pos + vel)
            rows.append((episode, pos, vel, u, u + rng.normal(0, 0.05), -abs(pos)))
            pos, vel = pos + 0.1 * vel, vel + 0.1 * u
    np.savetxt("rig.csv", rows, delimiter=",", header="episode,pos,vel,u,volts,r")
    return tmp_path / "rig.csv"


def fit(capsys, *arguments):
    assert main(["fit", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_saves_what_python_would_fit(capsys):
    report = fit(capsys, "rig.csv", *COLUMNS, "--set", "gamma=0.9")
    data, agent = krl.Transitions.from_csv("rig.csv", ["pos", "vel"], "u", "r"), krl.KLSPI(2, (-1, 0, 1), gamma=0.9)
    result = agent.fit(data)
    assert (report["transitions"], report["episodes"], report["actions"]) == (980, 20, [-1, 0, 1])
    assert (report["converged"], report["iterations"]) == (result.converged, result.iterations)
    saved = krl.load(report["saved"])
    assert_array_equal(saved.values(data.obs), agent.values(data.obs))
    assert saved.act([[0.5, 0.3], [-0.5, -0.3]]).tolist() == [-1, 1]


def test_logs_are_merged_rounded_and_split_on_request(capsys, log):
    log.with_name("torn.csv").write_text(log.read_text() + "19,ERR,0,0,0,0\n")
    rounding = ["--action", "volts", "--levels", "-1,0,1,5", "--nearest"]
    report = fit(capsys, "rig.csv", "torn.csv", "--state", "pos", "vel", "--reward", "r", *rounding, "--split")
    assert (report["transitions"], report["missing_actions"]) == (1960, [5])
    assert "torn.csv, row 1002" in report["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--action", "volts"], "--levels"),
        (["--action", "volts", "--levels", "-1,0,1"], "row 2: the action"),
        (["--reward", "cost"], "no column 'cost'"),
        (["--save", "./rig.csv"], "would overwrite the log"),
        (["--encoding", "martian"], "martian"),
    ],
)
def test_a_failure_is_named_and_writes_nothing(capsys, log, arguments, message):
    before = log.read_bytes()
    assert main(["fit", "rig.csv", *COLUMNS, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert (list(log.parent.iterdir()), log.read_bytes()) == ([log], before)


def test_levels_that_leave_no_choice_are_refused(capsys, log):
    assert main(["fit", "rig.csv", *COLUMNS, "--levels", "-12,0,12", "--nearest"]) == 1
    assert "every action in the logs is 0.0, once rounded to --levels" in capsys.readouterr().err
    assert list(log.parent.iterdir()) == [log]


def test_info_says_what_was_fitted(capsys):
    report = fit(capsys, "rig.csv", *COLUMNS)
    assert main(["info", report["saved"], "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert (info["has_policy"], info["transitions_in_memory"]) == (True, 980)
    assert (info["centers"], info["gamma_in_use"]) == (report["centers"], report["gamma"])
