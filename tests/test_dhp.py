"""TrueOnlineDHP as its users meet it."""

import copy
import gc
import itertools
import pickle
from functools import partial

import numba
import numpy as np
import pytest
import trials
from gymnasium.wrappers import TransformObservation
from learners import fingerprint
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.envs import PlantEnv
from onlinekrl.learners.dhp.derivatives import plant_jacobians
from onlinekrl.plants import rigs

A, B = np.array([[1.1, 0.2], [0.0, 1.05]]), np.array([[0.0], [0.5]])
PLANT, COST = krl.plants.linear(A, B, action_limit=50.0, state_limit=3.0), krl.QuadraticCost(np.eye(2), [[0.1]])
RICCATI, GAIN = trials.lqr(A, B, np.eye(2), 0.1 * np.eye(1), 0.99)
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 2))
SERVO = krl.plants.servo(max_steps=None)
LIGHT = {"pole_mass": 0.1, "cart_mass": 1.0, "length": 0.5}
either_model = pytest.mark.parametrize("given", [True, False], ids=["given", "learned"])


def make(**options):
    return krl.TrueOnlineDHP.for_env(PLANT, **{"cost": COST, "seed": 0} | options)


def trained(steps=600, **options):
    krl.train(agent := make(**options), PLANT, steps, seed=0)
    return agent


def settle(agent, step, x, steps):
    u, path = agent.start(x), []
    for _ in range(steps):
        u = agent.step(x := step(x, u), 0.0)
        path.append(np.r_[x, u])
    return np.array(path)


@either_model
@pytest.mark.parametrize("options", [{}, LIGHT], ids=["paper", "light"])
def test_the_pole_is_held_within_five_episodes(given, options):
    for seed in range(3):
        assert (
            len(trials.Rig(krl.plants.cart_pole(**options), krl.plants.CART_POLE_COST, given, seed).until_lasting()) < 5
        )


@either_model
@pytest.mark.parametrize("change", [{"pole_mass": 2.0, "cart_mass": 16.0}, {"gain": 0.5}, {"gain": -1.0}], ids=str)
def test_it_recovers_from_a_changed_plant(given, change):
    rig, successes = trials.Rig(krl.plants.cart_pole(), krl.plants.CART_POLE_COST, given, 0), 0
    while successes < 2:
        successes += len(rig.run(3000)) == 3000
    rig.run(1000)
    rig.change(krl.plants.cart_pole(**change))
    lengths = [1000 + len(rig.run(3000)), *rig.until_lasting()]
    assert sum(length < 3000 for length in lengths) <= 3


@either_model
@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_riccati_solution_in_any_units(given, seed):
    assert trials.riccati_error(seed, given, 5000) < 0.02


@either_model
def test_process_noise_is_averaged_out(given):
    assert np.median([trials.riccati_error(seed, given, 20_000, 0.02) for seed in range(5)]) < (
        0.005 if given else 0.02
    )


def test_episodes_that_mostly_fail_do_not_make_the_kernels_diverge():
    # Barely controllable: its best paths run far beyond the state limit.
    assert trials.riccati_error(1005, False, 40_000) < 0.02


@pytest.mark.parametrize("trace", ["tensor", "scalar"])
def test_the_kernels_alone_approach_the_riccati_solution(trace):
    agent = trained(50_000, model=PLANT, affine=False, trace=trace, step_size=0.1)
    true = STATES @ RICCATI
    assert np.linalg.norm(agent.costate(STATES / 2) - true) < 0.3 * np.linalg.norm(true)


@pytest.mark.parametrize("seed", [103, 114, 122])
def test_a_change_that_raises_no_alarm_is_not_taken_for_a_bend(seed):
    rig, successes = trials.Rig(krl.plants.cart_pole(), krl.plants.CART_POLE_COST, False, seed), 0
    while successes < 2:
        successes += len(rig.run(3000)) == 3000
    rig.run(1000)
    rig.change(krl.plants.cart_pole(pole_mass=2.0, cart_mass=16.0))
    assert [len(rig.run(3000)) for _ in range(15)] == [2000] + [3000] * 14


