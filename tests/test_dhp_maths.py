"""DHP's parts against slow, obvious references: the forward view, the Newton backup, the tables."""

import naive
import numba
import numpy as np
import pytest
import scipy.linalg
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import onlinekrl as krl
from onlinekrl.kernels.options import CUTOFF
from onlinekrl.learners.dhp import analysis, backup, design, loads, regulator, trace
from onlinekrl.learners.dhp.features import FADE
from onlinekrl.models.memory import Layout
from onlinekrl.models.slices import finish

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
    """Those of the reading that the agent has just been given."""
    kernels = naive.features(x, agent.centers, agent.widths, cutoff=CUTOFF)
    return np.pad(kernels * agent._core.pending.info["fade"], (0, size - len(kernels)))


@settings(max_examples=25, deadline=None)
@given(SEEDS, st.floats(0, 1), st.booleans(), st.sampled_from([None, 0.3]))
def test_the_whole_learner_equals_the_forward_view(seed, lam, learned, width):
    """With growth, a changing scale, saturation, overrides, new designs, and episodes that end at a goal."""
    options = {"model": None if learned else bent, "lam": lam, "width": width, "termination": "goal", "seed": seed}
    agent, rng = krl.TrueOnlineDHP(2, -1, 1, cost=krl.QuadraticCost(1, 0.1), **options), np.random.default_rng(seed)
    core, weights, longest = agent._core, agent._core.critic.weights.reshape(2, -1), 0
    for _ in range(14 if learned else 4):
        x = rng.uniform(-2, 2, 2)
        u, start, steps = agent.start(x), weights.copy(), []
        for t in range(12):
            u = rng.uniform(-1, 1, 1) if rng.random() < 0.3 else u
            f, count, x = features(agent, x, 128), agent.n_centers, bent(x, u) + rng.normal(0, 0.1, 2)
            core.info["last_step"] = 0.0
            u = agent.step(x, 0.0, t == 11, applied=u)
            if not core.info["last_step"] or (not core.critic.carry.any() and t < 11):  # The trace was cut.
                start, steps = weights.copy(), []
                continue
            start[:, count : agent.n_centers] = weights[:, count : agent.n_centers]
            used = core.scratch.target.copy(), core.scratch.bootstrap.copy(), core.critic.carry.copy()
            steps.append((f, *used, core.info["last_step"], core.info["last_lam"]))
            gaps = (weights - forward_view(start, steps))[:, : agent.n_centers]
            assert np.abs(gaps).max() <= 1e-10 * max(1, np.abs(weights).max())
            longest = max(longest, len(steps))
    assume(weights.any() and longest > 3)


def test_the_fade_is_that_of_the_distance_from_rest():
    agent = krl.TrueOnlineDHP(2, -1, 1, cost=krl.QuadraticCost(1, 0.1), model=bent, width=[0.5, 2.0])
    agent.start([0.3, -1.0])
    assert agent._core.pending.info["fade"] == pytest.approx(0.61 / (0.61 + FADE))


@pytest.mark.parametrize("seed", range(10))
def test_a_backup_is_the_value_of_the_best_action_differentiated(seed):
    rng, n, m = np.random.default_rng(seed), 3, 1 + seed % 3
    (hessian, slope), jacobian = (np.cov(rng.normal(size=(k, 9))) for k in (n + m, n)), rng.normal(size=(n, n + m))
    gradient, bootstrap, u, w = rng.normal(size=n + m), rng.normal(size=n), np.zeros(m), backup.new_backup(n, m)
    limit = np.full(m, 0.1 if seed % 2 else 1e6)
    backup.expand(w, hessian, gradient, jacobian, slope, bootstrap, GAMMA)
    assert backup.minimize(w, u, -limit, limit) == w.limited.any()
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


