"""KLSPI as a user meets it: safe defaults, what a fit reports, and learning from a controller."""

import copy
import gc

import numba
import numpy as np
import pytest
from learners import LEVELS, feed, fingerprint
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl import KLSPI, Transitions, jit, plants


@numba.njit
def release(x, p, rng):
    x[0], x[1] = jit.uniform(rng, -1.0, 1.0), jit.uniform(rng, -0.5, 0.5)


@numba.njit
def push(x, u, p, rng):
    x[1] += u[0] / p[0]
    x[0] += x[1] / p[0]
    return -abs(x[0]), False


def integrator(rate=10):
    return krl.Plant(reset=release, step=push, n_states=2, actions=LEVELS, params=[rate], max_steps=10 * rate)


def pd(obs):
    return max(-1, min(1, round(-2 * obs[0] - 2 * obs[1])))


def fitted(data, **options):
    agent = KLSPI(data.n_inputs, LEVELS, **options)
    agent.fit(data)
    return agent


def changed(data, **columns):
    names = ("obs", "actions", "rewards", "next_obs", "terminated")
    return Transitions(**{name: getattr(data, name) for name in names} | columns)


@pytest.fixture(scope="module")
def log():
    return Transitions.collect(integrator(), pd, 2000, seed=0, epsilon=0.2)


@pytest.mark.parametrize("rate", [10, 100])
def test_a_regulators_log_gives_a_better_policy_that_never_runs_away(rate):
    data = Transitions.collect(integrator(rate), pd, 200 * rate, seed=1, epsilon=0.2)
    run = Transitions.collect(integrator(rate), fitted(data), 1000 * rate, seed=2)
    assert np.abs(run.obs[:, 0]).max() < 1.5
    assert run.rewards.mean() > data.rewards.mean()


@numba.njit
def fill(x, p, rng):
    x[0] = x[1] = jit.uniform(rng, 20.0, 90.0)


@numba.njit
def heat(x, u, p, rng):
    x[0], x[1] = x[0] + (80.0 * u[0] + 20.0 - x[0]) / 200.0, x[1] + (x[0] - x[1]) / 600.0
    return -abs(x[1] - 60.0), False


def test_the_horizon_covers_the_slowest_input_of_a_plant_that_settles():
    def thermostat(x):
        return max(0, min(2, round(1 + 0.2 * (60 - x[1]) - 0.04 * (x[0] - x[1])))) / 2

    oven = krl.Plant(reset=fill, step=heat, n_states=2, actions=(0.0, 0.5, 1.0), max_steps=3000)
    data, agent = Transitions.collect(oven, thermostat, 90_000, seed=0, epsilon=0.2), KLSPI.for_env(oven)
    agent.fit(data)
    assert 300 < 1 / (1 - agent.gamma) < 600
    assert Transitions.collect(oven, agent, 90_000, seed=0).rewards.mean() > data.rewards.mean()


def test_the_unknown_looks_worst_unless_optimism_is_asked_for(log):
    far, agent = [50.0, 50.0], fitted(log)
    assert_allclose(agent.values(far), log.rewards.min() / (1 - agent.gamma))
    assert (agent.act(far), agent.act(np.negative(far))) == (-1.0, 1.0)
    assert_allclose(fitted(log, prior="optimistic").values(far), 0.0)
    assert_allclose(fitted(log, prior=-7.0).values(far), -7.0)


@pytest.mark.parametrize("options", [{}, {"prior": "optimistic"}, KLSPI.paper_options(1.0)])
def test_an_action_that_the_log_lacks_is_named_and_never_wins(log, options):
    agent = KLSPI(2, LEVELS, **options)
    result = agent.fit(log[log.actions != -1.0])
    assert result.missing_actions == (-1.0,) and "lacks the actions [-1.0]" in str(result)
    states = np.random.default_rng(0).normal(0, 3, (2000, 2))
    assert -1.0 not in agent.act(states) and 0 not in agent.values(states).argmax(1)


def test_the_result_says_whether_it_settled(log):
    agent = KLSPI(2, LEVELS)
    capped, full = agent.fit(log, max_iterations=2), agent.fit(log)
    assert (capped.converged, capped.iterations) == (False, 2) and "did not converge" in str(capped)
    assert full.converged and full.changes[:2] == capped.changes and full.changes[-1] == 0.0


def test_score_keeps_the_best_iteration(log):
    agent, second, scores = KLSPI(2, LEVELS), KLSPI(2, LEVELS), iter([0.0, 5.0, 1.0])
    assert agent.fit(log, 3, score=lambda _: next(scores)).scores == (0.0, 5.0, 1.0)
    second.fit(log, 2)
    assert_array_equal(agent.values(log.obs), second.values(log.obs))


