"""KLSTD-Q and KLSTD against slow, obvious references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from onlinekrl import KLSPI, KLSTD, Transitions, plants
from onlinekrl.baselines import lspi
from onlinekrl.kernels import mercer as kernels
from onlinekrl.linear import solving as linear

seeds = st.integers(0, 999)


def walk(seed, n=200, actions=3):
    """Episodes that end both ways, with rewards of both signs."""
    rng = np.random.default_rng(seed)
    taken, states = rng.integers(actions, size=n), np.zeros((n + 1, 2))
    for t in range(n):
        states[t + 1] = 0.8 * states[t] + [0.3 * taken[t] - 0.3, 0.0] + rng.normal(0, 0.4, 2)
    rewards = np.sin(states[1:, 0]) - 0.2 * taken * states[:-1, 1]
    return Transitions(states[:-1], taken, rewards, states[1:], rng.random(n) < 0.05, rng.random(n) < 0.05)


def gaussian(a, b):
    return np.exp(-0.5 * ((a[:, None] - b) ** 2).sum(2))


def dense_lspi(data, features, m, gamma, ridge, prior, iterations):
    """Q at the samples, with A summed afresh one sample at a time."""
    weights = None
    for _ in range(iterations):
        a, b = ridge.copy(), np.zeros(len(ridge))
        for x, u, r, y, end in zip(data.obs, data.actions, data.rewards, data.next_obs, data.terminated, strict=True):
            options, discount = np.array([features(y, v) for v in range(m)]), 0.0 if end else gamma
            successor = options.mean(0) if weights is None else options[(options @ weights).argmax()]
            f = features(x, int(u))
            a += np.outer(f, f - discount * successor)
            b += f * (r + discount * prior - prior)
        weights = np.linalg.solve(a, b)
    return prior + np.array([[features(x, u) @ weights for u in range(m)] for x in data.obs])


@settings(max_examples=12)
@given(seeds, st.integers(1, 4), st.sampled_from([1e-3, 1e-9]), st.sampled_from(["pivoted", "sequential"]))
def test_each_iteration_equals_the_dense_solution(seed, iterations, ridge, selection):
    data, options = walk(seed), {"ridge": ridge, "coupling": 0.7, "selection": selection, "threshold": 0.02}
    agent = KLSPI(2, 3, gamma=0.9, width=1.0, capacity=12, **options)
    agent.fit(data, iterations)
    centers, prior = agent.centers, np.where(data.terminated, 1, 10) * data.rewards
    penalty = ridge * len(data) * np.kron(np.linalg.inv(0.7 + 0.3 * np.eye(3)), gaussian(centers, centers))

    def features(x, action):
        return np.outer(np.eye(3)[action], gaussian(x[None], centers)).ravel()

    expected = dense_lspi(data, features, 3, 0.9, penalty, prior.min(), iterations)
    assert_allclose(agent.values(data.obs), expected, atol=1e-6)
    assert_allclose(agent.prior + gaussian(data.obs, centers) @ agent.weights, expected, atol=1e-6)


@settings(max_examples=6)
@given(seeds, st.integers(1, 3))
def test_the_papers_form_equals_its_algorithm_2(seed, iterations):
    data, agent = walk(seed), KLSPI(2, 3, gamma=0.9, **KLSPI.paper_options(2 * 2**0.5, 0.02))
    agent.fit(data, iterations)
    pairs = np.c_[data.obs, data.actions]
    centers = pairs[[np.flatnonzero((data.obs == center).all(1))[0] for center in agent.centers]]

    def features(x, action):
        return np.exp(-((np.r_[x, action] - centers) ** 2).sum(1) / 8)

    expected = dense_lspi(data, features, 3, 0.9, np.zeros((len(centers),) * 2), 0.0, iterations)
    assert_allclose(agent.values(data.obs), expected, atol=1e-6)


def test_lspi_equals_the_dense_solution():
    data, basis = walk(0), lspi.polynomial([-2, -2], [2, 2], 2)
    agent = lspi.LSPI(basis, 3, ridge=0.01)
    agent.fit(data, 3)
    expected = dense_lspi(data, lambda x, u: np.kron(np.eye(3)[u], basis(x[None])[0]), 3, 0.9, 0.01 * np.eye(18), 0, 3)
    assert_allclose(agent.values(data.obs), expected, atol=1e-9)


def test_the_chains_optimal_policy_has_the_known_values():
    pairs = [(state, side) for state in range(1, 21) for side in (-1, 1)]
    moves = np.array([(s, a, np.clip(s + (a if i else -a), 1, 20)) for s, a in pairs for i in range(10)])
    state, side, reached = moves.T
    data = Transitions(state / 20, np.where(side < 0, 0.1, 0.2), np.isin(state, (1, 20)), reached / 20)
    agent = KLSPI(1, (0.1, 0.2), gamma=0.9, **KLSPI.paper_options(0.4))
    assert agent.fit(data).converged and agent.n_centers == 18
    q = agent.values(np.arange(1, 21)[:, None] / 20)
    assert_allclose(q[[0, 1, 9]], [(8.897895, 8.176100), (7.874982, 6.434241), (2.815403, 2.693438)], atol=1e-6)
    assert_array_equal(q.argmax(1), plants.chain_values(plants.chain()).argmax(1))


@given(seeds, st.integers(2, 6), st.sampled_from([None, 0, 1]), st.sampled_from([None, 0.5]))
def test_one_centre_a_state_evaluates_the_samples_own_model_exactly(seed, size, first_action, action_width):
    rng = np.random.default_rng(seed)
    state, action = np.divmod(np.arange(16 * size) % (2 * size), 2)
    reached, ended = rng.integers(size, size=len(state)), rng.random(len(state)) < 0.1
    data, moves = Transitions(state, action, rng.normal(size=len(state)), reached, ended), np.zeros((size, 2, size))
    np.add.at(moves, (state, action, reached), ~ended / 8)
    rewards, q = data.rewards.reshape(8, size, 2).mean(0), np.zeros((size, 2))
    for _ in range(400):
        q = rewards + 0.9 * moves @ (q.max(1) if first_action is None else q[:, first_action])
    agent = KLSPI(1, 2, gamma=0.9, width=0.7, ridge=0.0, action_width=action_width)
    agent.fit(data, 20 if first_action is None else 1, first_action=first_action)
    assert_allclose(agent.values(np.arange(size)[:, None]), q, atol=1e-9)


@settings(max_examples=10)
@given(seeds, st.floats(-3, 3), st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([300, 4000]))
def test_results_do_not_depend_on_units(seed, first, second, third, n):
    data, scale, gain = walk(seed, n), 10.0 ** np.array([first, second]), 10.0**third
    flags = data.terminated, data.truncated
    other = Transitions(data.obs * scale + 300, data.actions, gain * data.rewards, data.next_obs * scale + 300, *flags)
    for make in (lambda: KLSPI(2, 3), lambda: KLSTD(2)):
        plain, scaled = make(), make()
        plain.fit(data), scaled.fit(other)
        assert_allclose(scaled.values(other.obs) / gain, plain.values(data.obs), atol=1e-4)


@settings(max_examples=10)
@given(seeds, st.floats(0, 1), st.sampled_from([0.5, 0.95, 1.0]))
def test_klstd_equals_lstd_with_traces(seed, lam, gamma):
    data, agent = walk(seed), KLSTD(2, gamma=gamma, lam=lam, width=1.0, capacity=10, ridge=1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "CHUNK", 17)
        agent.fit(data)
    f, g, prior = gaussian(data.obs, agent.centers), gaussian(data.next_obs, agent.centers), agent.prior[0]
    a, b, trace = 1e-4 * len(data) * gaussian(agent.centers, agent.centers), np.zeros(10), np.zeros(10)
    for t in range(len(data)):
        trace, discount = gamma * lam * trace + f[t], gamma * (not data.terminated[t])
        a += np.outer(trace, f[t] - discount * g[t])
        b += trace * (data.rewards[t] + discount * prior - prior)
        trace *= not (data.terminated[t] or data.truncated[t])
    assert_allclose(agent.values(data.obs), prior + f @ np.linalg.solve(a, b), atol=1e-7)


def test_klstd_streams_to_the_same_fit_after_its_memory_wraps():
    data, streamed, fitted = walk(0), KLSTD(2, memory=150, refit_every=None), KLSTD(2)
    streamed.start(data.obs[0])
    for reached, reward, ended, cut in zip(data.next_obs, data.rewards, data.terminated, data.truncated, strict=True):
        streamed.step(reached, reward, ended)  # A `start` with no announced end must cut the trace too.
        if ended or cut:
            streamed.start(reached)
    streamed.refit(), fitted.fit(data[50:])
    assert_array_equal(streamed.values(data.obs), fitted.values(data.obs))


@pytest.mark.parametrize("condition", [1e2, 1e10, np.inf])
def test_a_large_system_is_solved_to_double_precision_however_conditioned(condition):
    rng = np.random.default_rng(0)
    left, right = np.linalg.qr(rng.normal(size=(2, 600, 600)))[0]
    matrix = left * np.geomspace(1, 1 / min(condition, 1e10), 600) @ right
    matrix[:, 0] *= condition < np.inf
    b = matrix @ rng.normal(size=600)
    x = linear.BlockSolver(600).solve(matrix.reshape(2, 300, 2, 300).transpose(0, 2, 3, 1), b.reshape(2, 300))
    assert_allclose(matrix @ x.ravel(), b, atol=1e-12)
