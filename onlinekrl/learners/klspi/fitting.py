"""From transitions to a fitted value function: choose the scales and the dictionary, then run the solver."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels import ald
from onlinekrl.kernels.expansion import Axes, embed_all, n_coordinates, nearest_all, new_axes, pack
from onlinekrl.kernels.mercer import Kernel, KernelBasis, KernelFunction
from onlinekrl.learners.klspi import defaults, glitches
from onlinekrl.learners.klspi.iteration import Iterate, policy_iteration
from onlinekrl.learners.klspi.result import FitResult
from onlinekrl.linear.lstd import BlockEvaluator, Evaluator, JointEvaluator, Progress, Samples, lstd
from onlinekrl.native.memory import Array
from onlinekrl.task.columns import Columns


@dataclasses.dataclass(frozen=True)
class Settings:
    """The checked options of a fit; see `KLSPI`. None is found from the data."""

    kernel: Kernel
    period: Array
    width: Array | None
    smoothness: float
    capacity: int
    threshold: float
    pivoted: bool
    gamma: float | None
    ridge: float | None
    prior: str | float
    coupling: float | None = None
    action_kernel: Array | None = None  # Between each two actions, if the dictionary holds state-action pairs.
    extrapolate: bool = False


class Solution(NamedTuple):
    """A value function, as `kernels.expansion` defines it."""

    axes: Axes
    states: Array  # (centres, inputs)
    points: Array  # (centres, coordinates)
    weights: Array  # (actions, centres)
    prior: Array  # (actions,)
    gamma: float


class Problem:
    """Transitions made ready to solve. Rewards are taken relative to the prior, which leaves zero as the new prior."""

    def __init__(self, data: Columns, settings: Settings) -> None:
        self._settings, self.left_out = settings, np.empty(0, np.intp)
        self._data = data = data if settings.extrapolate else self._without_glitches(data)
        live = ~data.terminated
        self._pool = defaults.pool(data.obs, data.next_obs, settings.period, max(defaults.POOL, 4 * settings.capacity))
        scales = defaults.measure(
            data.obs[self._pool], data.actions[self._pool], data.next_obs[self._pool], settings.period
        )
        self.time_scale, regulating = scales.steps, settings.prior == "pessimistic" and bool(live.all())
        self.gamma = defaults.gamma(scales, regulating) if settings.gamma is None else settings.gamma
        self.ridge = defaults.ridge(scales.steps) if settings.ridge is None else settings.ridge
        self._axes = self._choose_axes(scales)
        rare = glitches.wild_rewards(data.rewards) & live
        self.rare_rewards = self._given_rows(np.flatnonzero(rare))
        self._prior, self._span = defaults.prior(settings.prior, data.rewards, live, rare, self.gamma)
        rewards = data.rewards - (1.0 - self.gamma * live) * self._prior
        rewards[np.abs(rewards) < 1e-12 * np.abs(data.rewards)] = 0.0  # Or rounding would choose the policy.
        self.taken = np.flatnonzero(np.bincount(data.actions))  # The solver knows only these actions.
        actions = np.searchsorted(self.taken, data.actions)
        self._samples = Samples(self._embed(data.obs), actions, rewards, self._embed(data.next_obs), live)

    def control(
        self, n_actions: int, max_iterations: int, first_action: int | None, progress: Progress
    ) -> Iterator[tuple[Solution, Iterate]]:
        """KLSPI: the value function after each iteration."""
        samples, settings = self._samples, self._settings
        rows, evaluator, plain = (self._blocks if settings.action_kernel is None else self._joint)(progress)
        centers = samples.points[rows]

        def next_values(weights: Array) -> Array:
            return settings.kernel.weigh(samples.next_points, centers, plain(weights))

        first = None if first_action is None else int(np.searchsorted(self.taken, first_action))
        for iterate in policy_iteration(samples, evaluator, next_values, max_iterations, first, settings.ridge is None):
            yield self._solution(rows, plain(iterate.weights), n_actions), iterate

    def predict(self, lam: float, progress: Progress) -> Solution:
        """KLSTD(lambda): the value function of the policy behind the data."""
        rows, basis = self._dictionary()
        ends, ridge = self._data.terminated | self._data.truncated, self.ridge * len(self._samples.live) * basis.gram
        weights = lstd(self._samples, ends, basis.features, self.gamma, lam, ridge, progress)
        return self._solution(rows, basis.plain(weights)[None], 1)

    def thinned(self, centers: Array, size: int) -> Array:
        """The rows, in order, that are left when the oldest of the most crowded places go, until `size` remain.

        A place is an action and a nearest centre. Forgetting by age alone would leave a good regulator nothing but
        its set point, and its next fit would not know the way back there.
        """
        samples, nearest = self._samples, np.empty(len(self._samples.points), np.int64)
        nearest_all(samples.points, pack(centers), nearest)
        places = samples.actions * len(centers) + nearest
        order = np.argsort(places, kind="stable")
        newer = np.empty(len(order), np.intp)  # For each row, the count of later ones in its place.
        newer[order] = np.cumsum(np.bincount(places))[places[order]] - 1 - np.arange(len(order))
        return self._given_rows(np.sort(np.lexsort((-np.arange(len(order)), newer))[:size]))

    def _without_glitches(self, data: Columns) -> Columns:
        wild = glitches.wild_states(data.obs, data.next_obs, ~data.terminated, self._settings.period)
        if wild.all() or not wild.any():
            return data
        self.left_out = np.flatnonzero(wild)
        data = data._replace(truncated=data.truncated | np.roll(wild, -1))
        return Columns(*(column[~wild] for column in data))

    def _given_rows(self, rows: Array) -> Array:
        """Rows of the samples, as rows of the data before any were left out."""
        return rows + np.searchsorted(self.left_out - np.arange(len(self.left_out)), rows, side="right")

    def annotated(self, result: FitResult) -> FitResult:
        """`result` with what was unusual in the data."""
        left_out, rare_rewards = tuple(self.left_out.tolist()), tuple(self.rare_rewards.tolist())
        return dataclasses.replace(result, left_out=left_out, rare_rewards=rare_rewards)

    def _blocks(self, progress: Progress) -> tuple[Array, Evaluator, Callable[[Array], Array]]:
        """A dictionary of states, in the kernel k(x, y) C[a, b], where C is 1 for equal actions and else `coupling`."""
        rows, basis = self._dictionary()
        rho = defaults.coupling(self.ridge, basis.size) if self._settings.coupling is None else self._settings.coupling
        coupling = self.ridge * len(self._samples.live) * np.linalg.inv(rho + (1.0 - rho) * np.eye(len(self.taken)))
        evaluator = BlockEvaluator(self._samples, basis.features, self.gamma, coupling, basis.gram, progress)
        return rows, evaluator, basis.plain

    def _joint(self, progress: Progress) -> tuple[Array, Evaluator, Callable[[Array], Array]]:
        """The paper's dictionary of state-action pairs."""
        samples, settings = self._samples, self._settings
        assert settings.action_kernel is not None
        between = settings.action_kernel[np.ix_(self.taken, self.taken)]

        def kernel(s: Array, t: Array) -> Array:
            return settings.kernel(s[:, :-1], t[:, :-1]) * between[:, t[:, -1].astype(int)][s[:, -1].astype(int)]

        rows, basis = self._dictionary(np.column_stack([samples.points, samples.actions]), kernel)
        ridge = self.ridge * len(samples.live) * basis.gram
        evaluator = JointEvaluator(samples, basis.features, self.gamma, len(between), ridge, progress)
        return rows, evaluator, lambda weights: basis.plain(weights) * between[:, samples.actions[rows]]

    def _dictionary(
        self, points: Array | None = None, kernel: KernelFunction | None = None
    ) -> tuple[Array, KernelBasis]:
        """The rows that become centres, and their features."""
        settings, states = self._settings, self._samples.points
        points, kernel = states if points is None else points, kernel or settings.kernel
        rows = self._pool if settings.pivoted else np.arange(len(points))
        diagonal = settings.kernel.diagonal(states[rows])
        kept = ald.select(
            points[rows], kernel, diagonal, settings.threshold, settings.capacity, pivoted=settings.pivoted
        )
        if not len(kept.indices):
            raise ValueError(f"no sample has a kernel value k(s, s) above the threshold, {settings.threshold:g}")
        rows = rows[kept.indices]
        return rows, KernelBasis(kernel, points[rows], kept.factor, self.ridge)

    def _choose_axes(self, scales: defaults.Scales) -> Axes:
        settings, axes = self._settings, new_axes(self._settings.period)
        if settings.width is None:
            axes.origin[:] = scales.middle
            axes.inverse_width[:] = defaults.inverse_widths(scales, settings.smoothness)
        else:
            axes.inverse_width[:] = 1.0 / settings.width
        if not settings.extrapolate:
            for i, (here, there) in enumerate(zip(self._data.obs.T, self._data.next_obs.T, strict=True)):
                axes.low[i], axes.high[i] = min(here.min(), there.min()), max(here.max(), there.max())
        return axes

    def _embed(self, obs: Array) -> Array:
        points = np.empty((len(obs), n_coordinates(self._axes)))
        embed_all(self._axes, np.require(obs, float, ("C", "W")), points)
        return points

    def _solution(self, rows: Array, weights: Array, n_actions: int) -> Solution:
        """An action that the data lacks gets the others' mean value, less the whole span of values: it never wins."""
        everything, prior = np.tile(weights.mean(axis=0), (n_actions, 1)), np.full(n_actions, self._prior - self._span)
        everything[self.taken], prior[self.taken] = weights, self._prior
        return Solution(self._axes, self._data.obs[rows], self._samples.points[rows], everything, prior, self.gamma)
