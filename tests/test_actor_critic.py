import gymnasium as gym
import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learners import LEVELS, feed, fingerprint, stream
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl.kernels.options import CUTOFF, THRESHOLD
from onlinekrl.learners.actor_critic import algorithm

HERE = np.array([0.3, -0.2])
LOW, HIGH, SPREAD = np.array([-40.0, 100.0]), np.array([60.0, 900.0]), np.array([1.0, 4.0])
GAMMA, LAM, ALPHA, BETA, WIDTH = 0.9, 0.8, 0.3, 0.05, 0.12
FORMS = {"gibbs": (LEVELS,), "gaussian": (LOW, HIGH)}


class Reference:
    """The update of docs/actor-critic.md on dense arrays, with scores from finite differences of log pi.

    Its critic is started at the value of the best reward, which the stream shows first, so it needs no bonus.
    """

    def __init__(self, agent, discrete, learned):
        self.agent, self.discrete, self.learned = agent, discrete, learned
        self.centers, self.power, self.steps = np.zeros((0, 2)), 0.0, 0
        self.weights = np.zeros((0, 1 + (3 if discrete else 4 if learned else 2)))  # The critic's, then the actor's.

    def features(self, x):
        return naive.features(x, self.centers, WIDTH, cutoff=CUTOFF)

    def log_pi(self, outputs, action):
        if self.discrete:
            return outputs[LEVELS.index(action)] - np.log(np.exp(outputs).sum())
        spread = self.spread(outputs)
        return -np.sum(np.log(spread) + 0.5 * (((2 * action - LOW - HIGH) / (HIGH - LOW) - outputs[:2]) / spread) ** 2)

    def spread(self, outputs):
        return 2 * SPREAD / (HIGH - LOW) * (np.exp(outputs[2:]) if self.learned else 1)

    def move_on(self, x, value):
        """Follow the agent's dictionary: a new centre starts at the predictions, with no trace."""
        self.outputs = self.features(x) @ self.weights[:, 1:]
        known = {center.tobytes(): i for i, center in enumerate(self.centers)}
        self.centers = self.agent.centers
        order = [known.get(center.tobytes(), -1) for center in self.centers]
        self.weights = np.vstack([self.weights, [value, *self.outputs]])[order]
        self.traces = np.vstack([self.traces, np.zeros(self.weights.shape[1])])[order]
        self.f, self.old_value = self.features(x), value

    def start(self, x):
        self.traces = np.zeros_like(self.weights)
        self.move_on(x, self.features(x) @ self.weights[:, 0] if len(self.centers) else 2.0 / (1 - GAMMA))

    def step(self, action, x, reward, terminated):
        f, w, e, old = self.f, self.weights[:, 0], self.traces[:, 0], self.old_value
        value, reached, alpha = f @ w, self.features(x) @ w, ALPHA / (f @ f)
        error = reward + GAMMA * reached * (not terminated) - old
        e[:] = GAMMA * LAM * e + alpha * (1 - GAMMA * LAM * (e @ f)) * f
        w += error * e + alpha * (old - value) * f

        self.steps += 1
        self.power += (error**2 + (1e-6 * reward) ** 2 - self.power) / self.steps
        nudges = 1e-6 * np.eye(len(self.outputs))
        score = np.array(
            [self.log_pi(self.outputs + h, action) - self.log_pi(self.outputs - h, action) for h in nudges]
        )
        if not self.discrete:
            score *= np.r_[self.spread(self.outputs) ** 2, [algorithm.SPREAD_RATE] * 2][: len(score)]
        self.traces[:, 1:] = GAMMA * LAM * self.traces[:, 1:] + np.outer(f, score / 2e-6) / (f @ f)
        self.weights[:, 1:] += BETA * np.clip(error / np.sqrt(self.power), -3, 3) * self.traces[:, 1:]
        if not terminated:
            self.move_on(x, reached)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from(["gibbs", "gaussian", "learned"]), st.sampled_from([6, 150]))
