"""The actions of a batch, which has a path of its own, against those of its rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import onlinekrl as krl


def taught(agent, points, rng, gain=1.0):
    agent.start(points[0])
    for x in points[1:]:
        agent.step(x, gain * rng.normal())
    return agent


def agrees_together(agent, batch):
    """Checks the batch against its rows, and returns whether it took the batch path."""
    assert_array_equal(agent.act(batch), [agent.act(row) for row in batch])
    return agent._together(agent.state.link.state, batch, np.empty((len(batch), 1)))


def borders(agent, points):
    """Pairs of states that close in on a change of action, down to the last bit."""
    found = []
    for one, other in zip(points[::2], points[1::2], strict=True):
        for _ in range(55 if agent.act(one) != agent.act(other) else 0):
            middle = 0.5 * (one + other)
            one, other = (middle, other) if agent.act(middle) == agent.act(one) else (one, middle)
            found += [one, other]
    return np.array([*found, *points])


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 3, 6, 11]),
    st.sampled_from([1.0, 1e-42, 1e-25, 1e38, 1e60]),
    st.sampled_from([0.0, 1e9]),
    st.fixed_dictionaries(
        {
            "width": st.sampled_from([None, 0.02, 0.3]),
            "capacity": st.sampled_from([1, 20, 300]),
            "periods": st.sampled_from([None, (2.0, None)]),
            "cutoff": st.sampled_from([0.0, 0.01, 0.5, 1.0]),
            "normalize": st.booleans(),
        }
    ),
)
def test_sarsa_agrees_at_borders_and_far_away(seed, n_actions, gain, shift, options):
    rng = np.random.default_rng(seed)
    agent = taught(
        krl.TrueOnlineSarsa(2, n_actions, seed=seed, **options), shift + rng.normal(size=(400, 2)), rng, gain
    )
    agrees_together(agent, borders(agent, shift + rng.normal(size=(30, 2))))
    agrees_together(
        agent, shift + rng.normal(size=(99, 2)) * 10.0 ** rng.choice([0, 0, 0, 1, 2, 4, 9, 40, 99], (99, 2))
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: krl.TrueOnlineSarsa(3, 3, width=0.8, periods=(None, 5.0, None), seed=0),
        lambda: krl.TrueOnlineSarsa(3, 7, width=0.8, epsilon=1.0, seed=0),
        lambda: krl.ActorCritic(3, 4, width=0.8, seed=0),
        lambda: krl.KLSPI(3, 3, capacity=40, periods=(None, 5.0, None), seed=0),
        lambda: krl.KernelDyna(3, 3, planning=10, seed=0),
    ],
    ids=["few actions", "many actions", "actor-critic", "KLSPI", "Dyna"],
)
def test_discrete_actions_are_found_together_and_agree_at_borders(build):
    rng, agent = np.random.default_rng(0), build()
    assert not agrees_together(agent, rng.normal(size=(40, 3)))
    taught(agent, rng.normal(size=(1500, 3)), rng)
    assert agrees_together(agent, rng.normal(size=(1001, 3)))
    assert agrees_together(agent, borders(agent, rng.normal(size=(60, 3))))


def test_another_kernel_goes_row_by_row():
    rng = np.random.default_rng(0)
    agent = taught(krl.KLSPI(2, 3, capacity=30, kernel="matern", seed=0), rng.normal(size=(300, 2)), rng)
    assert not agrees_together(agent, rng.normal(size=(50, 2)))


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e101])
def test_a_bad_reading_is_refused_even_in_an_input_that_never_varied(bad):
    rng = np.random.default_rng(0)
    batch = rng.normal(size=(300, 2)) * [1.0, 0.0]
    agent = taught(krl.TrueOnlineSarsa(2, 3, seed=0), batch, rng)
    batch[77, 1] = bad
    for ask in (agent.act, agent.values, agent.novelty):
        with pytest.raises(ValueError, match=r"finite.*row 77"):
            ask(batch)


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 3, 4, 5]),
    st.sampled_from([1, 4]),
    st.sampled_from([None, 0.4]),
    st.sampled_from([1, 20, 600]),
    st.booleans(),
)
def test_continuous_actions_agree_to_the_last_bit(seed, n_inputs, size, width, capacity, periodic):
    rng, limit = np.random.default_rng(seed), np.arange(1.0, size + 1)
    periods = [3.0 if periodic else None] + [None] * (n_inputs - 1)
    agent = krl.ActorCritic(n_inputs, -limit, limit, width=width, capacity=capacity, periods=periods, seed=seed)
    taught(agent, rng.normal(size=(700, n_inputs)), rng)
    batch = rng.normal(size=(75, n_inputs)) * 10.0 ** rng.choice([0, 0, 0, 0, 1, 2, 9, 99], (75, 1))
    assert_array_equal(agent.act(batch), [agent.act(row) for row in batch])


def test_continuous_actions_agree_as_the_centres_in_reach_change_and_where_distances_overflow():
    rng, agent = np.random.default_rng(0), krl.ActorCritic(2, [-1.0], [1.0], width=1e-60, capacity=100, seed=0)
    points = 5e-60 * rng.normal(size=(300, 2))
    taught(agent, points, rng)
    batch = np.concatenate([np.repeat(points[:5], 20, 0), agent.centers, points, np.repeat(points[5:15], 20, 0)])
    for rows in (batch, np.vstack([batch, [1e100, 0.0]]), np.vstack([agent.centers[:16], batch])):
        assert_array_equal(agent.act(rows), [agent.act(row) for row in rows])


def test_continuous_actions_are_found_together_once_there_are_centres():
    rng, agent = np.random.default_rng(0), krl.ActorCritic(2, np.float32([-1.0]), np.float32([1.0]), seed=0)
    batch, out = rng.normal(size=(40, 2)), np.empty((40, 1))
    assert_array_equal(agent.act(batch), np.zeros((40, 1), np.float32), strict=True)
    taught(agent, batch, rng)
    assert agent._together(agent.state.link.state, batch, out)
    assert_array_equal(out.astype(np.float32), agent.act(batch), strict=True)


@pytest.mark.parametrize("options", [{}, {"periods": (5.0, None)}, {"width": 0.5, "affine": False}], ids=str)
def test_dhp_agrees_to_the_last_bit(options):
    rng, plant = np.random.default_rng(0), krl.plants.linear([[0.9, 0.2], [0.0, 0.8]], np.eye(2), action_limit=1.0)
    agent = krl.TrueOnlineDHP.for_env(plant, cost=krl.QuadraticCost(1.0, 0.1), seed=0, **options)
    batch = rng.normal(size=(75, 2)) * 10.0 ** rng.choice([-1, 0, 0, 0, 1, 9, 99], (75, 1))
    assert_array_equal(agent.act(batch), [agent.act(row) for row in batch])
    krl.train(agent, plant, 1000, seed=0)
    agent.setpoint = [0.3, -0.1]
    assert_array_equal(agent.act(batch), [agent.act(row) for row in batch])
    assert agent._together(agent.state.link.state, batch, np.empty((75, 2)))
