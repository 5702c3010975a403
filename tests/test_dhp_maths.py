"""DHP's parts against slow, obvious references: the forward view, the Newton backup, the learned Jacobians."""

import naive
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import onlinekrl as krl
from onlinekrl.kernels.options import CUTOFF
from onlinekrl.learners.dhp import backup, trace
from onlinekrl.learners.dhp.features import FADE

GAMMA = 0.9
SEEDS = st.integers(0, 10**6)


def forward_view(start, steps):
    """Replay an episode toward the returns of the data so far. A step is (f, target, bootstrap, G, alpha, lambda)."""
    returns = [steps[-1][1]]
    for (_, target, bootstrap, carry, *_), (*_, lam) in zip(steps[-2::-1], steps[:0:-1], strict=True):
        returns.insert(0, target + lam * carry @ (returns[0] - bootstrap))
    weights = start.copy()
    for (f, *_, alpha, _), goal in zip(steps, returns, strict=True):
        weights += alpha * np.outer(goal - weights @ f, f)
    return weights


@numba.njit
def learn(critic, f, target, bootstrap, alpha, lam):
    trace.decay(critic, lam, len(f))
    trace.add(critic, alpha, 1.0, f, len(f))
    trace.follow(critic, target, alpha, 1.0, f, len(f))
    trace.keep_bootstrap(critic, bootstrap)


def worst_gap(seed, n, lam, tensor, identity):
    """Two episodes with random Jacobians, a growing dictionary and a terminal last step, checked at every step."""
    rng, critic, count, worst = np.random.default_rng(seed), trace.new_critic(n, 2, tensor), 2, 0.0
    weights = critic.weights.reshape(n, -1)
    for _ in range(2):
        trace.begin_episode(critic)
        start, steps = weights.copy(), []
        for t in range(20):
            if rng.random() < 0.5 and count < 32:
                trace.forget_slot(critic, count)
                start[:, count] = weights[:, count] = rng.normal(size=n)
                count += 1
            f, following = rng.random((2, 32)) * (np.arange(32) < count)
            carry = GAMMA * (np.eye(n) if identity else np.eye(n) + rng.normal(size=(n, n)) / 2)
            bootstrap = weights @ following * (t < 19)
            target, alpha = rng.normal(size=n) + carry @ bootstrap, rng.uniform(0.1, 1) / (f @ f)
            decay = rng.random() if lam is None else lam
            learn(critic, f.reshape(2, -1), target, bootstrap, alpha, decay)
            critic.carry[:] = carry if tensor else GAMMA
            steps.append((f, target, bootstrap, carry, alpha, decay))
            expected = forward_view(start, steps)
            worst = max(worst, np.abs(weights - expected).max() / max(1, np.abs(expected).max()))
    return worst


@given(SEEDS, st.integers(1, 4), st.none() | st.floats(0, 1))
def test_the_tensor_trace_equals_the_forward_view(seed, n, lam):
    assert worst_gap(seed, n, lam, tensor=True, identity=False) < 1e-10


@given(SEEDS, st.integers(1, 4), st.just(0.0) | st.floats(0.1, 1), st.booleans())
def test_the_scalar_trace_does_only_for_lambda_0_or_an_identity_jacobian(seed, n, lam, identity):
    gap = worst_gap(seed, n, lam, tensor=False, identity=identity)
    assert gap < 1e-10 if lam == 0 or identity else gap > 1e-4


def bent(x, u):
    return np.array([0.9 * x[0] + 0.3 * np.sin(x[1]), 0.8 * x[1] - 0.3 * np.sin(2 * x[0]) + 0.3 * u[0]])


def features(agent, x, size):
    distance2 = ((x / agent.widths) ** 2).sum()
    kernels = naive.features(x, agent.centers, agent.widths, cutoff=CUTOFF) * distance2 / (distance2 + FADE)
    return np.pad(kernels, (0, size - len(kernels)))


