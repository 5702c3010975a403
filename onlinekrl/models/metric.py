"""The kernel part: its centres, and the metric in which it measures distance.

The metric follows the outer products of the fitted function's gradients, as in recursive feature machines. That mutes
idle inputs and finds oblique directions. Every change is a proposal, kept only if the evidence rises.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels import ald
from onlinekrl.models.evidence import SURE, Choices, Regression, Solution
from onlinekrl.models.fitting import conclude, fit_robustly, reweigh, settings_of
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import GAUSSIAN, Bumps, Posterior, Settings, no_bumps
from onlinekrl.models.samples import Samples, feature_cost
from onlinekrl.models.slices import Work, pieces
from onlinekrl.models.store import PAGE
from onlinekrl.native.memory import Array

FEWEST_ROWS = 48
_FLOOR = 1e-6  # A misfit under this share of the change's variance earns nothing.
_INDEPENDENT = 1e-6  # The ALD threshold.
_SPREAD = 0.25  # The variance of the rows, in squared widths, under a first metric.
_POWER = 0.5
_ZOOM = 1.4
_SCOUTS = 24  # The centres of a first look.
_PROBES = 384  # The rows at which gradients are taken.


class Effort(NamedTuple):
    """How hard a search tries."""

    rows: int
    rounds: int


QUICK, THOROUGH = Effort(1024, 1), Effort(4096, 8)


class _Trial(NamedTuple):
    regression: Regression
    solutions: list[Solution]

    @property
    def cost(self) -> float:
        return sum(self.regression.worth(one, _FLOOR) for one in self.solutions) + self.regression.samples.charges.sum()

    @property
    def metric(self) -> Array:
        return self.regression.bumps.metric


def _spaced(count: int, most: int) -> Array:
    """At most `most` of `count` indices, at irregular steps that cover them evenly."""
    return np.arange(count) if count <= most else np.unique((np.arange(most) * 0.6180339887 % 1.0 * count).astype(int))


def _thinned(samples: Samples, most: int) -> Work[Samples]:
    """At most `most` rows, in runs, so that the load can still be followed."""
    count = len(samples.points)
    if count <= most:
        return samples
    yield 30.0 + most * samples.points.shape[1] / 500
    return samples.take((_spaced(count // PAGE, most // PAGE)[:, None] * PAGE + np.arange(PAGE)).ravel())


def place(samples: Samples, metric: Array, capacity: int) -> Work[Bumps]:
    """Centres for a metric, by approximate linear dependence among a spread of the rows."""
    yield 30.0 + capacity * metric.size / 4000
    seen = samples.points[_spaced(len(samples.points), 4 * capacity)] @ metric
    chosen = ald.select(seen, GAUSSIAN, np.ones(len(seen)), _INDEPENDENT, capacity, pivoted=True)
    return Bumps(metric, seen[chosen.indices], chosen.factor)


class _Search:
    """Proposals for the metric, on some of the rows."""

    def __init__(self, layout: Layout, samples: Samples, capacity: int) -> None:
        self.layout, self.samples, self.capacity = layout, samples, capacity
        self._probes = samples.points[_spaced(len(samples.points), _PROBES)]
        self._variances = self._probes.var(0)

    def _spread(self, metric: Array) -> float:
        return float((self._probes @ metric).var(0).sum()) + 1e-100

    def round_metric(self, with_past: bool) -> Array:
        """Every reading and action counts alike, and so, if `with_past`, does each bank as a whole."""
        lengths = np.ones(len(self._variances))
        for bank in (*self.layout.changes, *self.layout.actions):
            lengths[bank] = with_past / np.sqrt(max(self._variances[bank].sum(), 1.0))
        metric = np.diag(lengths)[:, lengths > 0.0]
        return metric * np.sqrt(_SPREAD / self._spread(metric))

    def sees_past(self, metric: Array) -> bool:
        """Whether the banks count."""
        return bool(metric[self.layout.past].any())

    def try_bumps(self, bumps: Bumps, settings: Settings, *, freely: bool) -> Work[_Trial]:
        """Fit these features, from these settings. The choices among them move only if `freely`."""
        yield 40.0 + len(bumps.centers) ** 3 / 40_000
        regression, solutions = Regression(self.layout, self.samples, bumps), []
        for i, choices in enumerate(settings.choices.tolist()):
            work = (
                regression.choose(i, settings) if freely else regression.tune(i, Choices(*choices), settings.scales[i])
            )
            solutions.append((yield from work))
        return _Trial(regression, solutions)

    def try_metric(self, metric: Array, settings: Settings, *, freely: bool = False) -> Work[_Trial]:
        """`try_bumps`, on new centres."""
        return (
            yield from self.try_bumps((yield from place(self.samples, metric, self.capacity)), settings, freely=freely)
        )

    def along_gradients(self, trial: _Trial) -> Work[Array]:
        """The metric that the trial's own gradients suggest, with the rows as widely spread as before."""
        bumps, size = trial.regression.bumps, len(trial.metric)
        used = np.flatnonzero(trial.metric.any(1))
        products = np.zeros((len(used), len(used)))
        for solution in trial.solutions:
            weights = (yield from trial.regression.weights(solution))[0][size:]
            slopes = np.empty((len(self._probes), len(used)))
            for part, cost in pieces(len(slopes), 3.0 * feature_cost(bumps)):
                yield cost
                slopes[part] = bumps.slopes(self._probes[part], weights)[:, used]
            yield 20.0 + slopes.size * (len(used) + 40) / 30_000
            slopes -= slopes.mean(0)  # A constant slope is the affine part's business.
            own = slopes.T @ slopes / len(slopes)
            products += own / (own.trace() + 3.0 * solution.misfit / trial.regression.rows + _FLOOR * 100)
        yield 60.0 + len(used) ** 2 / 10
        values, vectors = np.linalg.eigh(products)
        metric = np.zeros((size, len(used)))
        metric[used] = vectors * (np.maximum(values, 0.0) + 1e-4 * values[-1] + 1e-30) ** _POWER
        return metric * np.sqrt(self._spread(trial.metric) / self._spread(metric))

    def improve(self, best: _Trial) -> Work[_Trial]:
        """One round of proposals."""
        settings = settings_of(best.solutions)
        trial = yield from self.try_metric((yield from self.along_gradients(best)), settings)
        best = min(best, trial, key=lambda one: one.cost)
        for zoom in (_ZOOM, 1.0 / _ZOOM):
            trial = yield from self.try_metric(best.metric * zoom, settings)
            if trial.cost < best.cost:
                return trial
        return best


