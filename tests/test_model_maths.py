"""The model's parts against slow, obvious references."""

import numba
import numpy as np
import pytest
from records import lag, pendulum
from scipy import linalg, signal

import onlinekrl as krl
from onlinekrl.models import surface
from onlinekrl.models.choices import RATES, Choices
from onlinekrl.models.evidence import Regression
from onlinekrl.models.memory import Layout
from onlinekrl.models.metric import place
from onlinekrl.models.posterior import GAUSSIAN
from onlinekrl.models.priors import DECAYS, LAGS, impulse_responses, prior_roots
from onlinekrl.models.samples import gather
from onlinekrl.models.slices import SLICE, Job, finish
from onlinekrl.models.tails import row_weights


def test_a_bank_is_the_orthonormal_takenaka_malmquist_basis():
    poles = Layout(1, 1).action_poles
    responses, passed = impulse_responses(poles), np.eye(LAGS)[0]
    for pole, response in zip(poles, responses.T, strict=True):
        np.testing.assert_allclose(response, signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], passed), atol=1e-12)
        passed = signal.lfilter([-pole, 1], [1, -pole], passed)
    np.testing.assert_allclose(responses.T @ responses, np.eye(len(poles)), atol=1e-9)


@pytest.mark.parametrize("sizes", [(1, 1), (3, 0), (4, 2), (11, 3), (64, 64)])
def test_the_memory_moves_as_its_matrices_say_and_stays_at_rest(sizes):
    rng, layout = np.random.default_rng(0), Layout(*sizes)
    obs, actions = rng.normal(size=(21, sizes[0])), rng.normal(size=(20, sizes[1]))
    x, changes = layout.regressors(krl.Transitions(obs[:-1], actions, None, obs[1:]))
    moved = x[:, : layout.n_state] @ layout.F.T + actions @ layout.Gu.T + changes @ layout.Gy.T
    np.testing.assert_allclose(moved[:-1], x[1:, : layout.n_state], atol=1e-12)
    still = layout.rest(obs[0], actions[0])[: layout.n_state]
    np.testing.assert_allclose(layout.F @ still + layout.Gu @ actions[0], still, atol=1e-12)
    assert layout.size <= 224


def test_the_priors_are_the_stable_spline_kernel_and_its_diagonal():
    poles, lags = Layout(1, 1).change_poles, np.arange(LAGS)
    responses, spline = impulse_responses(poles), DECAYS[4] ** np.maximum.outer(lags, lags)
    for root, kernel in zip(prior_roots(poles)[:, 4], (spline, np.diag(spline.diagonal())), strict=True):
        expected = responses.T @ kernel @ responses
        np.testing.assert_allclose(root @ root.T, expected / expected.trace(), atol=1e-12)


@pytest.mark.parametrize(("rate", "jumps"), [(0, 0), (3, 0), (1, 1)])
def test_the_evidence_and_the_posterior_are_those_of_a_dense_gaussian_process(rate, jumps):
    rng, model = np.random.default_rng(0), krl.KernelModel(1, 1, capacity=0).fit(lag(120, noise=0.1))
    layout, samples = model.layout, finish(gather(model.layout, model.core.store, 120))
    samples = samples._replace(weights=rng.uniform(0.2, 1.5, 120)).take(np.r_[0:40, 55:120])
    samples.weights[[20, 70]] = 0.01
    bumps, scales = finish(place(samples, 0.3 * rng.normal(size=(layout.size, 3)), 12)), rng.uniform(0, 2, 5)
    regression = Regression(layout, samples, bumps)
    solution = finish(regression.solve(0, Choices(1, rate, jumps, 4, 2, 0, 1), scales))
    mean, root = finish(regression.weights(solution))

    changes, actions = prior_roots(layout.change_poles)[1, 2], prior_roots(layout.action_poles)[0, 4]
    blocks = 1.0, changes @ changes.T, actions @ actions.T, 1.0, np.linalg.inv(GAUSSIAN(bumps.centers, bumps.centers))
    prior = linalg.block_diag(*(np.exp(scales[k]) * block for k, block in zip((0, 2, 3, 1, 4), blocks, strict=True)))
    walk = RATES[rate] ** 2 / (1 - RATES[rate]) * np.minimum.outer(samples.steps, samples.steps)
    for row in (20, 70):
        walk[row:, row:] += 400.0 * jumps
    differences = np.diff(np.eye(105), axis=0)  # They remove the load's unknown start.
    features, y = differences @ bumps.beside(samples.points), differences @ samples.changes[:, 0]
    covariance = features @ prior @ features.T + differences @ (walk + np.diag(1 / samples.weights)) @ differences.T
    gain = prior @ features.T @ np.linalg.inv(covariance)
    cost = 104 * np.log(y @ np.linalg.solve(covariance, y)) + np.linalg.slogdet(covariance)[1]
    assert solution.cost == pytest.approx(cost + np.log(samples.weights[1:]).sum(), abs=1e-6)
    np.testing.assert_allclose(mean, gain @ y, atol=1e-7)
    np.testing.assert_allclose(root @ root.T, prior - gain @ features @ prior, atol=1e-7)