def test_the_kernels_swing_up_a_pendulum_that_the_affine_part_cannot():
    def swing_up(seed, **options):
        agent = trials.dhp(plant := rigs.pendulum(), krl.QuadraticCost([1.0, 0.1], 0.001), False, seed, **options)
        krl.train(agent, plant, 30_000, seed=seed)
        return krl.evaluate(agent, plant, 100, seed=0).mean()

    assert np.median([swing_up(seed) for seed in range(5)]) > -200
    assert swing_up(0, step_size=1e-300) < -600


def test_noisy_sensors_do_not_spoil_the_swing_up():
    noise = partial(np.random.default_rng(0).normal, 0.0, [0.02, 0.1])
    plant, scores = rigs.pendulum(), []
    for seed in range(3):
        agent = trials.dhp(plant, krl.QuadraticCost([1.0, 0.1], 0.001), False, seed)
        krl.train(agent, TransformObservation(PlantEnv(plant), lambda obs: obs + noise(), None), 20_000, seed=seed)
        scores.append(krl.evaluate(agent, plant, 100, seed=0).mean())
    assert np.median(scores) > -200


def test_the_kernels_start_a_car_from_rest_on_a_cost_that_favours_speed():
    def hurry(x, u):
        return (0.0, -2 * x[1] / 0.07**2), 0.2 * u

    agent, reached = krl.TrueOnlineDHP(2, -1, 1, cost=hurry, termination="goal", seed=0), []
    for x in np.c_[np.random.default_rng(0).uniform(-0.6, -0.4, 30), np.zeros(30)]:
        agent.learning, u = len(reached) < 25, agent.start(x)
        for _ in range(999):
            speed = np.clip(x[1] + 0.0015 * u[0] - 0.0025 * np.cos(3 * x[0]), -0.07, 0.07)
            x = (x[0] + speed, speed) if x[0] + speed > -1.2 else (-1.2, 0.0)
            u = agent.step(x, 0.0, x[0] >= 0.45)
            if x[0] >= 0.45:
                break
        reached.append(x[0] >= 0.45)
    assert all(reached[-5:])


def test_it_tracks_set_points_under_an_unknown_load():
    cost, error = trials.tracking_scores(SERVO)
    assert cost < 1.1 and error < 0.01


@pytest.mark.parametrize("bounce", [0.0, 0.5])
def test_hard_stops_do_not_spoil_the_model(bounce):
    plant = krl.plants.servo(max_steps=None, stop=1.5, bounce=bounce)
    assert trials.tracking_scores(plant)[0] < 1.1


def test_a_heater_settles_though_its_second_input_rests_far_from_the_set_point():
    def heat(x, u):
        return x + np.array([0.05 * (x[1] - x[0]) - 0.01 * (x[0] - 290), 0.1 * (x[0] - x[1]) + 0.05 * u[0]])

    agent, x = krl.TrueOnlineDHP(2, 0, 100, cost=krl.QuadraticCost([1, 0], 0.01), seed=0), np.full(2, 290.0)
    for target in (330, 350, 320):
        agent.setpoint = target, 0
        x = settle(agent, heat, x, 800)[-1, :2]
    assert x[0] == pytest.approx(320, abs=0.01 * 30)


def test_a_frozen_step_is_act_where_the_observation_is_the_state():
    agent = trained()
    agent.learning = False
    assert_array_equal([agent.start(STATES[0]), *(agent.step(x, 0.0) for x in STATES[1:])], agent.act(STATES))


def test_a_frozen_agent_follows_a_new_set_point():
    def motor(x, u):
        return 0.95 * x + 2 * (u - 1)

    agent = krl.TrueOnlineDHP(1, -12, 12, cost=krl.QuadraticCost(1e-3, 0.01), setpoint=100, seed=0)
    x = settle(agent, motor, np.zeros(1), 2000)[-1, :1]
    agent.learning, agent.setpoint[0] = False, -200
    assert settle(agent, motor, x, 200)[-1, 0] == pytest.approx(-200, abs=0.5)


