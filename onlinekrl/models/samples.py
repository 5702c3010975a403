"""The rows of one refit, in standard units, and their sums of products once the load is taken out.

The load is a random walk added to the change, which may also jump wherever an error was gross. Its Kalman filter is
linear, so it can be run on the regressors and the changes alike, before the weights are known. Least squares on the
innovations is then the exact generalised regression.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.expansion import Axes, n_coordinates
from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.models import spikes
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Bumps, points_of
from onlinekrl.models.slices import Work, pieces
from onlinekrl.models.store import PAGE, Store, read
from onlinekrl.models.surface import regressor_axes
from onlinekrl.native.compiler import batch
from onlinekrl.native.memory import Array

GROSS = 0.1  # The weight of an error of about six standard deviations.
_JUMP = 4.0  # Over a gross row's weight, this is about its squared error.


class Samples(NamedTuple):
    """Rows in the order of time."""

    axes: Axes
    unit: Array
    resolution: Array  # The least change of each reading that is not zero, over `unit`.
    points: Array
    changes: Array  # Over `unit`.
    steps: Array  # The number of each row's step.
    continues: Array  # Whether a row follows the one before it, in the same episode.
    places: Array  # In the store.
    weights: Array  # The precision of each row's error, relative to the usual.
    filters: bool = True  # Whether a fit that is not linear may use the past just to filter the sensors' noise.

    def take(self, rows: Array | slice) -> "Samples":
        """Some of the rows."""
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields[3:-1]})


class Sums(NamedTuple):
    """Of `[features | changes]`, for one rate of the load."""

    products: Array
    level: Array  # The filter's estimate for each column, at the newest row.
    log_det: float  # Of the errors' covariance, less that of their weights.


def _sound_rows(layout: Layout, store: Store, count: int) -> Work[list[tuple[Array, Array]]]:
    """The places and the contents of the first `count` rows, in short runs, without those that are spoiled."""
    runs, ends = [], np.empty((count, layout.n_inputs + 1))
    for part, cost in pieces(count, 0.04 + store.pages.shape[2] / 200):
        yield cost / 2.0
        places = np.arange(part.start, part.stop)
        runs.append((places, rows := read(store, places)))
        ends[part] = rows[:, layout.size :]
    bounds, sound = (yield from spikes.limits(layout, ends[:, :-1], ends[:, -1])), []
    for places, rows in runs:
        yield 10.0 + rows.size / 800
        wild = np.abs(rows[:, :-1]) > bounds
        kept = ~wild.any(1) if wild.any() else slice(None)
        sound.append((places[kept], rows[kept]))
    return [run for run in sound if len(run[0])] if 4 * sum(len(places) for places, _ in sound) > count else runs


def gather(layout: Layout, store: Store, count: int) -> Work[Samples]:
    """The sound ones of the store's first `count` rows, in their own standard units."""
    runs, size, width = (yield from _sound_rows(layout, store, count)), layout.size, store.pages.shape[2]
    first, total, squares, least = runs[0][1][0], np.zeros(width), np.zeros(width), np.full(layout.n_inputs, np.inf)
    for _, rows in runs:
        yield 25.0 + rows.size / 300
        shifted, moves = rows - first, np.abs(rows[:, size:-1])
        total += np.ones(len(rows)) @ shifted
        squares += np.einsum("ij,ij->j", shifted, shifted)
        least = np.minimum(least, np.where(moves > 0.0, moves, np.inf).min(0))
    yield 60.0
    places = np.concatenate([places for places, _ in runs])
    count, end = len(places), 0
    mean, spread = first + total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0.0))
    spread[spread <= 1e-13 * np.abs(mean) + 1e-140] = 0.0
    axes = _standard_axes(layout, mean, spread)
    unit = np.where(spread > 0.0, spread, np.abs(mean) + 1e-140)[size:-1]
    points, changes, steps = np.empty((count, n_coordinates(axes))), np.empty((count, len(unit))), np.empty(count)
    readings = np.empty_like(changes)
    for _, rows in runs:
        yield 15.0 + rows.size / 200
        part = slice(end, end := end + len(rows))
        points[part], changes[part], steps[part] = points_of(axes, rows[:, :size]), rows[:, size:-1] / unit, rows[:, -1]
        readings[part] = rows[:, : layout.n_inputs]
    continues = np.zeros(count, bool)
    for part, cost in pieces(count - 1, 0.01 + layout.n_inputs / 200):
        yield cost
        later = slice(part.start + 1, part.stop + 1)
        jumps = wrap_columns(readings[later] - readings[part], layout.periods) / unit - changes[part]
        continues[later] = (np.abs(jumps) < 1e-9).all(1) & (steps[later] == steps[part] + 1.0)
    resolution = np.where(least < np.inf, least / unit, 0.0)
    return Samples(axes, unit, resolution, points, changes, steps, continues, places, np.ones(count))


