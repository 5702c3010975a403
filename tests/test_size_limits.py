"""What is too large for memory is refused before it is allocated."""

import contextlib
import io
import os
import tracemalloc
import zipfile

import numpy as np
import pytest
from learners import CASES, feed

import onlinekrl as krl
from onlinekrl.agent import checkpoint
from onlinekrl.native import memory

each_learner = pytest.mark.parametrize("case", CASES, ids=str)


@contextlib.contextmanager
def refused(message, within=5e6):
    """The block must raise, having allocated no more than `within` bytes."""
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < within
    finally:
        tracemalloc.stop()


@each_learner
def test_a_capacity_past_the_limit_is_refused(case):
    with refused("capacity"):
        case(capacity=10**9)


@each_learner
def test_the_limit_is_on_all_arrays_together(case, monkeypatch):
    sizes = [array.nbytes for array in case(capacity=2000)._arrays().values()]
    limit = (max(sizes) + sum(sizes)) // 2
    monkeypatch.setattr(memory, "MAX_BYTES", limit)
    with refused("GiB.*lower its capacity", within=limit + 100_000):
        case(capacity=2000)
    assert memory.zeros(limit // 8).size  # The refused learner is no longer counted.


@pytest.mark.parametrize(
    "build",
    [
        lambda: krl.TrueOnlineSarsa(2, 1024, capacity=262_144),
        lambda: krl.ActorCritic(2, 1024, capacity=262_144),
        lambda: krl.KernelDyna(2, 1024, capacity=262_144),
        lambda: krl.KLSPI(256, 2, memory=10_000_000),
        lambda: krl.KLSTD(256, memory=10_000_000),
    ],
)
def test_options_that_are_too_large_only_together_are_refused(build):
    with refused("GiB", within=50e6):
        build()


@pytest.fixture
def path(tmp_path):
    agent = krl.TrueOnlineSarsa(2, 3, capacity=50_000)
    feed(agent, 10)
    agent.save(tmp_path / "agent.krl")
    return tmp_path / "agent.krl"


def test_a_checkpoint_is_judged_by_its_unpacked_size(path, monkeypatch):
    packed = path.with_suffix(".npz")
    with np.load(path) as arrays:
        np.savez_compressed(packed, **arrays)
    assert krl.load(packed).n_steps == 10
    monkeypatch.setattr(checkpoint, "MAX_FILE_BYTES", 10 * packed.stat().st_size)
    with refused("more than the limit"):
        krl.load(packed)


def test_an_array_that_claims_more_than_its_file_holds_is_refused(tmp_path):
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "|u1", "fortran_order": False, "shape": (10**9,)})
    with zipfile.ZipFile(tmp_path / "agent.krl", "w") as archive:
        archive.writestr("header.npy", claim.getvalue())
    with refused("damaged.*shorter than it says"):
        krl.load(tmp_path / "agent.krl")


def test_a_checkpoint_whose_options_ask_too_much_is_refused(path):
    snapshot = checkpoint.read(path)
    options = snapshot.options | {"actions": 1024, "capacity": 262_144}
    checkpoint.write(path, snapshot._replace(options=options, arrays={}))
    with refused("GiB", within=50e6):
        krl.load(path)


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "log.csv").write_text("x,u,r\n0,1,0\n1,0,1\n")
    assert len(krl.Transitions.from_csv(path, "x", "u", "r")) == 1
    return path


def test_a_log_past_the_limit_is_refused_unread(log):
    os.truncate(log, 2**30 + 1)
    with refused("log.csv.*limit of 1 GiB"):
        krl.Transitions.from_csv(log, "x", "u", "r")


def test_a_small_log_of_too_many_empty_cells_is_refused(log):
    log.write_text("x,u,r," + ",".join(f"c{i}" for i in range(3000)) + "\n" + "0,1,0\n" * 100_000)
    with refused("cells, over the limit", within=10e6):
        krl.Transitions.from_csv(log, "x", "u", "r")