@given(SEEDS, st.floats(0, 1), st.booleans(), st.sampled_from([None, 0.3]))
def test_the_whole_learner_equals_the_forward_view(seed, lam, learned, width):
    """With growth, a changing scale, saturation, overrides, and episodes that end at a goal."""
    options = {"model": None if learned else bent, "lam": lam, "width": width, "termination": "goal", "seed": seed}
    agent, rng = krl.TrueOnlineDHP(2, -1, 1, cost=krl.QuadraticCost(1, 0.1), **options), np.random.default_rng(seed)
    core, weights = agent._core, agent._core.critic.weights.reshape(2, -1)
    for episode in range(4):
        x = rng.uniform(-2, 2, 2)
        u, start, steps = agent.start(x), weights.copy(), []
        for t in range(12):
            u = rng.uniform(-1, 1, 1) if rng.random() < 0.3 else u
            f, count, x = features(agent, x, 128), agent.n_centers, bent(x, u) + rng.normal(0, 0.2, 2)
            before, u = weights.copy(), agent.step(x, 0.0, t == 11, applied=u)
            if core.info["wild"] or (not core.critic.carry.any() and t < 11):  # The trace was cut.
                start, steps = weights.copy(), []
                continue
            start[:, count : agent.n_centers] = weights[:, count : agent.n_centers]
            work = core.scratch
            if agent.n_centers == count and t < 11:
                assert_allclose(work.bootstrap, before @ features(agent, x, 128), atol=1e-10)
            used = work.target.copy(), work.bootstrap.copy(), core.critic.carry.copy()
            steps.append((f, *used, core.info["last_step"], core.info["last_lam"]))
            assert_allclose(weights, forward_view(start, steps), atol=1e-10 * max(1, np.abs(weights).max()), rtol=0)
        assert episode < 3 or weights.any()


@pytest.mark.parametrize("seed", range(10))
def test_a_backup_is_the_value_of_the_best_action_differentiated(seed):
    rng, n, m = np.random.default_rng(seed), 3, 1 + seed % 3
    (hessian, slope), jacobian = (np.cov(rng.normal(size=(k, 9))) for k in (n + m, n)), rng.normal(size=(n, n + m))
    gradient, bootstrap, u, w = rng.normal(size=n + m), rng.normal(size=n), np.zeros(m), backup.new_backup(n, m)
    limit = np.full(m, 0.1 if seed % 2 else 1e6)
    backup.expand(w, hessian, gradient, jacobian, slope, bootstrap, GAMMA)
    assert backup.minimize(w, u, -limit, limit, True) == w.limited.any()
    curve, pull, free = (
        hessian + GAMMA * jacobian.T @ slope @ jacobian,
        gradient + GAMMA * bootstrap @ jacobian,
        ~w.limited,
    )

    def best(dx):
        z = np.r_[dx, np.where(free, 0.0, np.clip(w.wanted, -limit, limit))]
        z[n:][free] = -np.linalg.solve(curve[n:, n:][free][:, free], (pull + curve @ z)[n:][free])
        return z, pull @ z + z @ curve @ z / 2

    assert_allclose(-w.table[n:, -1], best(np.zeros(n))[0][n:], atol=1e-10)
    assert (np.abs(w.table[n:, -1]) <= limit + 1e-12).all()
    assert_allclose(w.table[:n, -1], [(best(e)[1] - best(-e)[1]) / 2 for e in np.eye(n)], atol=1e-9)
    backup.closed_loop(w, jacobian, GAMMA, carry := np.zeros((n, n)))
    assert_allclose(carry, [GAMMA * jacobian @ (best(e)[0] - best(0 * e)[0]) for e in np.eye(n)], atol=1e-9)


@pytest.mark.parametrize("periods", [None, (2.5, None)])
def test_learned_jacobians_are_the_derivatives_of_the_learned_model(periods):
    agent = krl.TrueOnlineDHP(2, -1, 1, cost=krl.QuadraticCost(1, 0.1), width=0.5, periods=periods, seed=0)
    rng = np.random.default_rng(0)
    for _ in range(2000):
        x, u = rng.uniform(-1, 1, 2), rng.uniform(-1, 1, 1)
        agent.start(x)
        agent.step(bent(x, u), 0.0, False, True, applied=u)
    model = agent._core.model
    theta, origin, late = model.fit.weights, model.outputs["origin"], model.fit.covariance[4]
    theta = np.delete(theta - np.outer(theta[:, 4], late / late[4]), 4, axis=1)  # The fit given that nothing is late.

    def predicted(x, u):
        line, distance2 = x - origin, (x / 0.5) @ (x / 0.5)
        if periods:
            line[0] = np.sin(x[0] * 2 * np.pi / 2.5) * 2.5 / (2 * np.pi)
        kernels = naive.features(x, agent.centers, 0.5, periods, CUTOFF) * distance2 / (distance2 + FADE)
        return x + theta[:, : 4 + len(kernels)] @ np.r_[1, line, u, kernels]

    jacobian = agent._core.scratch.jacobian
    krl.check_derivatives(predicted, lambda x, u: (jacobian[:, :2], jacobian[:, 2:]), x=x, u=u)
    true = [[0.9, 0.3 * np.cos(x[1]), 0], [-0.6 * np.cos(2 * x[0]), 0.8, 0.3]]
    assert_allclose(jacobian, true, atol=0.15)
