"""The kernel part: its centres, and the metric in which it measures distance.

The metric follows the outer products of the fitted function's gradients, as in recursive feature machines. That mutes
idle inputs and finds oblique directions. Every change is a proposal, kept only if the evidence rises.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels import ald
from onlinekrl.models.evidence import SURE
from onlinekrl.models.fitting import Solved, conclude, fit_robustly, rank_pages, residuals, reweigh, solve_all
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import GAUSSIAN, Bumps, Posterior, Settings
from onlinekrl.models.proving import error_ratio
from onlinekrl.models.samples import Samples, feature_cost
from onlinekrl.models.slices import Work, pieces
from onlinekrl.models.store import PAGE, Store
from onlinekrl.native.memory import Array

FEWEST_ROWS = 48
_FLOOR = 1e-8  # A misfit under this share of the change's variance earns nothing.
_INDEPENDENT = 1e-6  # The ALD threshold.
_SPREAD = 0.25  # The variance of the rows, in squared widths, under a first metric.
_UNUSED = 0.15  # How much, at first, a stage counts that the affine fit does not use.
_CHARGE = 2.0  # Akaike's, for one fitted number.
_POWER = 0.5
_ZOOM = 1.4
_EARNED = 0.15  # The share of the free-run error that a new kernel part must remove. Half of that keeps one.
_PROBES = 384  # The rows at which gradients are taken.


class Effort(NamedTuple):
    """How hard a search tries."""

    rows: int
    rounds: int
    scouts: int  # The centres of a first look.


QUICK, THOROUGH = Effort(1024, 1, 24), Effort(4096, 8, 512)


def _sees_past(trial: Solved) -> bool:
    return bool(trial.regression.bumps.metric[trial.regression.layout.past].any())


def _uncharged(trial: Solved) -> float:
    return sum(trial.regression.worth(one, _FLOOR) for one in trial.solutions)


def _cost(trial: Solved) -> float:
    """The evidence does not see that the metric was fitted too, so each stage of memory in it is charged for."""
    past = trial.regression.layout.past
    return _uncharged(trial) + _CHARGE * (past.stop - past.start) * _sees_past(trial)


def _spaced(count: int, most: int) -> Array:
    """At most `most` of `count` indices, at irregular steps that cover them evenly."""
    return np.arange(count) if count <= most else np.unique((np.arange(most) * 0.6180339887 % 1.0 * count).astype(int))


def _telling(samples: Samples, posterior: Posterior, most: int) -> Work[Samples]:
    """At most `most` rows: the pages that tell most."""
    if len(samples.points) <= most:
        return samples
    ranked = yield from rank_pages(samples, posterior, int(samples.places[-1]) // PAGE + 1, 0)
    yield 60.0 + most * samples.points.shape[1] / 500
    return samples.take(np.isin(samples.places // PAGE, ranked[-(most // PAGE) :], kind="table"))


def place(samples: Samples, metric: Array, capacity: int) -> Work[Bumps]:
    """Centres for a metric, by approximate linear dependence among a spread of the rows."""
    yield 60.0 + capacity * metric.size / 2000
    seen = samples.points[_spaced(len(samples.points), 4 * capacity)] @ metric
    chosen = yield from ald.selecting(seen, GAUSSIAN, np.ones(len(seen)), _INDEPENDENT, capacity, pivoted=True)
    return Bumps(metric, seen[chosen.indices], chosen.factor)


class _Search:
    """Proposals for the metric, on some of the rows."""

    def __init__(self, layout: Layout, samples: Samples, affine: Posterior, capacity: int) -> None:
        self._uses = np.linalg.norm(affine.weights[:, 1:] / samples.unit[:, None], axis=0)
        self.layout, self.samples, self.capacity = layout, samples, capacity
        self._probes = samples.points[_spaced(len(samples.points), _PROBES)]
        self._variances = self._probes.var(0)

    def _spread(self, metric: Array) -> float:
        return float((self._probes @ metric).var(0).sum()) + 1e-100

    def first_metric(self, with_past: bool) -> Array:
        """Every reading and action counts alike, and so, if `with_past`, does each bank as a whole.

        Within a bank, stages count as the affine fit uses them, which points the kernels at the dead time.
        """
        lengths = np.ones(len(self._variances))
        for bank in (*self.layout.changes, *self.layout.actions):
            shape = self._uses[bank] / (self._uses[bank].max(initial=0.0) + 1e-100) + _UNUSED
            lengths[bank] = with_past * shape / np.sqrt(max(self._variances[bank] @ shape**2, 1.0))
        metric = np.diag(lengths)[:, lengths > 0.0]
        return metric * np.sqrt(_SPREAD / self._spread(metric))

    def try_bumps(self, bumps: Bumps, settings: Settings, *, freely: bool) -> Work[Solved]:
        """`solve_all`, on the search's rows."""
        return solve_all(self.layout, self.samples, bumps, settings, freely=freely)

    def try_metric(self, metric: Array, settings: Settings, *, freely: bool = False) -> Work[Solved]:
        """`try_bumps`, on new centres."""
        bumps = yield from place(self.samples, metric, self.capacity)
        return (yield from self.try_bumps(bumps, settings, freely=freely))

    def along_gradients(self, trial: Solved) -> Work[Array]:
        """The metric that the trial's own gradients suggest, with the rows as widely spread as before."""
        bumps, size = trial.regression.bumps, trial.regression.samples.points.shape[1]
        used = np.flatnonzero(bumps.metric.any(1))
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
            products += own / (own.trace() + 3.0 * solution.misfit / trial.regression.rows + 1e-4)
        yield 100.0 + len(used) ** 2 / 6
        values, vectors = np.linalg.eigh(products)
        metric = np.zeros((size, len(used)))
        metric[used] = vectors * (np.maximum(values, 0.0) + 1e-4 * values[-1] + 1e-30) ** _POWER
        return metric * np.sqrt(self._spread(bumps.metric) / self._spread(metric))

    def improve(self, start: Solved) -> Work[Solved]:
        """One round of proposals: the gradients' metric, another width, and failing those, more or less past."""
        settings = start.settings
        best = min(start, (yield from self.try_metric((yield from self.along_gradients(start)), settings)), key=_cost)
        for zoom in (_ZOOM, 1.0 / _ZOOM):
            trial = yield from self.try_metric(best.regression.bumps.metric * zoom, settings)
            if _cost(trial) < _cost(best):
                best = trial
                break
        past_matters = _sees_past(best) or any(one.choices.past for one in best.solutions)
        if _cost(best) < _cost(start) - SURE or not past_matters:
            return best
        other = yield from self.afresh(not _sees_past(best), settings)
        return min(best, (yield from self.turned(other)), key=_cost)

    def afresh(self, with_past: bool, settings: Settings) -> Work[Solved]:
        """A trial of the first metric."""
        return self.try_metric(self.first_metric(with_past), settings, freely=True)

    def turned(self, trial: Solved) -> Work[Solved]:
        """After two turns along the gradients, for better or worse."""
        for _ in range(2):
            trial = yield from self.try_metric((yield from self.along_gradients(trial)), trial.settings)
        return trial


