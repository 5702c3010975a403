import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from onlinekrl.kernels import ald
from onlinekrl.kernels.mercer import Kernel

GAUSSIAN = Kernel("gaussian")
PAIRS = np.array([(state / 20, action) for state in range(1, 21) for action in (0.1, 0.2)])


def select(points, threshold, capacity=1000, pivoted=False, kernel=GAUSSIAN):
    return ald.select(points, kernel, kernel.diagonal(points), threshold, capacity, pivoted=pivoted)


def deltas(kernel, centers, points):
    """Equation 31."""
    k = kernel(centers, points)
    return kernel.diagonal(points) - (k * np.linalg.solve(kernel(centers, centers), k)).sum(0)


def test_the_built_in_kernels_follow_their_formulas():
    a, b = np.random.default_rng(0).normal(0, 2, (2, 37, 3))
    r = np.linalg.norm(a[:, None] - b, axis=2)
    assert_allclose(GAUSSIAN(a, b), np.exp(-(r**2) / 2), rtol=1e-12)
    assert_allclose(Kernel("matern")(a, b), (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r), rtol=1e-12)
    assert not Kernel("matern")(a, 1e200 * b).any()


def test_the_chain_keeps_the_known_pairs():
    kept = select(PAIRS * 2**0.5 / 0.4, 0.001)
    names = " ".join(f"{i // 2 + 1}{'LR'[i % 2]}" for i in kept.indices)
    assert names == "1L 1R 2L 2R 3L 4R 5L 7L 7R 9R 10L 12L 12R 14R 15L 17L 18R 20L"
    assert_allclose(kept.factor.diagonal()[:4] ** 2, [1, 0.117503097415, 0.030766765524, 0.003615190246], atol=1e-11)
    assert len(select(PAIRS / 0.4, 0.001).indices) == 14


@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([0.1, 1e-3, 1e-5]), st.booleans(), st.booleans())
def test_every_rejected_sample_is_within_the_threshold(seed, size, threshold, pivoted, matern):
    points, kernel = np.random.default_rng(seed).normal(size=(150, size)), Kernel("matern" if matern else "gaussian")
    kept = select(points, threshold, pivoted=pivoted, kernel=kernel)
    centers = points[kept.indices]
    assert deltas(kernel, centers, points).max() <= threshold + 1e-7
    assert kept.residual <= threshold < (kept.factor.diagonal() ** 2).min()
    assert_allclose(kept.factor @ kept.factor.T, kernel(centers, centers), atol=1e-12)


def test_sequential_selection_is_the_papers_loop(monkeypatch):
    monkeypatch.setattr(ald, "_BLOCK", 64)
    points, kept = np.random.default_rng(0).normal(size=(300, 2)), [0]
    for t in range(1, len(points)):
        if deltas(GAUSSIAN, points[kept], points[[t]])[0] > 0.01:
            kept.append(t)
    assert select(points, 0.01).indices.tolist() == kept


def test_pivoted_selection_adds_the_most_distant_until_full():
    points = np.random.default_rng(0).normal(size=(300, 2))
    kept = select(points, 1e-6, capacity=12, pivoted=True)
    assert len(kept.indices) == 12
    for size in range(1, 12):
        left = deltas(GAUSSIAN, points[kept.indices[:size]], points)
        assert left[kept.indices[size]] == pytest.approx(left.max(), rel=1e-6)
    assert kept.residual == pytest.approx(deltas(GAUSSIAN, points[kept.indices], points).max())
