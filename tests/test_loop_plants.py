"""The control loops among the plants, against their published equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from onlinekrl import plants
from onlinekrl.plants import simulation

NAMES = ["heater", "dead_time", "encoder_servo", "reactor", "four_tanks", "arm", "neutralisation"]


def run(plant, actions, s=None):
    """The true physical states, and the readings."""
    if s is None:
        simulation.reset(s := plant.simulate(0))
    rows = [
        (simulation.advance(s, np.array(u, float, ndmin=1)), s.x[: plant.order].copy(), s.obs.copy()) for u in actions
    ]
    return np.array([row[1] for row in rows]), np.array([row[2] for row in rows])


def heater(x, u):
    sensor, first, second = x
    exchange = (first - second) / 100
    return (first - sensor) / 140, 200 * u[0] / 5720 + (21 - first) / 20 - exchange, (21 - second) / 20 + exchange


def reactor(x, u):
    rate = 7.2e10 * np.exp(-8750 / x[1]) * x[0]
    return 1 - x[0] - rate, 350 - x[1] + 5e4 / (1000 * 0.239) * rate + 5e4 / (100 * 1000 * 0.239) * (u[0] - x[1])


def four_tanks(x, u):
    out, flow = np.array([0.0035, 0.003, 0.002, 0.0025]) * np.sqrt(2 * 9.81 * x), u * [0.00085, 0.00095]
    return np.r_[0.2 * flow + out[2:], 0.8 * flow[::-1]] - out


RATES = {
    "heater": heater,
    "reactor": reactor,
    "four_tanks": four_tanks,
    "encoder_servo": lambda x, u: (x[1], 400 * (u[0] - 0.5 - 0.2 * np.tanh(5 * x[1])) - 20 * x[1]),
    "arm": lambda x, u: (x[1], 5 * u[0] - 20 * np.sin(x[0]) - x[1]),
}


@pytest.mark.parametrize("name", RATES)
def test_the_dynamics_match_an_adaptive_solver(name):
    plant = getattr(plants, name)()
    x, u = run(plant, [plant.rest])[0][0], plant.rest + 1.5
    times = plant.dt * np.arange(1, 31)
    exact = solve_ivp(lambda t, x: RATES[name](x, u), (0, times[-1]), x, t_eval=times, rtol=1e-10, atol=1e-12).y.T
    assert_allclose(run(plant, [u] * 30)[0], exact, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_loop_starts_at_rest(name):
    plant = getattr(plants, name)(delay=3)
    assert_allclose(run(plant, [plant.rest] * 20)[0][-1, : plant.observed], plant.start, atol=1e-9)


def test_the_reactor_ignites_and_stays_finite():
    temperature = run(plants.reactor(coolant=(290, 310)), [310.0] * 100)[0][:, 1]
    assert 400 < temperature.max() < 550


def test_the_titration_curve():
    """Henson and Seborg's operating point is a pH of 7 at 15.6 mL/s. With no base it is the acid, less the buffer."""
    ph = [run(plants.neutralisation(), [base] * 300)[0][-1, 0] for base in (0.0, 15.6)]
    assert_allclose(ph, [-np.log10((16.6 * 3e-3 - 0.55 * 0.03) / 17.15), 7.0], atol=0.03)


def test_delay_gain_load_and_limits_and_changing_them():
    plant = plants.dead_time(delay=4, gain=2.0, load=-3.0)
    simulation.reset(s := plant.simulate(0))
    t = np.arange(1, 601)
    expected = 50 + 3 * np.expm1(-t / 20) - 100 * np.expm1(-np.maximum(t - 4, 0) / 20)
    assert_allclose(run(plant, [500.0] * 600, s)[0][:, 0], expected)
    plant.change(s, delay=9)
    assert np.flatnonzero(run(plant, [0.0] * 20, s)[0][:, 0] < 146.9)[0] == 9
    with pytest.raises(ValueError, match="delay must be from 0 to 14"):
        plant.change(s, delay=15)


def test_each_actuator_has_its_own_queue():
    actions = np.random.default_rng(0).uniform(3, 7, (20, 2))
    late = run(plants.four_tanks(delay=3), actions)[0]
    assert_allclose(late[3:], run(plants.four_tanks(), actions)[0][:-3])


def test_the_sensors_and_the_reward():
    plant = plants.reactor(noise=(0.0, 2.0), resolution=(0.01, 0.0))
    x, obs = run(plant, [300.0] * 2000)
    assert_allclose(obs[:, 0], 0.88)
    assert np.std(obs[:, 1] - x[:, 1]) == pytest.approx(2.0, rel=0.05)
    simulation.reset(s := plant.simulate(0))
    assert simulation.advance(s, plant.rest)[0] == pytest.approx(-plant.cost(plant.start - plant.setpoint, 0.0))


@pytest.mark.parametrize("option", [{"delay": -1}, {"noise": -1.0}, {"measured": 1}, {"resolution": [1, 2, 3]}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        plants.four_tanks(**option)