def _standard_axes(layout: Layout, mean: Array, spread: Array) -> Axes:
    """A bank's stages share the unit of the signal that feeds them, which keeps them orthonormal."""
    axes, width = regressor_axes(layout), spread[: layout.size].copy()
    for i, bank in enumerate(layout.changes):
        width[bank] = spread[layout.size + i]
    for j, bank in enumerate(layout.actions):
        width[bank] = spread[layout.n_state + j]
    width = np.where(axes.period > 0.0, np.minimum(width, axes.period / (2.0 * math.pi)), width)
    axes.origin[:], axes.inverse_width[:] = mean[: layout.size], 1.0 / np.where(width > 0.0, width, np.inf)
    return axes


@batch
def _filter(
    rows: Array, steps: Array, weights: Array, drift: float, gross: float, level: Array, carried: Array
) -> None:
    variance, last, log_det = carried[0], carried[1], carried[2]
    for t in range(len(rows)):
        variance += drift * (steps[t] - last) + (_JUMP / weights[t] if weights[t] < gross else 0.0)
        last, gain = steps[t], 1.0 / (1.0 + 1.0 / (weights[t] * variance))
        if gain < 1.0:
            log_det -= math.log(1.0 - gain)
        variance, scale = gain / weights[t], math.sqrt(weights[t] * (1.0 - gain))
        for k in range(len(level)):
            error = rows[t, k] - level[k]
            level[k] += gain * error
            rows[t, k] = scale * error
    carried[0], carried[1], carried[2] = variance, last, log_det


class LoadFilter:
    """The Kalman filter of a random walk in noise, for `width` columns. Its gain settles at `rate`.

    With `jumps`, the walk may take a step of any size at each row whose weight is under `GROSS`.
    """

    def __init__(self, width: int, rate: float, jumps: bool = False) -> None:
        self._gross = GROSS if jumps else 0.0
        self.level, self._drift, self._carried = np.zeros(width), rate * rate / (1.0 - rate), np.array([np.inf, 0, 0])

    def __call__(self, rows: Array, steps: Array, weights: Array) -> Array:
        """Overwrite the next rows with their innovations, scaled to the variance of the noise, and return them."""
        _filter(rows, steps, weights, self._drift, self._gross, self.level, self._carried)
        return rows

    def prime(self, rows: Array, steps: Array, weights: Array) -> "LoadFilter":
        """Run backwards up to the first row, so that it too has an error, and does not simply set the level."""
        back = slice(min(len(rows) - 1, PAGE), 0, -1)
        self(rows[back].copy(), 2.0 * steps[0] - steps[back], weights[back].copy())
        return self

    @property
    def log_det(self) -> float:
        """See `Sums`."""
        return float(self._carried[2])


def feature_cost(bumps: Bumps) -> float:
    """The microseconds of one row's features."""
    size, rank = bumps.metric.shape
    return 0.02 + size / 800 + size * rank / 20_000 + len(bumps.centers) * (40 + rank) / 14_000


def add_up(samples: Samples, bumps: Bumps, rate: float, jumps: bool) -> Work[Sums]:
    """The sums of products of the innovations."""
    width = samples.points.shape[1] + len(bumps.centers) + samples.changes.shape[1]
    products, loads = np.zeros((width, width)), LoadFilter(width, rate, jumps)
    for part, cost in pieces(len(samples.points), feature_cost(bumps) + width * (width + 30) / 50_000):
        yield cost + width * width / 700
        rows = np.hstack([bumps.beside(samples.points[part]), samples.changes[part]])
        loads(rows, samples.steps[part], samples.weights[part])
        products += rows.T @ rows
    return Sums(products, loads.level, loads.log_det)