def test_a_failed_or_interrupted_fit_changes_nothing(log):
    def interrupt(_):
        raise KeyboardInterrupt

    agent = fitted(log[:500])
    feed(agent, 30)
    before = fingerprint(agent)
    for error, message, data, options in [
        (ValueError, "0.5 in row 7", changed(log, actions=np.where(np.arange(2000) == 7, 0.5, log.actions)), {}),
        (ValueError, r"2\b.*\b1", Transitions([0.0], [0.0], [0.0], [0.0]), {}),
        (ValueError, "rewards", changed(log, rewards=1e300 * log.rewards), {}),
        (ValueError, "max_iterations", log, {"max_iterations": 0}),
        (TypeError, "Transitions", log.obs, {}),
        (KeyboardInterrupt, None, log, {"score": interrupt}),
    ]:
        with pytest.raises(error, match=message):
            agent.fit(data, **options)
        assert fingerprint(agent) == before


def test_one_wild_reading_does_not_stretch_the_widths(log):
    obs = log.obs.copy()
    obs[100] *= 1000
    assert_allclose(fitted(changed(log, obs=obs)).widths, fitted(log).widths, rtol=0.02)


@pytest.mark.parametrize(("rows", "size"), [([150], 20.0), ([150, 151, 152], -999.9), (range(50, 2000, 300), 999.9)])
def test_rare_glitches_are_left_out_and_named(log, rows, size):
    rows, obs, next_obs, rewards = np.array(rows), log.obs.copy(), log.next_obs.copy(), log.rewards.copy()
    obs[rows, 0], next_obs[rows - 1, 0], rewards[rows] = size, size, -abs(size)
    data, touched = changed(log, obs=obs, next_obs=next_obs, rewards=rewards), np.union1d(rows - 1, rows)
    clean = log[np.delete(np.arange(len(log)), touched)]
    for make in (lambda: KLSPI(2, LEVELS), lambda: krl.KLSTD(2)):
        agent, reference = make(), make()
        result = agent.fit(data)
        assert result.left_out == tuple(touched) and "wild reading: " in str(result)
        assert not reference.fit(clean).oddities
        assert_array_equal(agent.values(log.obs), reference.values(log.obs))


def test_a_rare_penalty_is_kept_but_not_expected_at_every_step(log):
    agent = KLSPI(2, LEVELS)
    result = agent.fit(changed(log, rewards=np.where(np.arange(2000) == 150, -50.0, log.rewards)))
    assert (result.left_out, result.rare_rewards) == ((), (150,))
    assert_allclose(agent.prior, -50.0)


def test_a_rare_but_real_excursion_is_kept(log):
    x = np.append(0.0, 30.0 * 0.8 ** np.arange(25))
    path = np.column_stack([x, np.zeros(26)])
    kicked = Transitions.merge(*[log] * 5, Transitions(path[:-1], np.zeros(25), -x[1:], path[1:]))
    assert not KLSPI(2, LEVELS).fit(kicked).left_out


def test_hours_at_rest_do_not_hide_the_transients(log):
    noise = np.random.default_rng(0).normal(0, 1e-4, (100_001, 2))
    rest = Transitions(noise[:-1], np.zeros(100_000), -np.abs(noise[1:, 0]), noise[1:])
    assert np.percentile(fitted(rest.merge(log)).novelty(log.obs), 99) < 1


def test_a_periodic_input_wraps(log):
    turned = changed(log, obs=log.obs + np.array([np.pi, 0]), next_obs=log.next_obs - np.array([np.pi, 0]))
    agent = fitted(turned, periods=(2 * np.pi, None))
    assert_allclose(agent.values(turned.obs), agent.values(turned.obs - [4 * np.pi, 0]), atol=1e-6)
    assert (agent.act(turned.obs) == fitted(log).act(log.obs)).mean() > 0.95


def matern(a, b):
    r = 5**0.5 * np.linalg.norm(a[:, None] - b, axis=2)
    return (1 + r + r**2 / 3) * np.exp(-r)


def test_a_users_kernel_gives_what_the_built_in_one_gives(log, tmp_path):
    fitted(log, kernel=matern, capacity=40).save(tmp_path / "agent.krl")
    own, built_in = krl.load(tmp_path / "agent.krl", kernel=matern), fitted(log, kernel="matern", capacity=40)
    assert_allclose(own.values(log.obs[:200]), built_in.values(log.obs[:200]), atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(lambda a, b: a[:, 0], "shape"), (lambda a, b: np.nan * a @ b.T, "finite"), (lambda a, b: 0 * a @ b.T, "k\\(s")],
)
def test_a_bad_kernel_is_named(log, kernel, message):
    with pytest.raises(ValueError, match=message):
        fitted(log, kernel=kernel)


def test_a_bar_shows_progress(log, capsys):
    KLSPI(2, LEVELS).fit(log, progress=True)
    assert "pass 1" in capsys.readouterr().err


def test_it_follows_the_controller_with_the_exploration_allowed_until_told_to_refit():
    for epsilon in (0.0, 0.3):
        agent = KLSPI(2, LEVELS, controller=lambda x: -2 * x[0] - 2 * x[1], epsilon=epsilon, refit_every=None, seed=0)
        krl.train(agent, integrator(), 3000, seed=0)
        data = agent.transitions
        followed = np.array([pd(x) for x in data.obs])
        assert (data.actions != followed).mean() == pytest.approx(epsilon * 2 / 3, rel=0.15)
        assert not agent.has_policy and (agent.act(data.obs) == followed).all()
    before = krl.evaluate(agent, integrator(), 20, seed=1).mean()
    assert agent.refit().converged and agent.has_policy
    assert krl.evaluate(agent, integrator(), 20, seed=1).mean() > before


