"""KernelDyna's model against obvious references, and what it promises beyond the contract suite."""

import copy

import numba
import numpy as np
import pytest
from learners import LEVELS, feed, fingerprint
from numpy.testing import assert_allclose

import onlinekrl as krl
from onlinekrl import plots
from onlinekrl.kernels import dictionary
from onlinekrl.learners.dyna import atlas, ending, evidence, refitting
from onlinekrl.learners.dyna.experience import GAIN, MIDDLE, PERIOD
from onlinekrl.plants import rigs

PUSH = np.array([0.05, -0.1, 0.0])  # By action, in no order.


def swing(x, action):
    speed = 0.98 * x[1] - 0.2 * np.sin(x[0]) + PUSH[action]
    return np.array([x[0] + 0.2 * speed, speed])


def swings(episodes=12, length=50, noise=0.0, spread=1.5, seed=0):
    """A log of a damped pendulum, pushed at random and read through noisy sensors."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(episodes):
        actions, path = rng.integers(3, size=length), [rng.uniform(-spread, spread, 2)]
        for action in actions:
            path.append(swing(path[-1], action))
        seen = np.array(path) + rng.normal(0, noise, (length + 1, 2))
        parts.append(krl.Transitions(seen[:-1], actions, np.cos(np.array(path)[:-1, 0]), seen[1:]))
    return krl.Transitions.merge(*parts)


def fitted(data, planning=0, **options):
    agent = krl.KernelDyna(data.n_inputs, 3, seed=0, **options)
    agent.fit(data, planning)
    return agent


def true_path(x, actions):
    path = [np.array(x, float)]
    for action in actions:
        path.append(swing(path[-1], action))
    return np.array(path)


def test_a_fit_is_the_dense_ridge_solution_and_its_gradient_that_of_the_marginal_likelihood():
    data = swings(9, 40)
    data.next_obs += np.random.default_rng(1).normal(0, 0.01, data.next_obs.shape)
    data = krl.Transitions(data.obs, data.actions, data.rewards, data.next_obs)  # No step continues another.
    agent = fitted(data)
    fit, steps = agent._core.fit, agent._core.experience.steps.info[: len(data)]
    fit.filter.gains[:], trust, widths = 1.0, steps["trust"].copy(), fit.evidence.widths.copy()
    assert fit.info["phase"] == refitting.BEGIN
    fits = fit.info["fits"]
    while fit.info["fits"] == fits:
        agent.plan(1)
    smooth, own, prior = fit.draft.smooth, fit.evidence.info["own"], fit.solver.prior
    centers = dictionary.by_center(smooth.basis, smooth.basis.centers[:, dictionary.COORDINATES :])
    z = (data.obs - smooth.frame[:, MIDDLE]) * smooth.frame[:, GAIN]
    targets = np.c_[data.next_obs - data.obs, data.rewards - fit.draft.info["usual_reward"]]

    now = np.arange(len(z))
    stride = np.where(now < refitting.DENSE, 1, refitting.STRIDE)
    along = np.eye(2)[now // stride % 2]  # Each step's attracted input.
    faint = np.sqrt(refitting.ATTRACTION * stride * (now % stride == 0))[:, None]

    def regressors(z, widths):
        kernels = np.zeros((len(z), 96))
        kernels[:, : len(centers)] = np.exp(-0.5 * (((z[:, None] - centers) / widths) ** 2).sum(2))
        shared = np.c_[np.ones(len(z)), z, kernels]
        return np.hstack([shared, *(shared[:, :own] * (data.actions == a)[:, None] for a in range(3))])

    def solve(widths):
        design = regressors(z, widths)
        slopes = (regressors(z + 1e-5 * along, widths) - regressors(z - 1e-5 * along, widths)) / 2e-5
        undoing = np.c_[-along / smooth.frame[:, GAIN], np.zeros(len(z))]
        rows = np.vstack([design * np.sqrt(trust)[:, None], faint * slopes])
        stacked = np.vstack([rows * np.sqrt(prior), np.eye(len(prior))])
        wanted = np.vstack([targets * np.sqrt(trust)[:, None], faint * undoing, np.zeros((len(prior), 3))])
        weights, losses, _, singular = np.linalg.lstsq(stacked, wanted, rcond=0)
        variances = losses + 1e-6 * (wanted**2).sum(0)
        return design * np.sqrt(prior) @ weights, len(z) / 2 * np.log(variances).sum() + 3 * np.log(singular).sum()

    assert_allclose(fit.draft.residuals[: len(z)], targets - solve(widths)[0], atol=1e-6)
    slopes = [(solve(widths * np.exp(h))[1] - solve(widths / np.exp(h))[1]) / 2e-4 for h in 1e-4 * np.eye(2)]
    assert_allclose(fit.evidence.gradient, slopes, rtol=0.01, atol=0.01)


def test_the_model_follows_a_nonlinear_plant_with_unordered_actions():
    actions = np.random.default_rng(5).integers(3, size=40)
    assert_allclose(fitted(swings()).simulate([1.0, 0.0], actions), true_path([1.0, 0.0], actions), atol=0.01)


def test_an_irrelevant_input_gets_a_wide_kernel():
    widths = fitted(swings())._core.fit.evidence.widths
    assert widths[1] > evidence.WIDTH and widths[1] > 2 * widths[0]  # The plant is linear in its speed.


def test_sensor_noise_is_not_taken_for_damping():
    agent, coast = fitted(swings(20, 60, noise=0.15, spread=1.0)), np.full(60, 2)
    assert (agent._core.fit.filter.gains < 0.6).all()
    predicted, real = (abs(path[30:, 0]).max() for path in (agent.simulate([1, 0], coast), true_path([1, 0], coast)))
    assert predicted == pytest.approx(real, rel=0.2)
    assert (fitted(swings())._core.fit.filter.gains == 1).all()


def test_the_learners_practise_with_the_sensors_noise():
    assert_allclose(fitted(swings(20, 60, noise=0.15, spread=1.0))._core.world.blur / np.sqrt(3), 0.15, rtol=0.25)
    assert not fitted(swings())._core.world.blur.any()


@pytest.mark.parametrize("seed", range(3))
def test_an_imagined_state_is_led_back_to_the_circle_of_a_cosine_and_a_sine(seed):
    def seen(x):
        return np.c_[np.cos(x[:, 0]), np.sin(x[:, 0]), x[:, 1]]

    data = swings(30, 50, spread=3.0, seed=seed)
    agent = fitted(krl.Transitions(seen(data.obs), data.actions, data.rewards, seen(data.next_obs)))
    for x in seen(data.obs[::100]):
        assert np.hypot(*agent.simulate(x * [1.04, 1.04, 1], [2] * 3)[-1, :2]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("is_over", "method"),
    [(lambda x: (x[:, 0] < -1) | (x[:, 1] > 0.8), ending.LIMITS), (lambda x: x.sum(1) > 0.8, ending.REGRESSION)],
)
def test_endings_are_learned_as_limits_or_as_a_surface(is_over, method):
    data = swings(8, 30)
    going = ~is_over(data.obs)
    columns = (data.obs, data.actions, data.rewards, data.next_obs, is_over(data.next_obs))
    learned = fitted(krl.Transitions(*(column[going] for column in columns)), 200_000)._core.ending
    assert learned.info["method"] == method
    if method == ending.LIMITS:
        assert_allclose(learned.limits, [[-1, np.inf], [-np.inf, 0.8]], atol=0.1)


def test_a_wild_reading_does_not_bend_the_model():
    data, actions = swings(), np.zeros(20, int)
    data.obs[110] = data.next_obs[109] = 1e3
    assert_allclose(fitted(data).simulate([1.0, 0.0], actions), true_path([1.0, 0.0], actions), atol=0.01)


def test_a_periodic_input_and_a_hard_stop_are_modelled():
    rng, path = np.random.default_rng(0), [np.zeros(2)]
    actions = rng.choice(3, 600, p=[0.45, 0.2, 0.35])
    for action in actions:
        path.append(
            np.array([(path[-1][0] + 0.3) % (2 * np.pi), np.clip(path[-1][1] + 0.11 * (action - 1), -0.5, 0.5)])
        )
    agent = fitted(krl.Transitions(path[:-1], actions, np.zeros(600), path[1:]), periods=[2 * np.pi, None])
    end = agent.simulate([3.0, 0.0], np.zeros(10, int))[-1]
    assert_allclose(end, [6.0 - 2 * np.pi, -0.5], atol=1e-3)


def test_an_angle_and_a_counter_that_wrap_are_found_but_a_switch_is_not():
    rng, t = np.random.default_rng(0), np.arange(1001)
    actions = rng.integers(3, size=1000)
    path = np.c_[np.r_[0, np.cumsum(0.2 + 0.1 * PUSH[actions])] % (2 * np.pi), t % 10, t // 7 % 2]
    agent = fitted(krl.Transitions(path[:-1], actions, np.zeros(1000), path[1:]))
    assert_allclose(agent._core.world.smooth.frame[:, PERIOD], [-2 * np.pi, -10, 0], atol=0.01)
    assert_allclose(agent.simulate([6.0, 8, 0], [2] * 4)[-1, :2], [6.8 - 2 * np.pi, 2], atol=0.03)


def test_the_atlas_finds_the_nearest_cell_and_grows_until_it_covers_the_data():
    a, points = atlas.new_atlas(5, 1, 2000), np.random.default_rng(0).uniform(-1, 1, (2000, 5))
    start_over, file, find = map(numba.njit, (atlas.start_over, atlas.file, atlas.find))
    for _ in range(3):
        start_over(a, 1.0)
        for row, z in enumerate(points):
            file(a, z, 0, row)
    cells = dictionary.by_center(a.cells, a.cells.centers[:, dictionary.COORDINATES :])
    assert np.linalg.norm(points[:, None] - cells, axis=2).min(1).max() <= a.info["radius"]
    for z in 2 * points[:100]:
        distances = np.linalg.norm(cells - z, axis=1)
        assert find(a, z) == pytest.approx(max(distances.min() - a.info["radius"], 0))
        assert a.scratch.info["nearest"] == distances.argmin()


def test_a_goal_reached_once_lies_beyond_no_stop():
    path = np.r_[np.tile([0.0, 1, 2, 3], 5), 5, np.tile([0.0, 1, 2, 3], 5)]
    kept = path[:-1] != 5
    before, after = path[:-1][kept], path[1:][kept]
    agent = fitted(krl.Transitions(before, 1 * (after == 5), -np.ones(len(after)), after, after == 5))
    assert agent._core.world.smooth.stops.tolist() == [[0, 5]]


def test_planning_on_a_log_of_random_jumps_finds_the_exact_values():
    """No smooth function fits these, so the residuals must carry the plant."""
    rng = np.random.default_rng(0)
    following, rewards = rng.integers(8, size=(8, 3)), rng.random((8, 3))
    ends = following == 7
    exact = np.zeros((8, 3))
    for _ in range(200):
        exact = rewards + 0.8 * ~ends * exact.max(1)[following]
    s, a = rng.integers(8, size=400), rng.integers(3, size=400)
    agent = fitted(krl.Transitions(s, a, rewards[s, a], following[s, a], ends[s, a]), 600_000, gamma=0.8, width=0.2)
    assert_allclose(agent.values(np.arange(8.0)[:, None]).max(1), exact.max(1), rtol=0.05)


@pytest.mark.parametrize("seed", [0, 1])
def test_it_climbs_the_hill_in_few_steps_and_reports_a_good_model(seed):
    car = krl.plants.mountain_car()
    agent = krl.KernelDyna.for_env(car, seed=seed)
    assert np.isnan(agent.model_error).all()
    krl.train(agent, car, 2000, seed)
    assert krl.evaluate(agent, car, 30, seed=0).mean() > -130
    assert agent.trusts_model and agent.relative_model_error[0] < 0.2


@pytest.fixture(scope="module")
def driver():
    car = krl.plants.mountain_car()
    agent = krl.KernelDyna.for_env(car, seed=0)
    krl.train(agent, car, 1500, 0)
    return agent


def test_a_planner_that_goes_wrong_never_becomes_the_policy_and_starts_afresh(driver):
    agent, car = copy.deepcopy(driver), krl.plants.mountain_car()
    planner, ages = agent._core.planner.learner, []
    for _ in range(60):
        planner.table.rows[:, 0] += 1e3  # Always reverse.
        agent.plan(400)
        assert krl.evaluate(agent, car, 10, seed=0).mean() > -125
    for _ in range(100):
        agent.plan(4000)
        ages.append(int(planner.info["steps"]))
    assert min(np.diff(ages)) < 0
    assert krl.evaluate(agent, car, 30, seed=0).mean() > -110


def test_beyond_the_champions_ranges_the_planner_acts():
    agent = fitted(swings(spread=0.5), 40_000, curiosity=0)
    champion, planner = agent._core.trial.champion, agent._core.planner.learner
    champion.table.rows[:, 0] += 1e3
    planner.table.rows[:, 1] += 1e3
    assert agent.start([0.0, 0.0]) == 0
    planner.dictionary.scale.axes["high"][0] = 50.0
    assert agent.start([20.0, 0.0]) == 1 and agent.act([20.0, 0.0]) == 0


def test_a_copy_plans_on_exactly_through_trials_refits_and_fresh_starts(driver):
    first, second = copy.deepcopy(driver), copy.deepcopy(driver)
    for _ in range(8):
        first.plan(40_000)
        second.plan(40_000)
        second = copy.deepcopy(second)
    assert fingerprint(first) == fingerprint(second)


def test_a_constant_added_to_the_rewards_moves_only_the_values():
    data, states = swings(), np.random.default_rng(0).uniform(-1, 1, (200, 2))
    plain, paid = (
        fitted(krl.Transitions(data.obs, data.actions, data.rewards + shift, data.next_obs), 200_000)
        for shift in (0.0, 1e4)
    )
    assert_allclose(paid.values(states).max(1) - 1e6, plain.values(states).max(1), atol=3.0)


def test_the_model_error_is_that_of_predictions_made_beforehand():
    agent, data, misses = krl.KernelDyna(2, 3, planning=20, seed=0), swings(1, 150), []
    agent.start(data.obs[0])
    for x, action, reward, y in zip(data.obs, data.actions, data.rewards, data.next_obs, strict=True):
        misses.append(y - agent.simulate(x, [action])[1])
        agent.step(y, reward, applied=action)
    assert_allclose(agent.model_error, np.sqrt(np.mean(np.square(misses), 0)))


def test_a_model_that_predicts_nothing_hands_over_to_real_steps():
    agent, rng = krl.KernelDyna(1, 2, planning=20, gamma=0.5, seed=0), np.random.default_rng(0)
    action = agent.start(x := rng.random())
    for _ in range(3000):
        reward = float(action == (x > 0.5))
        action = agent.step(x := rng.random(), reward)
    assert not agent.trusts_model and not agent.exploring
    assert agent.act([[0.2], [0.8]]).tolist() == [0, 1]
    assert agent.weights.shape == (agent.n_centers, 2)


def test_jumps_are_doubted_even_on_a_cycle_that_the_model_has_learned():
    for seed in range(3):
        agent = krl.KernelDyna.for_env(plant := rigs.scrambled(), seed=seed)
        krl.train(agent, plant, 2000, seed)
        assert not agent.trusts_model


def test_random_labels_are_replayed_and_so_not_doubted():
    agent, rng = krl.KernelDyna(1, 2, planning=100, gamma=0.5, width=0.2, seed=0), np.random.default_rng(0)
    action = agent.start(x := rng.integers(6))
    for _ in range(1500):
        reward = float(action == x % 2)
        action = agent.step(x := rng.integers(6), reward)
    assert agent.trusts_model and agent.relative_model_error[0] > 0.5
    assert agent.act(np.arange(6.0)[:, None]).tolist() == [0, 1] * 3


def test_exploration_does_not_depend_on_the_rewards_sign_or_size():
    def first_turn(scale, shift):
        agent, x = krl.KernelDyna(2, 3, planning=40, seed=0), np.zeros(2)
        actions = [agent.start(x)]
        for _ in range(70):
            x = swing(x, actions[-1])
            actions.append(agent.step(x, scale * x[0] + shift))
        assert agent.exploring
        return actions

    assert first_turn(1.0, 0.0) == first_turn(-1e3, 5e3) == first_turn(1e-3, -1.0)


def test_without_curiosity_it_is_greedy():
    agent = krl.KernelDyna(2, 3, curiosity=0, seed=0)
    agent.fit(swings(), 5000)
    action = agent.start(x := np.array([1.0, 0.0]))
    for _ in range(100):
        action = agent.step(x := swing(x, action), np.cos(x[0]))
        assert action == agent.act(x)


def test_idle_planning_changes_the_values_unless_frozen():
    agent = krl.KernelDyna(2, LEVELS, planning=10, seed=0)
    agent.plan(1000)  # With no data there is nothing to do.
    feed(agent, 100)
    before, values = fingerprint(agent), agent.values([0.1, 0.1])
    agent.learning = False
    agent.plan(1000)
    agent.learning = True
    assert fingerprint(agent) == before
    agent.plan(1000)
    assert (agent.values([0.1, 0.1]) != values).all() and agent.n_steps == 100


def test_a_small_memory_follows_a_changed_plant():
    agent, x, rng = krl.KernelDyna(2, 3, planning=100, memory=200, seed=0), np.zeros(2), np.random.default_rng(0)
    agent.start(x)
    for t, action in enumerate(rng.integers(2, size=900)):
        agent.step(x := swing(x, action if t < 400 else 1 - action), 0.0, applied=action)
    assert_allclose(agent.simulate(x, [0])[1], swing(x, 1), atol=0.01)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.fit(swings(3)), ValueError, "150 steps, but memory is 100"),
        (lambda a: a.fit([1, 2]), TypeError, "Transitions"),
        (lambda a: a.fit(krl.Transitions([0.0], [0], [0.0], [1.0])), ValueError, "expected 2"),
        (lambda a: a.fit(krl.Transitions([[0, 0]], [7], [0.0], [[1, 1]])), ValueError, "action 7"),
        (lambda a: a.plan(-1), ValueError, "steps"),
        (lambda a: a.simulate([0, np.nan], [0]), ValueError, "finite"),
        (lambda a: a.simulate([0, 0], [0.5]), ValueError, "declared"),
        (lambda a: krl.KernelDyna(2, 3, planning=0), ValueError, "planning"),
        (lambda a: krl.KernelDyna(2, 3, memory=10**9), ValueError, "memory"),
        (lambda a: krl.KernelDyna(2, 3, curiosity=-1), ValueError, "curiosity"),
        (lambda a: plots.model_trajectories(a, swings(1), labels=["x"]), ValueError, "labels"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    agent = fitted(swings(1), memory=100)
    before = fingerprint(agent)
    with pytest.raises(error, match=message):
        call(agent)
    assert fingerprint(agent) == before


def test_the_plot_restarts_each_prediction_from_the_real_state():
    data = swings(2, 30, seed=3)
    figure = plots.model_trajectories(fitted(swings()), data, horizon=20, labels=["angle", "$peed"])
    real, predicted = (line.get_ydata().ravel() for line in figure.axes[0].lines)
    assert np.isnan(real).sum() == 4 and predicted[22] == real[22] == data.obs[20, 0]
    assert_allclose(predicted, real, atol=0.05)
    assert not np.array_equal(predicted, real, equal_nan=True)
