"""The built-in plants. Reference figures come from separate implementations."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from onlinekrl import Transitions, plants
from onlinekrl.learners.dhp.derivatives import plant_step
from onlinekrl.plants import simulation
from onlinekrl.plants.integration import rk4
from onlinekrl.plants.inverted_pendulum import _rates as pendulum_rates


def run(plant, actions, start=None):
    """The last state, and each step's reward and flags."""
    s = plant.simulate(0)
    simulation.reset(s)
    if start is not None:
        s.x[:] = start
    outcomes = [simulation.advance(s, np.array([action], float)) for action in actions]
    return s.x, outcomes


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Chain", {}),
        ("Chain", {"n_states": 4}),
        ("Acrobot", {"integrator": "euler", "m1": 1.5}),
        ("Tanker", {}),
        ("Tanker", {"gains": None, "loaded": True, "speed": 3}),
        ("InvertedPendulum", {}),
    ],
)
def test_the_wrappers_pass_gymnasiums_checks(name, options):
    check_env(gym.make(f"onlinekrl.envs:Kernel{name}-v0", **options).unwrapped)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["CartPole", "Servo"])
def test_the_wrappers_of_dhps_plants_pass_them_with_warnings(name):
    check_env(gym.make(f"onlinekrl.envs:Kernel{name}-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (plants.mountain_car, {"force": np.nan}),
        (plants.chain, {"n_states": 1}),
        (plants.chain, {"rewarded": [21]}),
        (plants.acrobot, {"integrator": "rk45"}),
        (plants.acrobot, {"m1": 0}),
        (plants.tanker, {"speed": -1}),
        (plants.tanker, {"hold": 0}),
        (plants.inverted_pendulum, {"noise": np.nan}),
    ],
)
def test_a_bad_option_is_named(make, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make(**options)


def test_the_chains_exact_solution():
    q = plants.chain_values(plants.chain())
    expected = [[9.0226235589, 8.2407224060], [7.9366497354, 6.4669579947], [2.8820268185, 2.6258466569]]
    assert_allclose(q[[0, 1, 9]], expected, atol=1e-10, rtol=0)
    assert_allclose(q, q[::-1, ::-1])
    assert q.argmax(1).tolist() == [0] * 10 + [1] * 10
    assert plants.chain_values(plants.chain(4)).argmax(1).tolist() == [1, 1, 0, 0]


def test_the_chain_moves_as_its_solution_assumes():
    plant, policy = plants.chain(4), np.array([1, 1, 1, 1])
    q, data = plants.chain_values(plant, 0.8, policy), Transitions.collect(plant, steps=100_000, seed=0)
    state, reached, action = data.obs[:, 0].astype(int) - 1, data.next_obs[:, 0].astype(int) - 1, data.actions
    targets = data.rewards + 0.8 * q[reached, policy[reached]]
    assert_allclose([[targets[(state == s) & (action == a)].mean() for a in (0, 1)] for s in range(4)], q, atol=0.01)
    assert data.rewards.tolist() == np.isin(state, (1, 2)).tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"integrator": "euler", "printed": True}, (0.368572962279, -0.474104645625, 0.062627964461, 0.031728143801)),
        ({"integrator": "euler"}, (0.355906847930, -0.441367557530, -0.106458659454, 0.469688975513)),
        ({"integrator": "semi-implicit"}, (0.326800993374, -0.389939033497, -0.091811215133, 0.445015748113)),
        ({"integrator": "gymnasium"}, (0.340216496223, -0.414323679944, -0.105260923147, 0.461953161171)),
        ({}, (0.340243437605, -0.414335737764, -0.105774455342, 0.462944500738)),
    ],
)
def test_one_acrobot_step(options, expected):
    assert_allclose(run(plants.acrobot(**options), [1], (0.3, -0.4, 0.5, -0.6))[0], expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("options", "torques", "height"),
    [
        ({"integrator": "euler", "printed": True}, "-5 +8 -8 z1 +15 -9", 1.073426),
        ({"integrator": "euler"}, "-4 z1 +5 -6 +7 -11 +2", 1.072066),
        ({"integrator": "semi-implicit"}, "-4 +6 -6 +6 -6 +7 -6 +8 -10 +4", 1.046649),
        ({"integrator": "gymnasium"}, "-2 +6 -6 +6 -6 +6 -7 +7 -10 +4", 1.051658),
    ],
)
def test_the_shortest_known_swing_ups(options, torques, height):
    actions = ["-z+".index(word[0]) - 1 for word in torques.split() for _ in range(int(word[1:]))]
    x, outcomes = run(plants.acrobot(**options), actions)
    assert outcomes == [(-1.0, False, False)] * (len(actions) - 1) + [(0.0, True, False)]
    assert -math.cos(x[0]) - math.cos(x[0] + x[1]) == pytest.approx(height, abs=1e-6)


def test_the_acrobot_is_gymnasiums_at_any_masses_and_speeds():
    env, rng = gym.make("Acrobot-v1").unwrapped, np.random.default_rng(0)
    env.LINK_MASS_1, env.LINK_MASS_2 = 1.5, 0.7
    for start in rng.uniform(-1, 1, (50, 4)) * [3, 3, 12, 28]:
        env.state, action = start.copy(), rng.integers(3)
        env.step(action)
        x, _ = run(plants.acrobot(integrator="gymnasium", m1=1.5, m2=0.7), [action - 1], start)
        assert_allclose(x, env.state, atol=1e-7)


