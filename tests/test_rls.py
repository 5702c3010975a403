"""Recursive least squares against the batch ridge solution."""

import numba
import numpy as np
import pytest

from onlinekrl.linear import rls


@numba.njit
def feed(state, regressors, targets, live, forgetting):
    spread = 0.0
    for t in range(len(live)):
        spread = rls.measure(state, regressors[t], targets[t], live[t])
        rls.absorb(state, live[t], spread, forgetting, 1.0)
    return spread


def ridge(regressors, targets, precision, weights=1.0):
    weighted = regressors.T * weights
    covariance = np.linalg.inv(weighted @ regressors + precision)
    return (covariance @ weighted @ targets).T, covariance


@pytest.mark.parametrize("n", [3, 7, 16, 47, 48, 101])
def test_growing_regressors_equal_ridge_on_zero_padded_data(n):
    rng = np.random.default_rng(n)
    regressors, targets = rng.normal(size=(3 * n, n)) * (rng.random((3 * n, n)) < 0.8), rng.normal(size=(3 * n, 3))
    live, prior = np.minimum(2 + np.arange(3 * n) // 2, n), rng.uniform(1, 100, n)
    state = rls.allocate(3, n, prior)
    spread = feed(state, regressors, targets, live, 1.0)

    padded = regressors * (np.arange(n) < live[:, None])
    weights, covariance = ridge(padded, targets, np.diag(1 / prior))
    np.testing.assert_allclose(state.weights, weights, atol=1e-10)
    np.testing.assert_allclose(state.covariance, covariance, atol=1e-10)
    np.testing.assert_array_equal(state.covariance, state.covariance.T)
    weights, covariance = ridge(padded[:-1], targets[:-1], np.diag(1 / prior))
    np.testing.assert_allclose(state.error, targets[-1] - weights @ padded[-1], atol=1e-10)
    assert spread == pytest.approx(padded[-1] @ covariance @ padded[-1])


def test_forgetting_discounts_old_samples():
    rng = np.random.default_rng(0)
    regressors, targets = rng.normal(size=(50, 3)), rng.normal(size=(50, 2))
    state = rls.allocate(2, 3)
    feed(state, regressors, targets, np.full(50, 3), 0.9)
    age = np.arange(50)[::-1]  # The guard skips forgetting at the first step, when P is still the prior.
    weights, _ = ridge(regressors, targets, 0.9**49 / 100 * np.eye(3), 0.9**age)
    np.testing.assert_allclose(state.weights, weights, atol=1e-10)


def test_an_unexcited_direction_does_not_wind_up():
    state = rls.allocate(1, 3)
    feed(state, np.tile([1.0, 0.5, 0.0], (100_000, 1)), np.ones((100_000, 1)), np.full(100_000, 3), 0.99)
    assert np.trace(state.covariance) <= 300 * (1 + 1e-12)
    assert abs(state.error[0]) < 1e-6


def test_reset_restores_the_prior_and_keeps_the_weights():
    rng = np.random.default_rng(1)
    state = rls.allocate(2, 4, np.arange(1.0, 5.0))
    feed(state, rng.normal(size=(20, 4)), rng.normal(size=(20, 2)), np.full(20, 4), 1.0)
    weights, expected = state.weights.copy(), state.covariance.copy()
    expected[1] = expected[:, 1] = [0, 2, 0, 0]
    rls.reset(state, 1)
    np.testing.assert_array_equal(state.covariance, expected)
    rls.reset_all(state, 4)
    np.testing.assert_array_equal(state.covariance, np.diag(state.prior))
    np.testing.assert_array_equal(state.weights, weights)


def test_a_weight_counts_a_sample_that_many_times():
    rng = np.random.default_rng(2)
    regressors, targets, counts = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.uniform(0.1, 3, 20)
    state = rls.allocate(2, 3)
    for r, y, count in zip(regressors, targets, counts, strict=True):
        rls.absorb(state, 3, rls.measure(state, r, y, 3), 1.0, count)
    np.testing.assert_allclose(state.weights, ridge(regressors, targets, np.eye(3) / 100, counts)[0], atol=1e-10)