def random_plant(rng, n, m):
    """A plant whose past matters a little, and a task for it."""
    layout = Layout(n, m)
    jacobian = 0.02 * rng.normal(size=(n, layout.size)) - 0.1 * np.eye(n, layout.size)
    jacobian[:, -m:] += rng.normal(size=(n, m)) / 3
    plant = regulator.Plant(layout, rng.normal(size=n), rng.normal(size=m), jacobian, rng.normal(size=n) / 9, True)
    free, unlimited = np.full(m, np.inf), np.full(n, np.inf)
    costs = np.zeros(n + m), np.cov(rng.normal(size=(n + m, 9))), GAMMA
    return plant, regulator.Task(layout, *costs, True, True, -free, free, free, -unlimited, unlimited, *np.ones((2, n)))


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 1), (2, 2)])
def test_the_doubling_algorithm_solves_riccatis_equation(n, m):
    plant, task = random_plant(np.random.default_rng(n + m), n, m)
    found, seen, h = finish(regulator.solve_riccati(plant, task.hessian, GAMMA)), np.eye(n, plant.size), task.hessian
    a, b = GAMMA**0.5 * plant.a, GAMMA**0.5 * plant.b
    slope = scipy.linalg.solve_discrete_are(a, b, seen.T @ h[:n, :n] @ seen, h[n:, n:], s=seen.T @ h[:n, n:])
    assert_allclose(found.slope, slope, atol=1e-9)


@pytest.mark.parametrize("n", [1, 2])
def test_the_tables_bring_any_load_to_any_set_point_and_predict_the_way(n):
    plant, task = random_plant(rng := np.random.default_rng(n), n, n)
    (tables,), layout = finish(design.design_known(task._replace(gamma=0.99999), [plant], 0)).tables, plant.layout
    aim, load, x = rng.normal(size=n), rng.normal(size=n) / 9, layout.rest(rng.normal(size=n), rng.normal(size=n))
    for _ in range(4000):
        terms = np.r_[1.0, aim - tables.anchor, load, x[:n] - aim, np.zeros(n), x[layout.past]]
        x[-n:] = terms[1 + 3 * n : 1 + 4 * n] = tables.action @ terms
        change = plant.drift + plant.jacobian @ (x - layout.rest(plant.reading, plant.action))
        assert_allclose(tables.change @ terms, change, atol=1e-10)
        x[:-n] = layout.F @ x[:-n] + layout.Gu @ x[-n:] + layout.Gy @ (change + load)
    assert_allclose([x[:n], x[-n:]], [aim, tables.hold @ terms], atol=1e-6)
    assert_allclose(tables.lift @ terms[: 1 + 3 * n], terms[1 + 3 * n :], atol=1e-3)


@pytest.mark.parametrize("delay", [0, 3])
def test_the_kernels_learn_nothing_on_a_linear_plant_within_its_limits(delay):
    """The cost is a function, so that they are in use though the past matters."""
    rng, pipe, x = np.random.default_rng(0), [0.0] * delay, 0.0
    agent = krl.TrueOnlineDHP(1, -50, 50, cost=lambda x, u: (2 * x, u), setpoint=1.0, gamma=0.99, seed=0)
    u = agent.start([x])
    for t in range(1500):
        pipe.append(u[0])
        x, agent.setpoint = 0.9 * x + 0.1 * pipe.pop(0), (-1.0) ** (t // 100)
        u = agent.step([x + 0.01 * rng.normal()], 0.0)
    assert agent._core.info["last_step"] > 0.0 and np.abs(agent._core.actor).max() < 1e-6


def test_the_gain_margin_is_where_the_loop_loses_stability():
    agent = krl.TrueOnlineDHP(1, -np.inf, np.inf, cost=krl.QuadraticCost(1, 0.01), model=([[0.9]], [[0.1]]))
    (margins,), gain = analysis.margins(agent._supervisor), agent.gain.item()
    assert 0.9 - 0.1 * margins.gain * gain == pytest.approx(-1.0)
    crossing = np.arccos((1.81 - (0.1 * gain) ** 2) / 1.8)
    assert margins.phase == pytest.approx(180 - np.degrees(np.angle(np.exp(1j * crossing) - 0.9)), abs=1.0)


def test_reseating_the_load_equals_having_observed_it():
    rng, (observed, reseated) = np.random.default_rng(0), (loads.new_loads(1), loads.new_loads(1))
    residuals, closeness = rng.normal(size=(50, 1)), rng.random(50)
    loads.set_load(observed, 0, 0.3)
    for (residual,), weight in zip(residuals, closeness, strict=True):
        loads.observe_load(observed, 0, residual, weight)
    loads.reseat(reseated, residuals, closeness, np.array([0.3]))
    assert_allclose(reseated.averages, observed.averages)
