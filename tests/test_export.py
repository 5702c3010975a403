import ctypes
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from headers import InC, build
from learners import LEVELS, feed, fingerprint
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl.cli import main

DRIVER = """
#include "policy.h"
#include "policy.h"
void run(long count, const policy_real *obs, policy_real *actions) {
    for (long k = 0; k < count; k++) policy_act(obs + k * policy_N_INPUTS, actions + k * policy_ACTION_SIZE);
}
"""
COST = krl.QuadraticCost(1, 0.1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_c(agent, states, driver=DRIVER, **options):
    krl.export_c(agent, "policy.h", **options)
    states = np.array(states, options.get("dtype", float))
    actions = np.full((len(states), np.size(agent.actions[0])), np.nan, states.dtype)
    run = ctypes.CDLL(build(driver, "-shared", "-fPIC")).run
    run(ctypes.c_long(len(states)), *(ctypes.c_void_p(array.ctypes.data) for array in (states, actions)))
    return actions


def states(n_inputs=2):
    """10,000: in the data, around it, and up to 1e100 away in some or all of the inputs."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (10_000, n_inputs))
    x[5000:7000] *= 10 ** rng.uniform(0, 2, (2000, 1))
    x[7000:9000] *= 10 ** rng.uniform(0, 12, (2000, n_inputs))
    x[9000:] *= 10 ** rng.uniform(-100, 100, (1000, n_inputs))
    x[0], x[1] = 0.0, 1e100
    return x


def check(agent):
    x = states(agent.n_inputs)
    if agent.options["periods"]:  # Rounding takes the phase of an angle that is far larger.
        x[:, 0] = np.fmod(x[:, 0], 1e4)
    expected = agent.act(x).reshape(len(x), -1)
    assert_allclose(in_c(agent, x), expected, rtol=2e-7 if expected.dtype == np.float32 else 1e-9, atol=1e-9)
    return expected


def regulate(agent, steps=1500):
    """Learn on a leaky double integrator, where the best action depends on the state."""
    rng = np.random.default_rng(1)
    for t in range(steps):
        if t % 30 == 0:
            x = rng.uniform(-1, 1, 2)
            action = agent.start(x)
        u = np.ravel(action)
        x = 0.95 * x + [0.2 * x[1] + 0.05 * u[1:].sum(), 0.2 * u[0]]
        action = agent.step(x, -x @ x, False, t % 30 == 29)
    return agent


@pytest.mark.parametrize("options", [{}, {"periods": [1.5, None]}, {"capacity": 20}], ids=["plain", "periodic", "full"])
def test_c_gives_what_act_does(controller, options):
    agent = regulate(controller(**options))
    before = fingerprint(agent)
    assert len(np.unique(check(agent))) > 1
    assert fingerprint(agent) == before


@pytest.mark.filterwarnings("ignore:this agent has no policy yet")
def test_an_agent_that_has_seen_little_or_nothing(controller):
    agent = controller()
    check(agent)
    feed(agent, 3)
    check(agent)


PAIRS = [[0.5, -1.0], [0.0, 0.0], [-0.7, 1.0], [0.7, 1 / 3]]
WIDE = np.float32([1.0, 0.3])
VARIANTS = {
    "unnormalised": lambda: krl.TrueOnlineSarsa(2, LEVELS, normalize=False, cutoff=0.0, seed=0),
    "large": lambda: krl.TrueOnlineSarsa(2, PAIRS, width=0.02, capacity=2048, seed=0),
    "one action": lambda: krl.TrueOnlineSarsa(2, [0.25], seed=0),
    "matern": lambda: krl.KLSPI(2, PAIRS, kernel="matern", seed=0),
    "extrapolating": lambda: krl.KLSPI(2, LEVELS, **krl.KLSPI.paper_options(0.8), refit_every=750, seed=0),
    "two means": lambda: krl.ActorCritic(2, -WIDE, 2 * WIDE, seed=0),
    "unbounded": lambda: krl.TrueOnlineDHP(2, [-np.inf] * 2, [np.inf] * 2, cost=COST, seed=0),
    "kernels alone": lambda: krl.TrueOnlineDHP(2, -WIDE, WIDE, cost=COST, affine=False, seed=0),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_options_that_change_the_policys_form(variant):
    check(regulate(VARIANTS[variant]()))


def test_dhp_tracks_a_set_point_given_in_c():
    agent = regulate(krl.TrueOnlineDHP(2, -5, 5, cost=COST, setpoint=[0.3, 0.1], seed=0))
    check(agent)
    call = "policy_track(obs + k * policy_N_INPUTS, (const double[]){-0.4, -0.1},"
    tracked = in_c(agent, states(), DRIVER.replace("policy_act(obs + k * policy_N_INPUTS,", call))
    agent.setpoint = [-0.4, -0.1]
    assert_allclose(tracked, check(agent), atol=1e-9)


def test_what_act_refuses_gets_the_fallback(controller):
    agent, bad = regulate(controller(), 300), [[np.nan, 0], [0, np.nan], [np.inf, 0], [0, -2e100]]
    assert_array_equal(in_c(agent, bad), 0.0)
    assert_array_equal(in_c(agent, bad, fallback=-1), -1.0)
    for wrong in (7, np.nan, [0, 0]):
        with pytest.raises(ValueError, match="fallback must be"):
            krl.export_c(agent, "policy.h", fallback=wrong)


def test_two_headers_share_a_program_and_call_only_the_maths_library(controller):
    for name in ("policy", "NAME_Policy"):
        krl.export_c(regulate(controller(), 300), f"{name}.h", name)
    source = DRIVER + '#include "NAME_Policy.h"\nvoid other(const double *x, double *u) { NAME_Policy_act(x, u); }\n'
    listing = subprocess.check_output(["nm", "-Pu", build(source, "-c", "-fno-stack-protector")], text=True)
    called = {line.split()[0].strip("_") for line in listing.splitlines()}
    assert called <= {"exp", "sqrt", "sin", "cos", "sincos", "fma", "fmin", "fmax", "rint"}
    with pytest.raises(AssertionError, match="test for NaN"):
        build(source, "-c", "-ffast-math")


@pytest.mark.parametrize("options", [{}, {"periods": [1.5, None]}], ids=["plain", "periodic"])
def test_float32_gives_nearly_what_act_does(controller, options):
    agent, x = regulate(controller(**options)), states()[:6000]
    x[1] = 9e14
    found = in_c(agent, x, dtype="float32")
    assert np.isfinite(found).all()
    assert np.isclose(found, agent.act(x).reshape(len(x), -1), atol=1e-3).mean() > 0.995


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_stateful_calls_hold_the_last_action_at_a_bad_reading(controller, dtype):
    agent = regulate(controller())
    c, agent.learning = InC(agent, dtype, fallback=-1), False
    assert (c.start([np.nan, 0.0]), c.accepted) == (-1.0, False)
    assert (c.start([np.inf, 0.0], applied=[1.0]), c.accepted) == (1.0, False)
    path = np.linspace([-0.8, -0.8], [0.8, 0.8], 20)
    for t, obs in enumerate(path):
        action = c.step(obs) if t else c.start(obs)
        assert c.accepted
        assert_allclose(action, agent.step(obs, 0.0) if t else agent.start(obs), atol=1e-3)
        for bad in ({"obs": [0.0, np.nan]}, {"obs": obs, "applied": [np.nan]}, {"obs": obs, "setpoint": [np.inf, 0]}):
            assert (c.step(**bad), c.accepted) == (action, False)


def test_single_precision_constants_are_right_or_refused():
    agent, flag = regulate(krl.TrueOnlineSarsa(2, LEVELS, seed=0), 300), "-fsingle-precision-constant"
    krl.export_c(agent, "policy.h")
    with pytest.raises(AssertionError, match="export_as_float32"):
        build(DRIVER, "-c", flag)
    c = InC(agent, "float32", flags=[flag])
    c.start([np.inf, 0.0])
    assert not c.accepted


PROGRAM = """
#include "policy.h"
volatile float sensor, valve;
int main(void) {
    static policy_state state;
    for (;;) {
        float obs[policy_N_INPUTS] = {sensor, sensor}, action[policy_ACTION_SIZE];
        if (!policy_step(&state, obs, obs, 0, action)) policy_start(&state, obs, 0, action, action);
        valve = action[0];
        policy_act(obs, action);
        valve = action[0];
    }
}
"""
CHIPS = {
    "arm-none-eabi": "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 --specs=nosys.specs",
    "avr": "-mmcu=atmega2560",
}


@pytest.mark.parametrize("chip", CHIPS)
def test_float32_links_for_a_microcontroller_without_doubles(controller, chip):
    if not shutil.which(f"{chip}-gcc"):
        pytest.skip(f"{chip}-gcc is not installed")
    krl.export_c(regulate(controller(periods=[6.0, None])), "policy.h", dtype=np.float32)
    program = build(PROGRAM, *CHIPS[chip].split(), compiler=f"{chip}-gcc")
    symbols = subprocess.check_output([f"{chip}-nm", program], text=True)
    assert not re.findall(r"__aeabi_(?:d\w+|\w+2d)|__\w+df\d?\b", symbols)
    assert not re.search(r" [dD] policy_(centers|weights)", symbols), "the large tables must stay out of RAM"


def test_what_float32_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="dtype must be"):
        krl.export_c(krl.TrueOnlineSarsa(2, 3), "policy.h", dtype="float16")
    with pytest.raises(ValueError, match="too large for float32"):
        krl.export_c(krl.TrueOnlineSarsa(2, [0.0, 1e50]), "policy.h", dtype="float32")
    assert not os.listdir()


@pytest.mark.parametrize("name", ["", "2fast", "my-policy", "a b", "int", "régler", "x;*/", "ok\n", None])
def test_a_name_that_is_no_identifier_is_refused(name):
    with pytest.raises(ValueError, match="C identifier"):
        krl.export_c(krl.TrueOnlineSarsa(2, 3), "policy.h", name)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: krl.TrueOnlineTD(2), "chooses actions"),
        (lambda: krl.KLSPI(2, 3, kernel=lambda a, b: np.exp(-np.abs(a[:, None] - b).sum(2))), "kernel of your own"),
        (lambda: krl.KLSPI(2, 3, controller=lambda x: 0), "fit it first"),
    ],
)
def test_what_has_no_c_form_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        krl.export_c(make(), "policy.h")
    assert not os.listdir()


def test_the_command_writes_the_same_header_and_overwrites_nothing_unasked(controller, capsys, tmp_path):
    agent = regulate(controller(), 300)
    agent.save("agent.krl")
    size = krl.export_c(agent, "rig.h", "rig", fallback=-1, dtype="float32")
    assert main(["export", "agent.krl", "--name", "rig", "--fallback", "-1", "--dtype", "float32", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["header"], report["function"], report["data_bytes"]) == ("rig-2.h", "rig_act", size)
    assert (tmp_path / "rig-2.h").read_text() == (tmp_path / "rig.h").read_text()
    assert main(["export", "agent.krl", "agent.krl"]) == 1
    assert fingerprint(krl.load("agent.krl")) == fingerprint(agent)
