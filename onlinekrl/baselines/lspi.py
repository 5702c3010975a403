"""LSPI with a basis chosen by hand, as Xu, Hu and Lu (2007) compare with. It runs on KLSPI's solver."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.kernels.mercer import Kernel, chunks
from onlinekrl.learners.klspi.iteration import MAX_ITERATIONS, policy_iteration
from onlinekrl.learners.klspi.result import FitResult, conclude
from onlinekrl.linear.lstd import MAX_WEIGHTS, BlockEvaluator, Features, Samples
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import declare_levels, level_indices
from onlinekrl.transitions import Transitions, check_transitions


def _box(low: Any, high: Any, count: int) -> tuple[Array, Array]:
    low, high = np.atleast_1d(checks.floats("low", low), checks.floats("high", high))
    if low.ndim != 1 or low.shape != high.shape or not (np.isfinite(high - low) & (low < high)).all():
        raise ValueError(f"low must be below high, one finite pair for each input, not {low} and {high}")
    checks.integer("the count of features", count ** len(low), 1, MAX_WEIGHTS)
    return low, high


def polynomial(low: Any, high: Any, degree: int = 4) -> Features:
    """Every product of the inputs up to a total `degree`, with each input scaled from [low, high] to [-1, 1]."""
    low, high = _box(low, high, checks.integer("degree", degree, 0) + 1)
    powers = np.array([p for p in itertools.product(range(degree + 1), repeat=len(low)) if sum(p) <= degree])
    return lambda obs: (((2.0 * obs - low - high) / (high - low))[:, None] ** powers).prod(axis=2)


def rbf_grid(low: Any, high: Any, count: int = 3, width: float = 1.0) -> Features:
    """Gaussians at `count` evenly spaced values of each input, from low to high. `width` is in grid spacings."""
    low, high = _box(low, high, checks.integer("count", count, 2))
    unit = checks.number("width", width, strict=True) * (high - low) / (count - 1)
    centers, kernel = np.array(list(itertools.product(*np.linspace(low, high, count).T))) / unit, Kernel("gaussian")
    return lambda obs: kernel(obs / unit, centers)


class LSPI:
    """Least-squares policy iteration with one block of weights for each action.

    Args:
        basis: A function from an (n, inputs) array of observations to their (n, features) array.
        actions: A count, or the values.
        gamma: The discount.
        ridge: Added to the diagonal of the summed system.
    """

    def __init__(self, basis: Features, actions: Any, *, gamma: float = 0.9, ridge: float = 1e-6) -> None:
        self._basis, self._levels = basis, declare_levels(actions)
        self._gamma, self._ridge = checks.number("gamma", gamma, 0.0, 1.0), checks.number("ridge", ridge)
        self._weights: Array | None = None

    def fit(
        self,
        data: Transitions,
        max_iterations: int = MAX_ITERATIONS,
        *,
        score: Callable[["LSPI"], float] | None = None,
        first_action: Any = None,
    ) -> FitResult:
        """As `KLSPI.fit`, except that an action that the data lacks has the value 0, and may be chosen."""
        actions, m = level_indices(self._levels, data.actions).astype(np.intp), len(self._levels)
        check_transitions(data, data.n_inputs)
        samples = Samples(data.obs, actions, data.rewards, data.next_obs, ~data.terminated)
        gram = np.eye(checks.integer("the count of features", self._features(data.obs[:1]).size, 1, MAX_WEIGHTS // m))
        evaluator = BlockEvaluator(samples, self._features, self._gamma, self._ridge * np.eye(m), gram, lambda _: None)
        first = None if first_action is None else int(level_indices(self._levels, [first_action])[0])

        def next_values(weights: Array) -> Array:
            return np.concatenate([self._features(part) @ weights.T for part in chunks(data.next_obs)])

        def rate(weights: Array) -> float:
            assert score is not None
            self._weights = weights
            return score(self)

        policies = ((i.weights, i) for i in policy_iteration(samples, evaluator, next_values, max_iterations, first))
        missing = np.delete(self._levels, actions, axis=0)
        self._weights, result = conclude(policies, None if score is None else rate, missing, self._ridge / len(data))
        return result

    def values(self, obs: Any) -> Array:
        """Q of each action, for one observation or a batch."""
        if self._weights is None:
            raise RuntimeError("there are no values yet: call fit first")
        array = checks.floats("the observation", obs)
        values = self._features(np.atleast_2d(array)) @ self._weights.T
        return values if array.ndim == 2 else values[0]

    def act(self, obs: Any) -> Any:
        """The greedy action, for one observation or a batch."""
        return self._levels[self.values(obs).argmax(axis=-1)]

    def _features(self, obs: Array) -> Array:
        return np.array(self._basis(obs), float)  # A copy, since the solver writes to it.