def test_a_starting_gain_is_in_control_until_the_plant_is_known():
    plant, gain = krl.plants.cart_pole(**LIGHT, noise=2.0), np.array([[-30.0, -8.0]])
    for seed in range(5):
        rig = trials.Rig(plant, krl.plants.CART_POLE_COST, False, seed, gain=gain)
        assert_allclose(rig.agent.act(STATES / 10), -STATES / 10 @ gain.T)
        assert len(rig.run(10)) == 10
        assert_array_equal(rig.agent.gain, gain)
        assert len(rig.run(3000)) == 2990
    cost = krl.plants.CART_POLE_COST
    best = trials.lqr(*plant_jacobians(plant, [0, 0], [0]), np.diag(cost.Q), cost.R * np.eye(1), 0.99)[1]
    assert_allclose(rig.agent.gain, best, rtol=0.15)


def test_exploration_has_named_levels_and_falls_once_the_plant_is_known():
    def noise(agent):
        agent.start(STATES[0])
        return agent.noise[0]

    first = [noise(make(exploration=level)) for level in ("none", "gentle", "normal", 1.0, "bold")]
    assert 0 == first[0] < first[1] < first[2] == first[3] < first[4]
    assert 0 < noise(trained()) < 0.1 * first[2]


def test_a_rate_limit_holds_across_starts_freezing_and_overrides():
    agent = trained(max_change=0.05)
    actions = [agent.start(STATES[0])]
    for t, x in enumerate(np.tile(STATES, (3, 1))):
        agent.learning = not 20 <= t < 40
        actions.append(agent.start(x) if t % 7 == 0 else agent.step(x, 0.0))
    assert np.abs(np.diff(np.ravel(actions))).max() == pytest.approx(0.05)
    for agent.learning in (True, False):
        assert agent.step(STATES[0], 0.0, applied=30.0)[0] == pytest.approx(29.95)


def test_a_tight_rate_limit_does_not_make_the_servo_oscillate():
    targets, log = trials.track(SERVO, 60, max_change=0.5)
    assert np.abs(log[-10:, -20:, 0] - targets[-10:, None]).max() < 0.01


def test_a_wild_reading_teaches_nothing():
    agent = trained()
    agent.start(STATES[0])
    before = agent.costate(STATES)
    agent.step(1000 * STATES[0], 0.0)
    agent.step(STATES[0], 0.0)
    assert_allclose(agent.costate(STATES), before, rtol=1e-3, atol=1e-3)


def test_a_goal_ends_the_cost_but_a_failure_does_not():
    found = {}
    for termination in ("goal", "failure"):
        agent = make(model=PLANT, termination=termination, width=0.1)
        for _ in range(1000):
            agent.step(A @ STATES[0] + B @ agent.start(STATES[0]), 0.0, True)
        found[termination] = agent.costate(STATES[0])
    assert_allclose(found["goal"], 2 * STATES[0], rtol=0.01)
    assert_allclose(found["failure"], 2 * RICCATI @ STATES[0], rtol=0.01)


def cost_value(x, u):
    return x[0] ** 2 + x[1] ** 2 + 0.1 * u[0] ** 2


def cost_gradient(x, u):
    return 2 * x, 0.2 * u


def next_state(x, u):
    return 1.1 * x[0] + 0.2 * x[1], 1.05 * x[1] + 0.5 * u[0]


def jacobians(x, u):
    return A, B


FUNCTIONS = [("cost", cost_value), ("cost", cost_gradient), ("model", next_state), ("model", jacobians)]


