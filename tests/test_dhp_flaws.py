"""TrueOnlineDHP with noisy sensors, a late actuator, process noise, and a warm start under load."""

import numba
import numpy as np
import pytest
import trials
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl.learners.dhp import delay, priors
from onlinekrl.linear import rls
from onlinekrl.plants.rigs import MACHINES, Machine

STAGE, OVEN = MACHINES["stage"], MACHINES["slow oven"]
MIXER = Machine([[-0.5, 0.2], [0.1, -0.3]], [[1, 0.4], [-0.3, 0.8]], 0.1, [1, 1], [0.1] * 2, (-5, 5), [0, 0], [2, 3], 0)


@pytest.mark.parametrize("seed", range(3))
def test_sensor_noise_in_a_long_hold_does_not_detune_the_gain(seed):
    trials.run(agent := trials.learner(STAGE, seed), STAGE, 50_000, seed, noisy=True)
    assert_allclose(agent.gain, trials.best_gain(STAGE), rtol=0.2)
    assert trials.move_cost(agent, STAGE) < 1.05


@pytest.mark.parametrize("seed", range(3))
def test_a_plant_that_moves_less_than_its_noise_reaches_the_set_point(seed):
    log = trials.run(agent := trials.learner(OVEN, seed), OVEN, 60_000, seed, noisy=True)
    assert_allclose(log[-1000:, 0], OVEN.target[0], atol=0.5)
    assert_allclose(agent.gain, trials.best_gain(OVEN), rtol=0.2)


def test_a_starting_gain_stays_while_nothing_but_noise_has_been_seen():
    gain = trials.best_gain(STAGE)
    for seed in (7, 17):
        agent = trials.learner(STAGE, seed, gain=gain)
        log = trials.run(agent, STAGE._replace(start=STAGE.target), 30_000, seed, noisy=True)
        assert_array_equal(agent.gain, gain)
        assert_allclose(log[:, 0], 100, atol=0.5)


@pytest.mark.parametrize("late", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("name", ["stage", "balancer", "mixer"])
def test_a_late_actuator_is_found_and_the_loop_stays_damped(name, late):
    machine = MIXER if name == "mixer" else MACHINES[name]
    b = trials.sampled(machine)[1]
    for seed in range(3):
        trials.run(agent := trials.learner(machine, seed), machine, 2000, seed, late=late)
        assert_allclose([agent.jacobians[1], agent.late_effect], [b, late * b], atol=0.01 * np.abs(b).max())
        assert trials.move_cost(agent, machine, late, 500) < 1.3


@pytest.mark.parametrize("given", [True, False])
def test_process_noise_is_averaged_out(given):
    errors = [trials.riccati_error(seed, given, 20_000, noise=0.02) for seed in range(5)]
    assert np.median(errors) < (0.003 if given else 0.01)


def test_a_starting_gain_is_given_a_holding_action_before_it_hands_over():
    cost, x = krl.QuadraticCost(1, 1e-4), np.r_[400.0]
    agent = krl.TrueOnlineDHP(1, 0, 2000, cost=cost, setpoint=400, gain=20, exploration="gentle", seed=0)
    u = agent.start(x)
    for _ in range(60):
        u = agent.step(x := x + (293.0 - x + 0.1 * u) / 50, 0.0)
    assert agent.gain < 30
    assert agent.act([400.0]) == pytest.approx(1070, rel=0.05)


def fitted(regressors, outputs):
    fit = rls.allocate(outputs.shape[1], regressors.shape[1], 3.0)
    for r, y in zip(regressors, outputs, strict=True):
        rls.absorb(fit, len(r), rls.measure(fit, r, y, len(r)), 1.0, 1.0)
    return fit


@numba.njit
def read_without_delay(d, fit, regressors, row):
    delay.weigh(d, fit, regressors, np.ones(1), 8)
    delay.read(d, fit, 0, 8, row)
    return delay.significance(d, fit, 0, 2)


def test_without_a_delay_the_model_reads_as_if_fitted_without_its_regressors():
    rng = np.random.default_rng(0)
    regressors, outputs, kept = rng.normal(size=(30, 8)), rng.normal(size=(30, 1)), [0, 1, 2, 3, 6, 7]
    fit, without, d = fitted(regressors, outputs), fitted(regressors[:, kept], outputs), delay.new_delay(1, 2, 8)
    significance = read_without_delay(d, fit, regressors[-1], row := np.zeros(8))
    assert_allclose(row[kept], without.weights[0], atol=1e-8)
    assert_allclose(significance, (without.weights[0, 2], without.covariance[2, 2]), atol=1e-8)


def test_a_tightened_prior_gives_the_fit_that_had_it_all_along():
    rng = np.random.default_rng(0)
    regressors, outputs = rng.normal(size=(10, 3)), rng.normal(size=(10, 2))
    priors.revise(fit := fitted(regressors, outputs), 2, 0.01, 3, np.zeros(3))
    precision = regressors.T @ regressors + np.diag([1 / 3, 1 / 3, 100])
    assert_allclose(fit.weights.T, np.linalg.solve(precision, regressors.T @ outputs))