def test_the_actor_follows_the_gradient_of_log_pi(seed, kind, capacity):
    options = {"gamma": GAMMA, "lam": LAM, "step_size": ALPHA, "actor_step": BETA, "width": WIDTH, "capacity": capacity}
    if kind != "gibbs":
        options |= {"spread": SPREAD, "learn_spread": kind == "learned"}
    agent = krl.ActorCritic(2, *FORMS.get(kind, (LOW, HIGH)), seed=seed, **options)
    rng, reference, x = np.random.default_rng(seed), Reference(agent, kind == "gibbs", kind == "learned"), HERE
    action = agent.start(x)
    reference.start(x)
    for t in range(400):
        applied = None
        if rng.random() < 0.2:
            applied = action = rng.choice(LEVELS) if kind == "gibbs" else agent.act(x) + 0.5 * SPREAD
        x, terminated = 0.97 * x + rng.normal(0, 0.3, 2), t > 0 and rng.random() < 0.03
        reward = rng.uniform(-3, 2) if t else 2.0
        following = agent.step(x, reward, terminated, applied=applied)
        reference.step(action, x, reward, terminated)
        if terminated:
            following = agent.start(x)
            reference.start(x)
        action = following
        assert_allclose(agent.actor_weights, reference.weights[:, 1 : 4 if kind == "gibbs" else 3], atol=1e-6)
    assert agent.n_centers == capacity
    outputs = reference.features(x) @ reference.weights[:, 1:]
    if kind == "gibbs":
        assert_allclose(np.log(agent.probabilities(x)), [reference.log_pi(outputs, a) for a in LEVELS], atol=1e-6)
    else:
        assert_allclose(agent.spread(x), reference.spread(outputs) * (HIGH - LOW) / 2, rtol=1e-5)
        assert_allclose(agent.act(x), (LOW + HIGH + outputs[:2] * (HIGH - LOW)) / 2, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_the_critic_is_true_online_td(form):
    options = {"gamma": GAMMA, "lam": LAM, "step_size": ALPHA, "width": 0.04, "capacity": 200}
    agent = krl.ActorCritic(2, *FORMS[form], **options)
    predictor = krl.TrueOnlineTD(2, threshold=THRESHOLD, cutoff=CUTOFF, **options)
    feed(agent, 1000), feed(predictor, 1000)
    assert agent.n_centers == 200
    assert_array_equal(agent.weights, predictor.weights)


def test_draws_have_the_stated_distribution():
    agent = krl.ActorCritic(2, LOW, HIGH, spread=SPREAD, actor_step=0, correlation=0.6, seed=0)
    draws = np.array([agent.start(HERE)] + [agent.step(HERE, 0.0) for _ in range(20_000)])
    noise = (draws - agent.act(HERE)) / SPREAD
    assert_allclose(np.cov(np.c_[noise[1:], noise[:-1]].T), np.kron([[1, 0.6], [0.6, 1]], np.eye(2)), atol=0.05)
    assert_allclose(noise.mean(0), 0, atol=0.05)
    agent = krl.ActorCritic(2, LEVELS, seed=0)
    feed(agent, 500)
    drawn = [agent.start(HERE) for _ in range(10_000)]
    assert_allclose([drawn.count(level) / 10_000 for level in LEVELS], agent.probabilities(HERE), atol=0.02)


def bandit(agent, reward, steps=6000):
    for t in range(steps):
        x = [t % 2]
        agent.step(x, reward(t % 2, agent.start(x)), True)
    return agent


def test_several_actions_find_their_own_optimum_in_each_state():
    best = np.array([[-20.0, 700.0], [30.0, 300.0]])
    agent = bandit(krl.ActorCritic(1, LOW, HIGH, seed=0), lambda x, u: -np.sum(((u - best[x]) / (HIGH - LOW)) ** 2))
    assert np.abs((agent.act([[0], [1]]) - best) / (HIGH - LOW)).max() < 0.06


def test_a_learned_spread_narrows_only_where_precision_pays():
    agent = krl.ActorCritic(1, -1.0, 1.0, spread=0.2, learn_spread=True, seed=0)
    bandit(agent, lambda x, u: -(u[0] ** 2) if x == 0 else abs(u[0] - agent.act([x])[0]))
    narrow, wide = agent.spread([[0], [1]])[:, 0]
    assert narrow < 0.15 < 0.3 < wide


def test_the_default_spread_falls_only_where_it_has_been():
    agent = krl.ActorCritic(1, 0.0, 10.0, width=0.1, seed=0)
    agent.start([5.0])
    bandit(agent, lambda x, u: 0.0, 2000)
    assert_allclose(agent.spread([[0.0], [5.0]]), [[1.4], [7.0]])


def test_gibbs_values_are_those_of_each_action():
    agent = bandit(krl.ActorCritic(1, LEVELS, actor_step=0, step_size=0.01, seed=0), lambda x, u: 5 * x + u)
    assert_allclose(agent.values([[0], [1]]), [[-1, 0, 1], [4, 5, 6]], atol=0.2)


def closed_loop(agent, inputs=1.0, rewards=1.0, shift=0.0, actions=1.0):
    x, said = np.zeros(2), []
    u = agent.start(x)
    for t in range(1500):
        said.append(float(np.sum(u)) / actions)
        x = np.array([0.9 * x[0] + 0.1 * x[1], 0.9 * x[1] + 0.2 * said[-1]])
        u = agent.step(x * inputs, rewards * (shift + (1.0 if t == 0 else -((x[0] - 0.5) ** 2))))
    return np.array(said)


@pytest.mark.parametrize("form", [(LEVELS,), (-1.0, 1.0)])
def test_units_do_not_matter(form):
    plain = closed_loop(krl.ActorCritic(2, *form, seed=0))
    scaled = krl.ActorCritic(2, *(8 * np.array(part) for part in form), seed=0)
    assert_array_equal(closed_loop(scaled, np.array([2.0**-20, 2.0**30]), 2.0**-40, actions=8), plain)
    assert_allclose(closed_loop(krl.ActorCritic(2, *form, seed=0), shift=50.0)[:300], plain[:300], atol=1e-4)


def test_reporting_the_drawn_action_as_applied_changes_nothing():
    quiet, told = (krl.ActorCritic(2, np.float32([-0.3]), np.float32([0.7]), seed=0) for _ in range(2))
    obs, rewards = stream(200)
    quiet.start(obs[0])
    action = told.start(obs[0])
    for x, reward in zip(obs, rewards, strict=True):
        quiet.step(x, reward)
        action = told.step(x, reward, applied=action)
        assert action.dtype == np.float32 and np.float32(-0.3) <= action[0] <= np.float32(0.7)
    assert fingerprint(told) == fingerprint(quiet)


def test_it_solves_the_continuous_mountain_car():
    env = gym.make("MountainCarContinuous-v0")
    agent = krl.ActorCritic.for_env(env, seed=0)
    krl.train(agent, env, 20_000, seed=0)
    assert krl.evaluate(agent, env, 5, seed=1).mean() > 90


def test_every_way_to_declare_the_actions():
    pendulum = gym.make("Pendulum-v1")
    assert krl.ActorCritic.for_env(pendulum).actions.high.tolist() == [2.0]
    assert krl.ActorCritic.for_env(pendulum, levels=5).actions.ravel().tolist() == [-2, -1, 0, 1, 2]
    assert krl.ActorCritic.for_env(gym.make("CartPole-v1")).actions.tolist() == [0, 1]
    assert repr(krl.ActorCritic(2, [-1], [3])) == repr(krl.ActorCritic(2, action_low=-1, action_high=3))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "either actions"),
        ({"action_low": -1}, TypeError, "either actions"),
        ({"actions": 3, "action_low": -1, "action_high": 1}, TypeError, "either actions"),
        ({"action_low": -np.inf, "action_high": 1}, ValueError, "finite action_low"),
        ({"action_low": -1, "action_high": 1, "spread": [1, 2]}, ValueError, "spread must be"),
        ({"actions": 3, "learn_spread": True}, ValueError, "no effect"),
    ],
)
def test_a_bad_declaration_is_named(options, error, message):
    with pytest.raises(error, match=message):
        krl.ActorCritic(2, **options)