def _forgiving(samples: Samples) -> Samples:
    """Weights that doubt only gross errors. What an affine fit took for outliers may be the very curvature sought."""
    weights = np.minimum(100.0 * samples.weights, 1.0)
    return samples._replace(weights=weights, charges=np.where(weights < 1.0, samples.charges, 0.0))


def _carried_over(earlier: Posterior, samples: Samples) -> Array:
    """An earlier fit's metric, in the standard units of these samples."""
    old, new = earlier.axes.inverse_width, samples.axes.inverse_width
    ratio = np.divide(old, new, out=np.zeros(len(new)), where=new > 0.0)
    return earlier.bumps.metric * np.r_[ratio, ratio[samples.axes.period > 0.0]][:, None]


def fit_kernels(
    layout: Layout, samples: Samples, affine: Posterior, earlier: Posterior, capacity: int, effort: Effort
) -> Work[Posterior]:
    """The best fit with a kernel part, starting from the `earlier` best; or `affine`, if the evidence prefers that."""
    count = len(samples.points)
    if not capacity or count < FEWEST_ROWS or (affine.noise**2 < _FLOOR * samples.unit**2).all():
        return affine
    capacity, some = min(capacity, count // 2), (yield from _thinned(samples, effort.rows))
    yield 100.0
    search, flat = _Search(layout, some, capacity), no_bumps(samples.points.shape[1])
    rival = yield from search.try_bumps(flat, affine.settings, freely=False)
    search.samples = _forgiving(some)
    if earlier.n_centers:
        best = yield from search.try_metric(_carried_over(earlier, samples), earlier.settings)
    else:
        plain, scouts = (yield from search.try_bumps(flat, affine.settings, freely=False)), []
        search.capacity = capacity if effort is THOROUGH else min(capacity, _SCOUTS + layout.n_inputs)
        for with_past in (False, True)[: 1 + affine.has_past]:
            scouts.append((yield from search.try_metric(search.round_metric(with_past), affine.settings, freely=True)))
        best = min(scouts, key=lambda one: one.cost + SURE * search.sees_past(one.metric))
        if best.cost > plain.cost - SURE:
            return affine
        search.capacity = capacity
    for _ in range(effort.rounds):
        errors = (yield from conclude(best.regression, best.solutions))[1]
        search.samples = (yield from reweigh(search.samples, errors)) or search.samples
        start = yield from search.try_bumps(best.regression.bumps, settings_of(best.solutions), freely=True)
        best = yield from search.improve(start)
        if best.cost > start.cost - SURE:
            break
    if best.cost > rival.cost - 2.0 * SURE:
        return affine
    if search.samples.points is samples.points:
        samples = search.samples
    return (yield from fit_robustly(layout, samples, best.regression.bumps, settings_of(best.solutions)))[0]