def test_the_default_acrobot_conserves_energy_and_explicit_euler_does_not():
    def energy(t1, t2, w1, w2):
        kinetic = (3.5 + math.cos(t2)) * w1**2 / 2 + (1.25 + math.cos(t2) / 2) * w1 * w2 + 1.25 * w2**2 / 2
        return kinetic + 14.7 * (1 - math.cos(t1)) + 4.9 * (1 - math.cos(t1 + t2))

    start = (0.5, 0.5, 0.0, 0.0)
    assert energy(*run(plants.acrobot(), [0] * 50, start)[0]) / energy(*start) == pytest.approx(1, abs=1e-3)
    assert energy(*run(plants.acrobot(integrator="euler"), [0] * 50, start)[0]) / energy(*start) > 5


def test_the_tanker_after_200_seconds():
    fixed, _ = run(plants.tanker(gains=None), [math.radians(-10)] * 20)
    assert_allclose(fixed, (0.416577780319, 3.677201300774e-3, -2.381924445086e-5), rtol=1e-7)
    steered, outcomes = run(plants.tanker(), [1.0] * 20)
    assert_allclose(steered, (0.649969110658, 2.593488798349e-3, 1.183750158300e-5), rtol=1e-11)
    assert outcomes[-1] == (steered[0] - math.pi / 4, False, False)


def test_a_slow_loaded_tanker_follows_the_third_order_equation():
    gain, (tau1, tau2, tau3), rudder = 0.83 * 3 / 350, np.array([-2.88, 0.38, 1.07]) * 350 / 3, math.radians(80)

    def rates(_, y):
        return y[1], y[2], (gain * rudder - (tau1 + tau2) * y[2] - y[1] ** 3 - y[1]) / (tau1 * tau2)

    kick = gain * tau3 * rudder / (tau1 * tau2)  # A step of the rudder is an impulse in its derivative.
    exact = solve_ivp(rates, (0, 100), (0, 0, kick), rtol=1e-11, atol=1e-14).y[:2, -1]
    assert_allclose(run(plants.tanker(speed=3, loaded=True, gains=None), [5.0] * 10)[0][:2], exact, rtol=1e-7)


@pytest.mark.parametrize(
    ("gain", "iae", "overshoot", "short_iae"),
    [(0.2, 558.20, 25.67, 134.52), (1, 136.98, 6.72, 95.55), (2, 94.66, 2.54, 82.02)],
)
def test_the_tanker_under_pd_control(gain, iae, overshoot, short_iae):
    error, rudder = plants.tanker_response(plants.tanker(), lambda obs: gain)
    assert (np.abs(error).sum(), math.degrees(error.max())) == pytest.approx((iae, overshoot), abs=0.005)
    assert rudder[0] == rudder[9] == pytest.approx(-math.radians(min(45 * gain, 80)))
    error, _ = plants.tanker_response(plants.tanker(gains=None, hold=1), lambda obs: gain * (obs[0] + 100 * obs[1]))
    assert np.abs(error).sum() == pytest.approx(short_iae, abs=0.005)


def test_one_pendulum_step():
    exact, fine = (0.084870548784, -0.507237523009), (0.1, 0.2)
    assert pendulum_rates(fine, 50.0, None)[1] == pytest.approx(-7.041234506323, abs=1e-12)
    for _ in range(200):
        fine = rk4(pendulum_rates, fine, 50.0, None, 0.1 / 200)
    assert_allclose(fine, exact, atol=1e-11, rtol=0)
    x, outcomes = run(plants.inverted_pendulum(noise=0), [50], (0.1, 0.2))
    assert_allclose(x, exact, atol=3e-4)  # The plant takes a single Runge-Kutta step.
    assert outcomes == [(0.0, False, False)]


def test_the_pendulum_pays_only_for_falling():
    data = Transitions.collect(plants.inverted_pendulum(), episodes=300, seed=0)
    assert data.terminated.tolist() == (np.abs(data.next_obs[:, 0]) > math.pi / 2).tolist()
    assert data.rewards.tolist() == (-1.0 * data.terminated).tolist()
    assert 2300 < len(data) < 2900


def test_the_linear_plant_and_the_servo_follow_their_equations():
    rng, x, u = np.random.default_rng(0), np.array([0.3, -1.0, 2.0]), np.array([0.5, -2.0])
    a, b = rng.normal(size=(3, 3)), rng.normal(size=(3, 2))
    assert_allclose(plant_step(plants.linear(a, b))(x, u), a @ x + b @ u)
    exact = expm(0.01 * np.array([[0, 1, 0], [0, -5, 20], [0, 0, 0]]))[:2]
    assert_allclose(plant_step(plants.servo())(x[:2], [99.0]), exact @ np.r_[x[:2], 6 - 1.5])
    assert_allclose(plant_step(plants.servo(stop=0.5))(np.array([0.5, 3.0]), [0.0]), [0.5, 0.0])