@pytest.mark.parametrize(("option", "compile_it"), list(itertools.product(FUNCTIONS, (False, True))))
def test_a_users_function_gives_the_riccati_solution(option, compile_it):
    agent = trained(**{option[0]: numba.njit(option[1]) if compile_it else option[1]})
    assert_allclose(agent.costate(STATES), 2 * STATES @ RICCATI, atol=0.01)
    assert_allclose(agent.gain, GAIN, rtol=1e-3)
    assert_allclose(np.hstack(agent.jacobians), np.c_[A, B], atol=1e-4)


def test_matrices_are_a_model_and_are_saved(tmp_path):
    agent = trained(300, model=(A.tolist(), B.ravel()))
    assert_allclose(agent.gain, GAIN)
    agent.save(path := tmp_path / "agent.krl")
    twins = [krl.load(path), krl.load(path, model=(A, B)), pickle.loads(pickle.dumps(agent))]
    for each in (agent, *twins):
        krl.train(each, PLANT, 50, seed=1)
    assert all(fingerprint(twin) == fingerprint(agent) for twin in twins)


@pytest.mark.parametrize("library", ["control", "scipy.signal"])
def test_a_sampled_system_is_a_model_and_any_other_is_refused(library):
    module, c = pytest.importorskip(library), np.array([[2.0, 1.0], [0.0, 3.0]])
    system = module.StateSpace(np.linalg.solve(c, A @ c), np.linalg.solve(c, B), c, 0 * B, dt=0.1)
    assert_allclose(trained(300, model=system).gain, GAIN)
    with pytest.raises(ValueError, match=r"discrete time.*sample\(dt\)"):
        make(model=module.StateSpace(A, B, c, 0 * B))
    with pytest.raises(ValueError, match=r"whole state.*system\.A"):
        make(model=module.StateSpace(A, B, c[:1], [[0.0]], dt=0.1))
    with pytest.raises(TypeError, match="state-space"):
        make(model=module.TransferFunction([1.0], [1.0, 0.5], dt=0.1))


def test_a_plant_without_jacobians_is_differenced_under_the_same_noise():
    noisy = krl.plants.linear(A, B, noise=0.1)
    model = krl.Plant(**vars(noisy) | {"jacobians": None})
    assert_allclose(np.hstack(trained(50, model=model).jacobians), np.c_[A, B], atol=1e-6)


def test_functions_are_passed_again_to_load_and_survive_copies(tmp_path):
    agent = trained(100, cost=cost_value, model=PLANT)
    agent.save(path := tmp_path / "agent.krl")
    with pytest.raises(TypeError, match="cost and model"):
        krl.load(path)
    twins = [krl.load(path, cost=cost_value, model=PLANT), pickle.loads(pickle.dumps(agent)), copy.deepcopy(agent)]
    for each in (agent, *twins):
        krl.train(each, PLANT, 100, seed=1)
    assert all(fingerprint(twin) == fingerprint(agent) for twin in twins)


def test_a_quadratic_cost_is_saved_but_may_be_passed_again(tmp_path):
    (agent := trained(100)).save(path := tmp_path / "agent.krl")
    assert fingerprint(krl.load(path)) == fingerprint(krl.load(path, cost=COST)) == fingerprint(agent)


@numba.njit
def two_steps(state, setpoint):
    jit.start(state, (0.5, 0.5))
    setpoint[0] = 1.0
    return jit.step(state, (0.6, 0.4), 0.0)[0]


def test_a_compiled_loop_can_move_the_set_point_and_call_python():
    by_python, by_numba = make(cost=lambda x, u: cost_value(x, u)), make(cost=lambda x, u: cost_value(x, u))
    state, setpoint = by_numba.state, by_numba.setpoint
    del by_numba
    gc.collect()
    by_python.start((0.5, 0.5))
    by_python.setpoint[0] = 1.0
    assert two_steps(state, setpoint) == by_python.step((0.6, 0.4), 0.0)[0]
    with pytest.raises(RuntimeError, match="copy"):
        two_steps(pickle.loads(pickle.dumps(make(cost=cost_value).state)), setpoint)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "zero"),
        (lambda: np.nan, ValueError, "cost.*finite"),
        (list, ValueError, "cost"),
    ],
)
def test_a_failing_function_is_reported_and_changes_nothing(result, error, message):
    broken = False
    agent = trained(30, cost=lambda x, u: result() if broken else cost_value(x, u))
    agent.start(STATES[0])
    before, broken = fingerprint(agent), True
    with pytest.raises(error, match=message):
        agent.step(STATES[1], 0.0)
    assert fingerprint(agent) == before
    with pytest.raises(error, match=message):
        krl.train(agent, PLANT, 10)


