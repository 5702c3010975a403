"""Large dictionaries, which skip the blocks far from a state, against a comparison with every centre."""

import pickle

import naive
import numpy as np
import pytest

import onlinekrl as krl
from onlinekrl.linear.table import value_weights


def teach(agent, points, rng):
    agent.start(points[0])
    for x in points[1:]:
        agent.step(x, rng.normal())
    return agent


def check(agent, states, rtol=1e-9):
    core, options, centers = agent._core, agent.options, agent.centers
    weights = value_weights(core.table, core.dictionary)[:, 0]
    for x in states:
        features = naive.features(x, centers, agent.widths, options["periods"], options["cutoff"], True)
        assert agent.values(x) == pytest.approx(features @ weights, rel=rtol, abs=rtol)
        least = naive.squared_distances(x, centers, agent.widths, options["periods"]).min()
        assert agent.novelty(x) == pytest.approx(least**0.5, rel=rtol, abs=rtol)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("n_inputs", "capacity", "width"), [(1, 2100, 2e-4), (2, 2500, 0.01), (3, 2500, 0.04), (12, 9990, 0.25)]
)
def test_no_centre_is_missed_as_the_range_grows_and_centres_are_replaced(n_inputs, capacity, width, periodic):
    rng, periods = np.random.default_rng(0), [1.0 if periodic else None] + [None] * (n_inputs - 1)
    agent = krl.TrueOnlineTD(n_inputs, capacity=capacity, width=width, periods=periods)
    for size, count in ((1.0, 2 * capacity), (1.1, 300), (2.0, 300), (2.0, 1000)):
        teach(agent, size * rng.uniform(-0.5, 0.5, (count, n_inputs)), rng)
        near = rng.choice(agent.centers, 30) + width * rng.choice([0.0, 0.2], (30, 1)) * rng.normal(size=n_inputs)
        near[:, 0] += periodic * rng.integers(-50, 50, 30)
        check(agent, [*near, *rng.uniform(-0.5, 0.5, (30, n_inputs)) * rng.choice([1, 1, 3, 100], (30, 1))], 1e-7)
    assert agent.n_centers == capacity


def test_widths_that_adapt_a_large_offset_a_constant_input_and_a_wild_centre():
    rng, agent = np.random.default_rng(0), krl.TrueOnlineTD(4, capacity=2500)
    points = rng.random((6000, 4)) * [1e-20, 1e20, 10.0, 0.0] + [0.0, 0.0, 1e9, 5.0]
    for part in np.split(points, [4000, 5000]):
        check(teach(agent, part, rng), points[:40])
    check(teach(agent, [points[0] * [1.0, 1e30, 1.0, 1.0], *points[:9]], rng), points[:40])


def test_a_copy_goes_on_exactly_as_the_original_and_so_does_a_learner_that_is_overwritten():
    rng = np.random.default_rng(0)
    agent, other = (teach(krl.TrueOnlineTD(2, capacity=2500, width=0.01), rng.random((5000, 2)), rng) for _ in range(2))
    other._restore(agent._arrays())
    points, copies = rng.random((500, 2)), [other, pickle.loads(pickle.dumps(agent))]
    expected = teach(agent, points, np.random.default_rng(1)).values(points)
    for copy in copies:
        np.testing.assert_array_equal(teach(copy, points, np.random.default_rng(1)).values(points), expected)
