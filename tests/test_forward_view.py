"""The compiled backward view against the online lambda-return, through the public classes."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onlinekrl as krl
from onlinekrl.kernels.options import CUTOFF, WIDTH_SHARE
from onlinekrl.learners.sarsa.learner import PATIENCE, RARITY, SHARING, SLOWEST, STEP_SIZE


class Oracle:
    """Follows an agent, giving each centre that ever existed a coordinate of its own."""

    def __init__(self, agent):
        self.agent, self.options = agent, agent.options
        self.n_actions = len(self.options.get("actions", [0]))
        self.textbook = self.options["width"] is not None and self.options["step_size"] is not None
        self.weights, self.visits = np.zeros((0, self.n_actions)), np.zeros(0)
        self.live, self.centers, self.index, self.share = [], agent.centers, {}, WIDTH_SHARE

    def features(self, x, widths):
        f, o = np.zeros(len(self.weights)), self.options
        f[self.live] = naive.features(x, self.centers, widths, o["periods"], o["cutoff"], o["normalize"])
        return f

    def predict(self, x):
        """Values with the widths that x left behind, before any replacement widened them."""
        share = float(self.agent._core.dictionary.scale.info["share"])
        widening, self.share = share / self.share, share
        return self.features(x, self.agent.widths / widening) @ self.weights

    def move_on(self, x, q):
        self.centers, old, self.index = self.agent.centers, self.index, {}
        for center in self.centers:
            self.index[center.tobytes()] = old.get(center.tobytes(), len(self.weights))
            if center.tobytes() not in old:
                row = q * self.options["normalize"]
                self.weights, self.first = np.vstack([self.weights, row]), np.vstack([self.first, row])
                self.visits = np.append(self.visits, 0.0)
        self.live, self.q = list(self.index.values()), q
        self.f = self.features(x, self.agent.widths)

    def start(self, x):
        self.action = self.agent.start(x) or 0
        self.first, self.steps = self.weights.copy(), []
        self.move_on(x, self.predict(x))

    def replay(self):
        self.weights = naive.online_lambda_return(self.first, self.steps, self.options["gamma"], self.options["lam"])

    def step(self, x, reward, terminated, truncated, applied):
        taken = self.action if applied is None else applied
        favoured = self.agent._core.info["favoured"] and taken == self.action
        reach = np.where(np.arange(self.n_actions) == taken, 1.0, SHARING * (favoured and not self.textbook))
        chosen = self.agent.step(x, reward, terminated, truncated, applied=applied) or 0
        if self.steps:
            self.steps[-1][4] = self.q[taken]
            self.replay()
        visits = self.f @ self.visits * (1.0 if favoured else RARITY)
        size = self.options["step_size"] or STEP_SIZE / min(np.sqrt(1 + visits / PATIENCE), SLOWEST)
        self.visits += self.f
        q = self.predict(x)
        assumed = taken if taken != self.action and not self.textbook else chosen
        bootstrap, self.action = 0.0 if terminated else q[assumed], chosen
        self.td_error = reward + self.options["gamma"] * bootstrap - self.f @ self.weights[:, taken]
        self.steps.append([self.f, taken, reach * size / (self.f @ self.f), reward, bootstrap])
        self.replay()
        if not (terminated or truncated):
            self.move_on(x, q)


def worst_gap(agent, seed, steps=70, end_chance=0.03, stride=0.4):
    """The largest difference, after any step, in weights, values or TD error."""
    rng, oracle, worst = np.random.default_rng(seed), Oracle(agent), 0.0
    x = rng.normal(size=agent.n_inputs)
    oracle.start(x)
    for _ in range(steps):
        x = 0.97 * x + rng.normal(0, stride, len(x))
        terminated, truncated = rng.random(2) < end_chance
        applied = int(rng.integers(oracle.n_actions)) if rng.random() < 0.3 else None
        oracle.step(x, rng.normal(), terminated, truncated, applied)
        expected, probe = oracle.weights[oracle.live], rng.normal(size=len(x))
        gaps = [
            np.abs(agent.weights.reshape(expected.shape) - expected).max(),
            np.abs(agent.values(probe) - oracle.features(probe, agent.widths) @ oracle.weights).max(),
            abs(agent.td_error - oracle.td_error),
        ]
        worst = max(worst, max(gaps) / max(1.0, np.abs(expected).max()))
        if terminated or truncated or rng.random() < end_chance:
            x = x + rng.normal(0, stride, len(x))
            oracle.start(x)
    return worst


seeds = st.integers(0, 2**32)
options = st.fixed_dictionaries(
    {
        "gamma": st.sampled_from([0.0, 0.9, 0.99, 1.0]),
        "lam": st.sampled_from([0.0, 0.5, 0.9, 1.0]),
        "step_size": st.sampled_from([None, 0.1, 1.0]),
        "width": st.sampled_from([None, 0.15, 0.8]),
        "capacity": st.sampled_from([1, 4, 20, 512]),
        "periods": st.sampled_from([None, (2.0, None)]),
        "cutoff": st.sampled_from([0.0, CUTOFF, 0.3]),
        "normalize": st.booleans(),
    }
)


@given(seeds, st.integers(1, 7), st.sampled_from(["epsilon-greedy", "gibbs"]), options)
def test_sarsa_equals_the_forward_view(seed, n_actions, exploration, options):
    assert worst_gap(krl.TrueOnlineSarsa(2, n_actions, exploration=exploration, seed=seed, **options), seed) < 1e-10


@given(seeds, options)
def test_td_equals_the_forward_view(seed, options):
    assert worst_gap(krl.TrueOnlineTD(2, **options), seed) < 1e-10


@pytest.mark.parametrize(
    ("n_inputs", "n_actions", "width", "lam"), [(2, 3, 0.05, 1.0), (3, 3, None, 0.9), (2, 5, 0.05, 0.9)]
)
def test_it_holds_while_blocks_are_skipped_split_and_refilled(n_inputs, n_actions, width, lam):
    agent = krl.TrueOnlineSarsa(n_inputs, n_actions, capacity=300, width=width, lam=lam, seed=0)
    assert worst_gap(agent, 0, steps=900, end_chance=0.004, stride=0.2) < 1e-10
    assert agent.n_centers == 300


@given(seeds)
def test_the_accumulating_trace_is_rejected(seed):
    assert worst_gap(krl.TrueOnlineSarsa(2, 2, trace="accumulating", width=0.8, step_size=0.3, seed=seed), seed) > 1e-4


@given(seeds)
def test_the_two_traces_agree_on_one_step_sarsa(seed):
    assert worst_gap(krl.TrueOnlineSarsa(2, 2, trace="accumulating", lam=0.0, seed=seed), seed) < 1e-10


def test_the_accumulating_trace_is_classical_sarsa():
    rng, states = np.random.default_rng(0), np.array([[0.0], [100.0], [200.0]])
    agent = krl.TrueOnlineSarsa(1, 2, trace="accumulating", width=1.0, step_size=0.1, epsilon=0.5, seed=0)
    for x in states:
        action = agent.start(x)
    q, trace, state = np.zeros((3, 2)), np.zeros((3, 2)), 2
    for reward, following in zip(rng.normal(size=200), rng.integers(3, size=200), strict=True):
        chosen = agent.step(states[following], reward)
        trace *= 0.99 * agent.options["lam"]
        trace[state, action] += 1
        q += 0.1 * (reward + 0.99 * q[following, chosen] - q[state, action]) * trace
        state, action = following, chosen
        np.testing.assert_allclose(agent.values(states), q, atol=1e-12)


@pytest.mark.parametrize("lam", [0.5, 1.0])
def test_many_actions_hold_over_long_episodes(lam):
    agent = krl.TrueOnlineSarsa(2, 11, capacity=40, width=0.8, lam=lam, seed=0)
    assert worst_gap(agent, 1, steps=400, end_chance=0.003) < 1e-10