def test_a_set_point_that_is_not_finite_changes_nothing():
    agent = trained(30)
    with pytest.raises(ValueError, match="setpoint"):
        agent.setpoint = np.nan, 0
    agent.start(STATES[0])
    agent.setpoint[0] = np.nan
    before = fingerprint(agent)
    for call in (agent.start, agent.act, lambda x: agent.step(x, 0.0)):
        with pytest.raises(ValueError, match="set point"):
            call(STATES[0])
    assert fingerprint(agent) == before


def test_a_plant_that_cannot_be_stabilised_leaves_it_finite():
    plant = krl.plants.linear(np.diag([1.5, 0.9]), [0, 1], state_limit=3.0, action_limit=1.0)
    for model in (plant, None):
        krl.train(agent := krl.TrueOnlineDHP.for_env(plant, cost=COST, model=model, seed=0), plant, 20_000, seed=0)
        assert np.isfinite(agent.costate(STATES)).all() and np.isfinite(agent.act(STATES)).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cost": None}, TypeError, "cost"),
        ({"cost": krl.QuadraticCost([1, 1, 1], 1)}, ValueError, "3 inputs.*2"),
        ({"cost": lambda x, u: x @ x}, ValueError, "curve upward"),
        ({"cost": lambda x, u: np.nan}, ValueError, "finite"),
        ({"model": 3}, TypeError, r"model.*\(A, B\)"),
        ({"model": (B, A)}, ValueError, r"\(A, B\).*shape"),
        ({"model": (A, B, A, B)}, ValueError, "pair.*4 items"),
        ({"model": (A, np.nan * B)}, ValueError, "finite"),
        ({"model": lambda x, u: np.zeros(3)}, ValueError, "2 number.*3"),
        ({"model": lambda x, u: (B, A)}, ValueError, "shape"),
        ({"model": krl.plants.linear(1, 1)}, ValueError, "2 states"),
        ({"gain": [1, 2, 3]}, ValueError, "gain"),
        ({"max_change": 0}, ValueError, "max_change"),
        ({"exploration": "wild"}, ValueError, "gentle"),
        ({"trace": "dutch"}, ValueError, "tensor"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        make(**options)


@pytest.mark.parametrize(("q", "r"), [(-1, 1), (1, 0), ([[1, 2], [2, 1]], 1), (np.ones((2, 3)), 1), (np.nan, 1)])
def test_a_bad_quadratic_cost_is_refused(q, r):
    with pytest.raises(ValueError, match=r"[QR] must"):
        krl.QuadraticCost(q, r)


def test_discrete_actions_and_values_are_refused():
    with pytest.raises(TypeError, match="continuous"):
        krl.TrueOnlineDHP.for_env(krl.plants.mountain_car(), cost=COST)
    with pytest.raises(TypeError, match="costate"):
        make().values(STATES)


def test_an_unreachable_set_point_does_not_wind_it_up():
    agent, x = krl.TrueOnlineDHP(1, 0, 2000, cost=krl.QuadraticCost(1, 1e-4), setpoint=[600.0], seed=0), np.r_[293.0]
    u = agent.start(x)
    for t in range(5090):
        if t == 5000:
            agent.setpoint = [350.0]
        x = x + (293.0 - x + 0.1 * u) / 50  # An oven that tops out at 493.
        u = agent.step(x, 0.0)
    assert x == pytest.approx(350.0, abs=3.0)
