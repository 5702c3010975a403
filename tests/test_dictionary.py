"""The SIMD maths, the scale, and the dictionary's growth."""

import naive
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learners import feed, fingerprint, stream

import onlinekrl as krl
from onlinekrl.kernels import clustering, features
from onlinekrl.native import lanes, random
from onlinekrl.native.pointers import pinned_type


@numba.njit
def vector_exp(x, out):
    for row in range(len(x)):
        lanes.store(out, row, lanes.exp2(lanes.load(x, row)))


def visit(agent, points):
    agent.start(points[0])
    for x in points[1:]:
        agent.step(x, -1.0)
    return agent


def test_exp_is_accurate():
    x = np.linspace(-1000, 1000, 160_000).reshape(-1, lanes.LANES)
    vector_exp(x, out := np.empty_like(x))
    np.testing.assert_allclose(out, np.exp2(x), rtol=1e-15)


def test_simd_access_obeys_bounds_checks():
    with pytest.raises(IndexError):
        numba.njit(lambda x: lanes.total(lanes.load(x, 2)), boundscheck=True)(np.zeros((2, lanes.LANES)))


def test_tuples_of_the_same_name_and_form_have_addresses_of_different_types():
    one, other = (kind(2, 3)._core.scratch for kind in (krl.TrueOnlineSarsa, krl.ActorCritic))
    assert str(numba.typeof(one)) == str(numba.typeof(other))
    assert pinned_type(one) != pinned_type(other)


def test_random_draws_have_the_right_distributions():
    from scipy import stats

    draw, rng = numba.njit(lambda rng: (random.uniform(rng), random.normal(rng))), random.new_stream(0)
    uniform, normal = np.transpose([draw(rng) for _ in range(20_000)])
    assert stats.kstest(uniform, "uniform").pvalue > 0.01
    assert stats.kstest(normal, "norm").pvalue > 0.01


@given(st.integers(0, 2**32), st.floats(0.05, 1.9), st.sampled_from([None, (1.0, None)]))
def test_a_state_becomes_a_centre_by_the_papers_rule(seed, threshold, periods):
    points, widths, kept = np.random.default_rng(seed).random((400, 2)) - 0.5, np.array([0.04, 0.07]), np.zeros((0, 2))
    for x in points:
        if (2 - 2 * np.exp(-naive.squared_distances(x, kept, widths, periods) / 2) > threshold).all():
            kept = np.vstack([kept, x])
    agent = visit(krl.TrueOnlineTD(2, width=widths, threshold=threshold, periods=periods), points)
    assert sorted(map(tuple, agent.centers)) == sorted(map(tuple, kept))
    for x in points[:10] * 3:
        assert agent.novelty(x) == pytest.approx(naive.squared_distances(x, kept, widths, periods).min() ** 0.5)


def test_a_full_dictionary_drops_its_stalest_centre():
    agent = visit(krl.TrueOnlineTD(1, width=1.0, capacity=3), [0, 10, 20, 0, 30])
    assert sorted(agent.centers[:, 0]) == [0, 20, 30]
    assert agent.widths == [1.0]


@pytest.mark.parametrize("when", [0, 1, 150])
def test_one_wild_reading_does_not_stretch_the_scale(when):
    obs = stream(600)[0]
    wild = np.insert(obs, when, [1000.0, -1000.0], axis=0)
    np.testing.assert_allclose(*(visit(krl.TrueOnlineTD(2), x).widths for x in (obs, wild)), rtol=0.05)


def test_powers_of_two_change_no_action():
    plain, scaled = (krl.TrueOnlineSarsa(2, 3, capacity=150, seed=0) for _ in range(2))
    obs, rewards = stream(3000)
    units = np.array([2.0**-40, 2.0**20])
    assert plain.start(obs[0]) == scaled.start(obs[0] * units)
    for x, reward in zip(obs, rewards, strict=True):
        assert plain.step(x, reward) == scaled.step(x * units, reward * 2.0**-30)


def test_whole_turns_of_an_angle_change_nothing():
    turns = iter(np.random.default_rng(0).integers(-9, 9, 1000))
    plain, turned = (krl.TrueOnlineSarsa(2, 3, periods=(1.0, None), seed=0) for _ in range(2))
    np.testing.assert_array_equal(feed(plain, 300), feed(turned, 300, form=lambda x: (x[0] + next(turns), x[1])))


def test_a_constant_input_that_moves_is_novel_and_then_learned():
    agent = visit(krl.TrueOnlineTD(2), [(x, 5.0) for x in np.sin(np.arange(99))])
    assert agent.novelty([0.0, 5.0]) < 2
    assert agent.novelty([0.0, 6.0]) == np.inf
    assert visit(agent, [(0.0, 6.0)] * 3).novelty([0.0, 6.0]) < 2


def test_extreme_readings_give_finite_values():
    agent = visit(krl.TrueOnlineTD(1), 1e-140 * np.sin(np.arange(99)))
    assert np.isfinite(visit(agent, [1e100, 0.0, -1e100]).values([[1e100], [0.0], [5.0]])).all()


def test_a_range_shrinks_to_recent_episodes_but_not_to_a_long_rest():
    wave = np.sin(np.arange(200))
    resting, episodic = (visit(krl.TrueOnlineSarsa(1, 2), 100 * wave) for _ in range(2))
    before = resting.widths
    assert visit(resting, np.tile(wave, 100)).widths == before
    for _ in range(100):
        visit(episodic, wave)
    assert before / 100 <= episodic.widths <= before / 50


@numba.njit
def asked(d, x, f):
    features.locate(d, x, f)
    return clustering.is_new(d, f)


@given(st.integers(0, 10**6), st.floats(0.01, 1.99))
def test_the_clustering_check_is_the_papers_and_changes_nothing(seed, threshold):
    rng, agent = np.random.default_rng(seed), krl.TrueOnlineTD(2, width=0.5, threshold=threshold)
    for x in rng.normal(size=(30, 2)):
        before, k = fingerprint(agent), naive.features(x, agent.centers, 0.5, normalize=False).max(initial=0.0)
        assert asked(agent._core.dictionary, x, agent._core.scratch.features) == (2 - 2 * k > threshold)
        assert fingerprint(agent) == before
        agent.start(x)