def test_the_chosen_scales_are_a_peak_of_the_evidence():
    model = krl.KernelModel(1, 1, capacity=0).fit(lag(400))
    regression = Regression(model.layout, finish(gather(model.layout, model.core.store, 400)), model.affine.bumps)
    best, choices, scales, *_ = finish(regression.choose(0, Choices(), np.zeros(5)))
    for step in np.r_[np.eye(5), -np.eye(5)]:
        assert finish(regression.solve(0, choices, scales + step)).cost > best - 0.3


def test_only_heavy_tails_get_weights():
    rng, least = np.random.default_rng(0), np.zeros(2)
    assert (finish(row_weights(rng.normal(size=(900, 2)), least, 6.0)) == 1.0).all()
    errors = rng.normal(size=(900, 2)) / np.sqrt(rng.chisquare(3, (900, 1)) / 3)
    np.testing.assert_allclose(finish(row_weights(errors, least, 6.0)), 5 / (3 + (errors**2).sum(1)), rtol=0.25)


@numba.njit
def predict_and_slopes(mean, x, out, slopes):
    surface.predict(mean, x, out)
    surface.slopes(mean, slopes)


@pytest.mark.parametrize("periodic", [False, True])
def test_the_compiled_mean_and_the_jacobians_agree_with_differences(periodic):
    data = pendulum(600) if periodic else lag(600, bend=np.tanh)
    model = krl.KernelModel(data.n_inputs, 1, periods=[2 * np.pi, None] if periodic else None, capacity=40).fit(data)
    fit, x, size = model.posterior, model.layout.regressors(data)[0][300], data.n_inputs
    assert fit.n_centers
    steps = 1e-4 * np.eye(len(x))
    np.testing.assert_allclose(fit.jacobian(x), (fit.mean(x + steps) - fit.mean(x - steps)).T / 2e-4, atol=1e-5)
    out, slopes = np.empty(size), np.empty((size, size + 1))
    predict_and_slopes(model.core.surface, x, out, slopes)
    np.testing.assert_allclose(out, fit.mean(x[None])[0], atol=1e-8)
    np.testing.assert_allclose(slopes, fit.jacobian(x)[:, [*range(size), -1]], atol=1e-8)


def test_draws_have_the_posteriors_spread():
    data, rng = lag(200, noise=0.05), np.random.default_rng(0)
    model = krl.KernelModel(1, 1).fit(data)
    fit, x = model.posterior, model.layout.regressors(data)[0][::40]
    draws = [fit.draw(rng, 2.0) for _ in range(1000)]
    np.testing.assert_allclose(np.std([draw.mean(x) for draw in draws], 0), 2.0 * fit.std(x), rtol=0.1)
    slopes = np.std([draw.jacobian(x[0]) for draw in draws], 0)
    np.testing.assert_allclose(fit.jacobians(x[0], rng, 1000, 2.0).std(0), slopes, rtol=0.15, atol=1e-12)


def test_a_slice_holds_as_many_pieces_as_fit_and_can_be_replayed():
    def work(done):
        for piece, share in enumerate((0.4, 0.4, 0.4, 2.0, 0.1)):
            yield share * SLICE
            done.append(piece)
        return "result"

    for slices, pieces in enumerate(([], [0, 1], [0, 1, 2], [0, 1, 2, 3])):
        job = Job(work(done := []), slices)
        assert done == pieces
    assert job.advance() and job.result == "result"
    with pytest.raises(ValueError, match="more slices"):
        Job(work([]), 4)
