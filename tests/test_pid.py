"""The PID controller, against its textbook form."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import onlinekrl as krl
from onlinekrl.pid import pid_act, pid_follow

READINGS = np.random.default_rng(0).normal(size=(50, 3)).cumsum(axis=0)


def test_it_is_the_textbook_law():
    kp, ti, td, dt, y = -2.0, 3.0, 4.0, 0.5, READINGS[:, 0]
    pid, error, lag = krl.PID(kp, ti=ti, td=td, dt=dt, setpoint=1.5, bias=7.0), 1.5 - y, td / 10
    slope = lfilter([1.0, -1.0], [lag + dt, -lag], y - y[0])  # s / (1 + lag s), by backward differences.
    expected = 7.0 + kp * (error + (error.cumsum() - error) * dt / ti - td * slope)
    assert_allclose([pid(reading)[0] for reading in y], expected)


def test_a_new_set_point_does_not_kick_the_derivative():
    pid = krl.PID(2.0, td=50.0, setpoint=0.0)
    pid(0.0)
    pid.setpoint = 1.0
    assert pid(0.0) == 2.0


@pytest.mark.parametrize("kp", [1.0, -1.0])
def test_it_leaves_a_limit_as_soon_as_the_error_turns(kp):
    pid = krl.PID(kp, ti=5.0, low=-3.0, high=3.0, setpoint=1.0)
    for _ in range(1000):
        action = pid(0.0)
        pid.track(action.astype(np.float32))
    assert action == 3.0 * kp
    assert abs(pid(1.1)) < 2.2


def test_tracking_gives_no_bump():
    pid = krl.PID(4.0, ti=100.0, low=0.0, high=100.0, setpoint=50.0)
    pid.track(30.0)
    assert pid(10.0) == 30.0
    for _ in range(500):
        pid(10.0)
        pid.track(12.0)
    assert pid(10.0) == pytest.approx(12.0 + 4.0 * 40.0 / 100.0)


def test_tracking_leaves_no_offset_in_a_loop_without_integral_action():
    pid = krl.PID(4.0, setpoint=0.0)
    pid(1.0)
    pid.track(12.0)
    assert pid(0.0) == 0.0


def test_several_loops_are_independent_and_survive_pickling():
    both = krl.PID([1.0, -2.0], ti=[5.0, None], td=[0.0, 2.0], high=4.0, setpoint=[1.0, 2.0], inputs=[2, 0])
    first, second = krl.PID(1.0, ti=5.0, high=4.0, setpoint=1.0), krl.PID(-2.0, td=2.0, high=4.0, setpoint=2.0)
    for obs in READINGS:
        both = pickle.loads(pickle.dumps(both))
        assert_array_equal(both(obs), np.r_[first(obs[2]), second(obs[0])])
    assert repr(both) == "PID(kp=[1, -2], ti=[5, inf], td=[0, 2], dt=1)"


def test_compiled_code_takes_the_same_steps():
    @numba.njit
    def run(loops, setpoint, readings):
        actions = np.empty((len(readings), 1))
        pid_follow(loops, setpoint)
        for t in range(len(readings)):
            pid_act(loops, readings[t], actions[t])
        return actions

    pid = krl.PID(1.0, ti=4.0, td=1.0, inputs=1, setpoint=6.0)
    actions = run(krl.PID(1.0, ti=4.0, td=1.0, inputs=1).loops, np.array([5.0, 6.0, 7.0]), READINGS)
    assert_array_equal(actions, [pid(obs) for obs in READINGS])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ti": 0}, "ti must be positive"),
        ({"td": -1}, "td not negative"),
        ({"dt": 0}, "dt must be"),
        ({"low": 1, "high": 1}, "low must be below high"),
        ({"setpoint": np.nan}, "setpoint must be finite"),
        ({"ti": [1, 2], "td": [1, 2, 3]}, "ti must be one number, or one for each of the 3"),
        ({"ti": [1, 2], "inputs": 0}, "one reading for each"),
        ({"inputs": -1}, "inputs must be from 0"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        krl.PID(1.0, **options)


def test_a_bad_call_changes_nothing():
    with pytest.raises(ValueError, match="no set point"):
        krl.PID(1.0)(0.0)
    pid = krl.PID([1.0, 1.0], ti=2.0, setpoint=1.0)
    before = pid.loops.copy()
    for obs in ([0.0, np.nan], [0.0], [[0.0, 0.0]]):
        with pytest.raises(ValueError, match="obs must be"):
            pid(obs)
    assert_array_equal(pid.loops, before)
