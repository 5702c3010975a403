"""What DHP says of a loop, against what the loop then does."""

import numpy as np
import pytest

import onlinekrl as krl
from onlinekrl.learners.dhp import analysis

COST, MOVES = krl.QuadraticCost(1.0, 0.1), (6.0, -4.0, 3.0, -6.0, 2.0, 0.0)


def run(controller, setpoints, steps=150, valve=lambda u: u, delay=3):
    """A noisy lag behind dead time, as rows of (set point, reading, action)."""
    rng, y, pipe, rows = np.random.default_rng(0), 0.0, [0.0] * delay, []
    for t, setpoint in enumerate(np.repeat(setpoints, steps)):
        controller.setpoint, obs = [setpoint], [y + 0.05 * rng.normal()]
        if isinstance(controller, krl.PID):
            u = controller(obs)
        else:
            u = controller.step(obs, 0.0) if t else controller.start(obs, applied=[0.0])
        rows.append((setpoint, obs[0], u[0]))
        pipe.append(u[0])
        y += (valve(pipe.pop(0)) - y) / 15
    return np.array(rows)


def pid():
    return krl.PID(1.0, ti=15.0, low=-30.0, high=30.0, setpoint=0.0)


def as_log(rows):
    return krl.Transitions(rows[:-1, 1], rows[:-1, 2], None, rows[1:, 1])


def test_a_frozen_loop_settles_within_its_margins_after_a_move():
    agent = krl.TrueOnlineDHP(1, -30.0, 30.0, cost=COST, controller=pid(), seed=0)
    run(agent, MOVES)
    agent.learning, (margins,) = False, analysis.margins(agent._supervisor)
    assert agent.has_policy and 2.0 < margins.gain < 10.0 and "before the handover" in agent.report()
    for change in ({"valve": lambda u: 0.9 * margins.gain * u}, {"delay": 3 + int(0.9 * margins.delay)}):
        assert np.ptp(run(agent, [3.0], 3000, **change)[-500:, 1]) < 1.0


@pytest.mark.parametrize(("limit", "setpoint", "words"), [(30.0, [0.0], "seldom near"), (1.0, None, "check its units")])
def test_a_fit_says_when_the_log_is_not_as_described(limit, setpoint, words):
    rows = run(pid(), MOVES)
    agent = krl.TrueOnlineDHP(1, -limit, limit, cost=COST, setpoint=[0.0], seed=0)
    assert words in str(agent.fit(as_log(rows), setpoint or rows[:-1, :1]))
    agent = krl.TrueOnlineDHP(1, -30.0, 30.0, cost=COST, setpoint=[0.0], seed=0)
    assert words not in str(agent.fit(as_log(rows), rows[:-1, :1]))


def test_a_valve_that_does_ever_more_is_not_thrown_open():
    def valve(u):
        return 10.0 * (50.0 ** (u / 50.0) - 1.0)

    agent = krl.TrueOnlineDHP(1, -30.0, 40.0, cost=krl.QuadraticCost(1.0, 0.01), controller=pid(), seed=0)
    run(agent, (6, -4, 12, -6, 2, 15, 0, 8, -5, 10, 0), valve=valve)
    agent.learning = False
    assert agent.has_policy and run(agent, (0, 10), valve=valve)[:, 1].max() < 12.5
