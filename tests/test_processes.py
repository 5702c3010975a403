"""What only fresh processes show: imports, the compile cache, forking and being killed."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from learners import feed

import onlinekrl as krl

PACKAGE = Path(krl.__file__).parent
FIRST_ACTION = """
import sys, numba.core.event as event
with event.install_recorder("numba:compile") as compiled:
    import onlinekrl as krl
    krl.TrueOnlineSarsa(2, 3).start([0.0, 0.0])
print(len(compiled.buffer), *(name for name in ("matplotlib", "gymnasium", "pandas", "tqdm") if name in sys.modules))
"""
CAR_STEP = """
import numpy as np, onlinekrl as krl
car = krl.plants.mountain_car().simulate(0)
krl.plants.simulation.reset(car)
print(car.x[0])
"""
CACHED_LOOP = """
import numba, onlinekrl as krl
@numba.njit(cache=True)
def loop(state):
    krl.jit.start(state, (0.0,))
    krl.jit.step(state, (1.0,), 1.0)
agent = krl.TrueOnlineSarsa(1, 2)
loop(agent.state)
print(agent.n_steps)
"""


def python(code, folder=PACKAGE.parent, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "PYTHONPATH")}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(command, cwd=folder, env=inherited | variables, text=True).strip()


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "onlinekrl", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_only_the_first_process_compiles_and_nothing_heavy_is_imported(installed):
    assert int(python(FIRST_ACTION, installed)) > 0
    cache = {path: path.stat().st_mtime_ns for path in installed.rglob("*.nb?")}
    assert [python(FIRST_ACTION, installed) for _ in range(2)] == ["0", "0"]
    assert {path: path.stat().st_mtime_ns for path in installed.rglob("*.nb?")} == cache


def test_an_edited_callee_is_not_served_stale(installed):
    before, callee = float(python(CAR_STEP, installed)), installed / "onlinekrl/native/random.py"
    callee.write_text(callee.read_text().replace("return low + ", "return 10 + low + "))
    assert float(python(CAR_STEP, installed)) == pytest.approx(before + 10)


def test_it_works_with_nowhere_to_keep_a_cache(installed):
    for folder in [path.parent for path in installed.rglob("__init__.py")]:
        (folder / "__pycache__").touch()  # A file in the way stops even root.
    assert -0.6 <= float(python(CAR_STEP, installed, HOME=os.devnull, XDG_CACHE_HOME=os.devnull)) <= -0.4


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nbc", lambda data: data[:100]),
        ("*.nbi", lambda data: b""),
        ("*.nbc", lambda data: data[:300] + bytes(999) + data[1299:]),
    ],
    ids=["cut short", "empty", "zeroed"],
)
def test_a_damaged_cache_is_compiled_again(installed, pattern, damage):
    expected, damaged = (
        python(CAR_STEP, installed),
        {path: damage(path.read_bytes()) for path in installed.rglob(pattern)},
    )
    for path, data in damaged.items():
        path.write_bytes(data)
    assert python(CAR_STEP, installed) == expected
    assert damaged and all(path.read_bytes() != data for path, data in damaged.items())


def test_an_upgrade_makes_a_users_cached_loop_compile_again(installed):
    (installed / "mine.py").write_text(CACHED_LOOP)
    assert python("import mine", installed) == "1"
    protocol = installed / "onlinekrl/agent/protocol.py"
    protocol.write_text(protocol.read_text().replace("START, STEP, ACT,", "START, ACT, STEP,"))
    assert python("import mine", installed) == "1"
    for path in installed.glob("onlinekrl/**/*.py"):  # The loop's cache names this class.
        path.write_text(path.read_text().replace("Buffers", "Renamed"))
    assert python("import mine", installed) == "1"


def test_a_switched_off_compiler_is_named():
    code = "import onlinekrl as krl\ntry: {}\nexcept RuntimeError as error: print(error)"
    for job in ("krl.KLSPI(2, 3)", "krl.plants.mountain_car().simulate()"):
        assert "NUMBA_DISABLE_JIT" in python(code.format(job), NUMBA_DISABLE_JIT="1")


def test_a_terminal_is_told_once_of_compiling(installed):
    code = (
        "import io, sys\nsys.stderr = io.StringIO()\nsys.stderr.isatty = lambda: {}"
        + CAR_STEP
        + "print(sys.stderr.getvalue())"
    )
    said = [python(code.format(True), installed).splitlines()[1:] for _ in range(2)]
    assert len(said[0]) == 1 and "compiling" in said[0][0] and "once" in said[0][0] and said[1] == []
    assert "compiling" not in python(code.format(False), installed, NUMBA_CACHE_DIR=str(installed / "other"))


def carry_on(agent):
    return feed(agent, 100, seed=1, start=False)


def save_for_ever(agent, path):
    while True:
        agent.save(path)


forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@forking
def test_a_forked_worker_goes_on_learning():
    agent = krl.TrueOnlineSarsa(2, 3, seed=0)
    feed(agent, 100)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(carry_on, (agent,)), carry_on(agent))


@forking
def test_a_process_killed_while_saving_leaves_a_whole_checkpoint(tmp_path):
    agent, path = krl.TrueOnlineSarsa(2, 3, capacity=16_384, seed=0), tmp_path / "agent.krl"
    feed(agent, 100)
    agent.save(path)
    for delay in np.linspace(0.01, 0.08, 12):
        saver = multiprocessing.get_context("fork").Process(target=save_for_ever, args=(agent, path))
        saver.start()
        time.sleep(delay)
        saver.kill()
        saver.join()
        assert krl.load(path).n_steps == 100
