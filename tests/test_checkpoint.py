"""Checkpoint files: damaged, foreign, newer and interrupted."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from learners import feed, fingerprint

import onlinekrl as krl
from onlinekrl.agent import checkpoint


@pytest.fixture
def agent():
    agent = krl.TrueOnlineSarsa(2, np.float32([[0.1], [0.7]]), capacity=16, periods=[None, 2.0], width=np.r_[0.2, 0.3])
    feed(agent, 100)
    return agent


@pytest.fixture
def path(agent, tmp_path):
    agent.save(tmp_path / "agent")
    return tmp_path / "agent"


def test_options_and_action_types_survive(agent, path):
    assert repr(krl.load(path)) == repr(agent)
    assert krl.load(path).act([0, 0]).dtype == np.float32


def test_damage_is_reported_or_harmless(agent, path):
    good, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for position in rng.integers(len(good), size=150):
        path.write_bytes(good[:position] + bytes([good[position] ^ 1 << rng.integers(8)]) + good[position + 1 :])
        try:
            assert fingerprint(krl.load(path)) == fingerprint(agent)
        except krl.CheckpointError:
            refused += 1
        path.write_bytes(good[:position])
        with pytest.raises(krl.CheckpointError, match="damaged"):
            krl.load(path)
    assert refused > 100


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_foreign_file_is_refused_and_never_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    (tmp_path / "pickle").write_bytes(pickle.dumps(trap))
    np.savez(tmp_path / "objects.npz", header=np.array([trap]))
    np.savez(tmp_path / "arrays.npz", weights=np.zeros(3))
    for name in ("pickle", "objects.npz", "arrays.npz"):
        with pytest.raises(krl.CheckpointError, match="not an onlinekrl checkpoint"):
            krl.load(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_a_newer_file_says_to_upgrade(path):
    checkpoint.write(path, checkpoint.read(path)._replace(version=checkpoint.VERSION + 1))
    with pytest.raises(krl.CheckpointError, match=r"newer.*upgrade"):
        krl.load(path)


@pytest.mark.parametrize(("change", "message"), [({"capacity": 10**12}, "capacity"), ({"capacity": 99}, "wrong form")])
def test_a_header_that_does_not_fit_its_arrays_is_refused(path, change, message):
    snapshot = checkpoint.read(path)
    checkpoint.write(path, snapshot._replace(options=snapshot.options | change))
    with pytest.raises(krl.CheckpointError, match=message):
        krl.load(path)


def test_load_takes_functions_but_not_new_options(path):
    with pytest.raises(TypeError, match="gamma"):
        krl.load(path, gamma=0.5)


def test_a_failed_save_keeps_the_earlier_file_and_leaves_no_litter(agent, path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    good = path.read_bytes()
    feed(agent, 10)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="space"):
        agent.save(path)
    assert path.read_bytes() == good
    assert list(path.parent.iterdir()) == [path]


def test_a_bad_destination_is_named(agent, tmp_path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        agent.save(tmp_path / "missing" / "agent.krl")
    with pytest.raises(IsADirectoryError):
        agent.save(tmp_path)


FOLDER = Path(__file__).parent / "checkpoints"
OLD_DYNA = FOLDER / "1" / "dyna.krl"
FILES = [file for file in sorted(FOLDER.glob("*/*.krl")) if "dhp" not in file.name]  # See test_dhp_migration.py.


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_file_of_each_released_version_opens_whole_and_learns_on(file):
    agent, stored = krl.load(file), checkpoint.read(file).arrays
    arrays = agent._arrays()
    if isinstance(agent, krl.KernelDyna):
        terminals = arrays.pop("experience.terminals").swapaxes(1, 2).reshape(64, -1)
        ended = arrays["experience.ends.info"]["terminated"]
        np.testing.assert_array_equal(terminals[terminals[:, 0] == 0, 1:], arrays["experience.ends.after"][ended])
        for ring in ("experience.steps", "experience.ends", "fit.filter.steps"):
            info, states = (
                arrays.pop(f"{ring}.info"),
                {side: arrays.pop(f"{ring}.{side}") for side in ("before", "after")},
            )
            arrays[ring] = {field: info[field] for field in info.dtype.names} | states
    added = ("trial.", "experience.survived.", "ending.limits", "world.blur", "fit.draft.blur") * (file == OLD_DYNA)
    assert {name for name in arrays if not name.startswith(added)} == stored.keys()
    for name, array in stored.items():
        for field in array.dtype.names or [...]:
            np.testing.assert_array_equal(arrays[name][field], array[field])
    assert np.isfinite(feed(agent, 50, seed=1, start=False)).all()


def test_an_old_dyna_keeps_its_planner_as_the_policy_until_that_is_champion():
    agent = krl.load(OLD_DYNA)
    planner, steps = agent._core.planner.learner, int(agent._core.planner.learner.info["steps"])
    agent._core.info["doubted"] = False
    assert agent._core.policy is planner and agent.n_centers > 0
    agent.plan(60_000)
    assert agent._core.policy is agent._core.trial.champion
    assert agent._core.policy.info["steps"] > steps + 20_000


@pytest.mark.parametrize(("file", "names"), [(OLD_DYNA, ("info", "ending", "experience", "planner.info"))])
def test_damage_to_an_old_file_is_not_migrated_away(tmp_path, file, names):
    snapshot, path = checkpoint.read(file), tmp_path / "agent"
    for name, array in (item for item in snapshot.arrays.items() if item[0].startswith(names)):
        rest = {other: value for other, value in snapshot.arrays.items() if other != name}
        for arrays in (rest, rest | {name: np.repeat(array, 2, axis=0)}, rest | {name: np.zeros(array.shape, "i2")}):
            checkpoint.write(path, snapshot._replace(arrays=arrays))
            with pytest.raises(krl.CheckpointError, match="damaged"):
                krl.load(path)