def test_by_default_a_fast_loop_keeps_its_controller_for_longer():
    for rate, handed_over in ((10, True), (100, False)):
        agent = KLSPI(2, LEVELS, controller=pd, seed=0)
        krl.train(agent, integrator(rate), 5000, seed=0)
        assert agent.has_policy == handed_over


def test_a_controller_that_uses_every_action_is_not_replaced_without_exploration():
    agent = KLSPI(2, LEVELS, controller=pd, epsilon=0.0, seed=0)
    krl.train(agent, integrator(), 6000, seed=0)
    result = agent.refit()
    assert result.unexplored and "see epsilon" in str(result) and not (result.missing_actions or agent.has_policy)


def test_the_users_own_exploration_counts(log):
    agent = KLSPI(2, LEVELS, controller=pd, epsilon=0.0, refit_every=None)
    for t in range(len(log)):
        if t % 100 == 0:
            agent.start(log.obs[t])
        agent.step(log.next_obs[t], log.rewards[t], applied=log.actions[t])
    assert not agent.refit().unexplored and agent.has_policy


def test_a_controller_is_not_replaced_by_a_fit_that_knows_nothing():
    untried = KLSPI(2, LEVELS, controller=lambda x: 1.0, epsilon=0.0, refit_every=100)
    feed(untried, 300)
    unrewarded = KLSPI(2, LEVELS, controller=pd, epsilon=0.5, refit_every=100, seed=0)
    unrewarded.start([0.0, 0.0])
    for x in np.random.default_rng(0).normal(size=(300, 2)):
        unrewarded.step(x, -1.0)
    assert untried.n_centers and unrewarded.n_centers and not (untried.has_policy or unrewarded.has_policy)


@pytest.mark.parametrize(("between_episodes", "expected"), [(False, [50, 100, 150, 200]), (True, [70, 140, 210])])
def test_refits_happen_when_the_user_says(between_episodes, expected):
    agent, seen = KLSPI(2, LEVELS, refit_every=50, between_episodes=between_episodes, seed=0), {}
    feed(agent, 220, between=lambda: seen.setdefault(agent.weights.tobytes(), agent.n_steps))
    assert list(seen.values())[1:] == expected


def test_a_full_memory_forgets_where_data_is_densest(log):
    agent = fitted(log, memory=2000, refit_every=500)
    agent.start([0.0, 0.0])
    for _ in range(5000):
        agent.step([0.0, 0.0], 0.0)
    assert len(agent.transitions) <= 2000
    assert (np.abs(agent.transitions.obs[:, 0]) > 0.5).sum() > (np.abs(log.obs[:, 0]) > 0.5).sum() / 2


def test_compiled_training_refits_exactly_as_python_does():
    compiled, python = (KLSPI(2, LEVELS, controller=pd, refit_every=250, seed=0) for _ in range(2))
    krl.train(compiled, integrator(), 1000, seed=0)
    data = compiled.transitions
    for t in range(1000):
        if t % 100 == 0:
            python.start(data.obs[t])
        python.step(data.next_obs[t], data.rewards[t], False, t % 100 == 99)
    assert compiled.has_policy and fingerprint(python) == fingerprint(compiled)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: np.nan, lambda: [1.0, 2.0]])
def test_a_faulty_controller_raises_and_nothing_is_learned_across_the_gap(fault):
    agent = KLSPI(1, LEVELS, controller=lambda x: fault() if x[0] == 2 else 0.0, epsilon=0.0)
    agent.start([0.0]), agent.step([1.0], 0.0)
    with pytest.raises((ZeroDivisionError, ValueError), match=r"division|controller"):
        agent.step([2.0], 0.0)
    agent.step([3.0], 0.0), agent.step([4.0], 0.0)
    assert_array_equal(agent.transitions.next_obs - agent.transitions.obs, 1.0)


def test_a_state_without_its_agent_says_so():
    start = numba.njit(lambda state: jit.start(state, (0.0, 0.0)))
    agent = KLSPI(2, LEVELS, controller=lambda x: 1.0, epsilon=0.0)
    states = [agent.state, copy.deepcopy(agent.state)]
    assert start(agent.state) == 1.0
    del agent
    gc.collect()
    for state in states:
        with pytest.raises(RuntimeError, match="agent"):
            start(state)


@pytest.mark.parametrize(
    "options",
    [{"prior": "mean"}, {"kernel": "cubic"}, {"coupling": 1.0}, {"ridge": -1.0}, {"memory": 0}, {"refit_every": 0}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KLSPI(2, 3, **options)


def test_defaults_balance_the_pendulum_from_random_episodes():
    plant = plants.inverted_pendulum()
    agent = KLSPI.for_env(plant)
    agent.fit(Transitions.collect(plant, None, seed=0, episodes=300))
    assert not krl.evaluate(agent, plant, 5, seed=0).any()