def _carried_over(earlier: Posterior, samples: Samples) -> Array:
    """An earlier fit's metric, in the standard units of these samples."""
    old, new = earlier.axes.inverse_width, samples.axes.inverse_width
    ratio = np.divide(old, new, out=np.zeros(len(new)), where=new > 0.0)
    return earlier.bumps.metric * np.r_[ratio, ratio[samples.axes.period > 0.0]][:, None]


def _scout(search: _Search, affine: Posterior) -> Work[Solved | None]:
    """A first trial with a kernel part, unless the evidence is no higher than without."""
    plain = yield from search.try_bumps(affine.bumps, affine.settings, freely=False)
    best = yield from search.afresh(False, affine.settings)
    if affine.has_past and (search.samples.filters or any(one.choices.past for one in best.solutions)):
        best = min(best, (yield from search.afresh(True, affine.settings)), key=_uncharged)
    if _uncharged(best) > _cost(plain) - SURE:
        return None
    if any(
        one.choices.rate or one.choices.jumps for one in best.solutions
    ):  # A moving load may stand in for curvature.
        choices = np.array([one.choices._replace(rate=0, jumps=0) for one in best.solutions])
        steady = yield from search.try_bumps(
            best.regression.bumps, best.settings._replace(choices=choices), freely=False
        )
        best = min((yield from search.turned(best)), (yield from search.turned(steady)), key=_cost)
    return best


def fit_kernels(
    layout: Layout, store: Store, samples: Samples, fits: tuple[Posterior, Posterior], capacity: int, effort: Effort
) -> Work[Posterior]:
    """The best fit with a kernel part; or the affine fit, unless that loses both on the evidence and in free runs.

    `fits` are the affine fit of these samples, with whose weights they come, and the earlier best.
    """
    (affine, earlier), count = fits, len(samples.points)
    if not capacity or count < FEWEST_ROWS or (affine.noise**2 < _FLOOR * samples.unit**2).all():
        return affine
    if affine.has_past:  # The first rows remember a past that was only assumed, and kernels would bend to fit it.
        doubted = min(2 * PAGE if affine.settings.prelude.any() else PAGE // 4, count // 8)
        samples = samples.take(slice(np.searchsorted(samples.steps, doubted), None))
    # What the affine fit took for outliers may be the very curvature sought, so only gross errors stay in doubt.
    lenient, capacity = samples._replace(weights=np.minimum(100.0 * samples.weights, 1.0)), min(capacity, count // 2)
    some = yield from _telling(lenient, affine, effort.rows)
    yield 100.0
    search = _Search(
        layout, some, affine, capacity if earlier.n_centers else min(capacity, effort.scouts + layout.n_inputs)
    )
    if earlier.n_centers:
        best = yield from search.try_metric(_carried_over(earlier, samples), earlier.settings)
    elif (first := (yield from _scout(search, affine))) is not None:
        best, search.capacity = first, capacity
    else:
        return affine
    for _ in range(effort.rounds):
        errors = (yield from conclude(best))[1]
        search.samples = (yield from reweigh(search.samples, errors)) or search.samples
        start = yield from search.try_bumps(best.regression.bumps, best.settings, freely=True)
        best = yield from search.improve(start)
        if _cost(best) > _cost(start) - SURE:
            break
    plain = yield from search.try_bumps(affine.bumps, affine.settings, freely=True)
    if _cost(best) > _cost(plain) - SURE:
        return affine
    bent = (yield from conclude(best))[0]
    ratio = yield from error_ratio(layout, store, search.samples, bent, affine)
    if ratio > (1.0 - _EARNED / 2.0 if earlier.n_centers else 1.0 - _EARNED):
        return affine
    samples = search.samples if some is lenient else lenient
    if effort is THOROUGH:
        return (yield from fit_robustly(layout, samples, bent.bumps, bent.settings))[0]
    errors = (yield from residuals(samples, bent))[1]
    samples = (yield from reweigh(samples, errors)) or samples
    return (yield from conclude((yield from solve_all(layout, samples, bent.bumps, bent.settings, freely=False))))[0]
