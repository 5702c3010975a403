"""DHP's memory and its user's controller inside python-control."""

import copy

import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tuned import build, trained

import onlinekrl as krl
from onlinekrl.control import frozen_block, learning_block

POLE = np.exp(-1 / 20)
SAMPLES = np.arange(400.0)
SETPOINTS, LOADS = np.where(SAMPLES < 100, 50.0, 62.0), np.where(SAMPLES < 200, 0.0, 8.0)


def lag(delay=5):
    """`plants.dead_time` without noise. Its states are the reading, and the actions on their way."""
    a, b = np.eye(delay + 1, k=1), np.zeros((delay + 1, 2))
    a[0, :2], b[-1, 0], b[0, 1] = (POLE, 1 - POLE), 1.0, 1 - POLE
    return ct.ss(a, b, np.eye(1, delay + 1), 0, dt=1, inputs=["u[0]", "load"], outputs="y[0]")


def closed(block):
    return ct.interconnect([lag(), block], inputs=["r[0]", "load"], outputs=["y[0]", "u[0]"])


def by_hand(agent):
    plant, x, rows = lag(), np.full(6, 50.0), []
    for t, (agent.setpoint, load) in enumerate(zip(SETPOINTS, LOADS, strict=True)):
        u = agent.step(x[:1], 0.0) if t else agent.start(x[:1])
        rows.append((x[0], u[0]))
        x = plant.A @ x + plant.B @ [u[0], load]
    return np.transpose(rows)


def simulated(block):
    start = np.r_[np.full(6, 50.0), np.zeros(block.nstates)]
    return ct.input_output_response(closed(block), SAMPLES, [SETPOINTS, LOADS], start).outputs


@pytest.mark.parametrize("dt", [None, 1])
@pytest.mark.parametrize(("name", "own", "final"), [("dead time", 50.0, 62.0), ("limit", 45.0, 57.0)])
def test_a_frozen_block_takes_the_frozen_steps(name, own, final, dt):
    agent = copy.copy(trained(name))
    agent.setpoint = [own]
    outputs = simulated(frozen_block(agent, dt, setpoint="r"))
    assert_allclose(outputs, by_hand(agent), atol=1e-8)
    assert outputs[0, -1] == pytest.approx(final, abs=0.05 if name == "dead time" else 1.0)


def test_its_linearisation_at_the_set_point_has_the_observer_and_the_integral_action():
    agent = copy.copy(trained("dead time"))
    agent.setpoint = [50.0]
    block = frozen_block(agent, setpoint="r")
    linear = ct.linearize(closed(block), np.r_[np.full(6, 50.0), np.zeros(block.nstates)], [50.0, 0.0])
    assert np.abs(linear.poles()).max() < 1.0
    assert_allclose(linear.dcgain(), [[1.0, 0.0], [1.0, -1.0]], atol=1e-3)


def test_in_continuous_time_it_gives_act():
    agent = krl.TrueOnlineDHP(1, -9.0, 9.0, cost=krl.QuadraticCost(1, 0.1), model=([[0.9]], [[0.1]]), setpoint=[2.0])
    loop = ct.interconnect([ct.ss(-1, 1, 1, 0), frozen_block(agent)], inputs=[], outputs=["y[0]", "u[0]"])
    y, u = ct.input_output_response(loop, np.linspace(0, 5, 11), 0, 0).outputs
    assert_allclose(u, agent.act(y[:, None])[:, 0])
    assert y[-1] == pytest.approx(2.0, abs=0.01)
    assert (ct.linearize(loop, np.zeros(loop.nstates), []).poles().real < 0).all()


def test_what_a_frozen_block_cannot_do_is_said():
    with pytest.raises(ValueError, match="no policy to freeze"):
        frozen_block(build("limit"))
    with pytest.warns(UserWarning, match="needs the past"):
        frozen_block(trained("limit")).output(0, np.zeros(frozen_block(trained("limit")).nstates), [50.0])


class Counting:
    """A PI controller in plain Python, which notes its calls."""

    def __init__(self):
        self.pid, self.calls = krl.PID(1.8, ti=20.0, low=0.0, high=100.0, bias=50.0, setpoint=55.0), []

    def __call__(self, obs):
        self.calls.append(("call", obs[0]))
        return self.pid(obs)

    def track(self, applied):
        self.calls.append(("track", applied[0]))
        self.pid.track(applied)


def test_a_learning_block_calls_and_tracks_a_controller_once_a_sample():
    ours, reference = Counting(), Counting()
    outputs = simulated(learning_block(build("limit", controller=ours), setpoint="r"))
    assert_allclose(outputs, by_hand(build("limit", controller=reference)))
    assert ours.calls == reference.calls


def test_a_learning_block_steps_a_pid_once_a_sample():
    assert_allclose(simulated(learning_block(build("limit"), setpoint="r")), by_hand(build("limit")))
