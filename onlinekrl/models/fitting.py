"""From samples to a posterior: the affine fit, and the steps that it shares with the kernel part."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.models import prelude
from onlinekrl.models.choices import RATE_OF_JUMPS, RATES, Choices
from onlinekrl.models.evidence import NEGLIGIBLE, SURE, Regression, Solution
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Bumps, Posterior, Settings, no_bumps
from onlinekrl.models.samples import LoadFilter, Samples, feature_cost
from onlinekrl.models.slices import Work, pieces
from onlinekrl.models.store import PAGE
from onlinekrl.models.tails import row_weights
from onlinekrl.native.memory import Array

_REWEIGHINGS = 3
_FEWEST_FOR_TAILS = 32  # Rows. With fewer, weights could explain away whatever the fit lacks.
_SKETCH = 16  # Random directions by which the information in a row is measured.


class Solved(NamedTuple):
    """A regression, solved for every reading."""

    regression: Regression
    solutions: list[Solution]
    settings: Settings


def solve_all(layout: Layout, samples: Samples, bumps: Bumps, settings: Settings, *, freely: bool) -> Work[Solved]:
    """Fit these features, from these settings. The choices among them move only if `freely`."""
    yield 70.0 + len(bumps.centers) ** 3 / 20_000
    regression, solutions = Regression(layout, samples, bumps), []
    for i, choices in enumerate(settings.choices.tolist()):
        search = regression.choose if freely else regression.tune
        solutions.append((yield from search(i, Choices(*choices), settings.scales[i])))
    scales, choices = np.array([one.scales for one in solutions]), np.array([one.choices for one in solutions])
    return Solved(regression, solutions, Settings(scales, choices, settings.prelude))


def project(samples: Samples, bumps: Bumps, matrix: Array) -> Work[Array]:
    """The features of every row, times a matrix."""
    out = np.empty((len(samples.points), matrix.shape[1]))
    for part, cost in pieces(len(out), feature_cost(bumps) + matrix.size / 15_000):
        yield cost
        out[part] = bumps.beside(samples.points[part]) @ matrix
    return out


def residuals(samples: Samples, posterior: Posterior) -> Work[tuple[Array, Array]]:
    """The errors of a fit on these samples' axes, in standard units: with the load left in, and filtered out."""
    weights = posterior.weights / samples.unit[:, None]
    raw = yield from project(samples, posterior.bumps, weights[:, 1:].T)
    errors = np.empty_like(raw)
    for i, choices in enumerate(map(Choices._make, posterior.settings.choices)):
        yield 15.0 + len(raw) / 200
        raw[:, i] = samples.changes[:, i] - raw[:, i] - weights[i, 0]
        loads = LoadFilter(1, RATES[choices.rate], bool(choices.jumps))
        loads.prime(raw[:, i : i + 1], samples.steps, samples.weights)
        for part, cost in pieces(len(raw), 0.025):
            yield cost
            filtered = loads(raw[part, i : i + 1].copy(), samples.steps[part], samples.weights[part])
            errors[part, i] = filtered[:, 0] / np.sqrt(samples.weights[part])
    return raw, errors


def conclude(solved: Solved) -> Work[tuple[Posterior, Array]]:
    """The posterior, and its one-step errors in standard units."""
    regression, solutions, settings = solved
    samples, size, count = regression.samples, regression.size, len(solutions)
    weights, roots, newest = np.zeros((count, 1 + size)), np.zeros((count, 1 + size, 1 + size)), np.zeros(count)
    noise = np.sqrt([one.misfit / regression.rows for one in solutions]) * samples.unit
    mean = (yield from regression.sums(Choices())).level
    for i, solution in enumerate(solutions):
        slopes, root = yield from regression.weights(solution)
        level = (yield from regression.sums(solution.choices)).level
        yield 25.0 + size * size / 300
        weights[i, 0], weights[i, 1:] = mean[size + i] - slopes @ mean[:size], slopes
        newest[i] = level[size + i] - slopes @ level[:size] - weights[i, 0]
        roots[i, 1:, 1 : 1 + root.shape[1]] = noise[i] * root
        roots[i, 0] = -mean[:size] @ roots[i, 1:]
        roots[i, 0, 0] = noise[i] / math.sqrt(regression.rows + 1)
    unit = samples.unit
    past, rate, jumps = settings.choices.T[:3]
    rates, uses_past = np.maximum(np.array(RATES)[rate], RATE_OF_JUMPS * jumps), past > 0
    uses_past |= regression.bumps.metric[regression.layout.past].any()
    wander = np.zeros(count)
    fitted = weights * unit[:, None], roots, noise, newest * unit, wander, rates, uses_past, len(samples.points)
    posterior = Posterior(samples.axes, regression.bumps, settings, *fitted)
    raw, errors = yield from residuals(samples, posterior)
    for i in np.flatnonzero(jumps).tolist():  # The usual level of a load that jumps is its median, not its mean.
        yield 40.0 + len(raw) / 50
        usual = np.median(raw[:, i])
        raw[:, i] -= usual
        posterior.weights[i, 0] += usual * unit[i]
        posterior.load[i] -= usual * unit[i]
    for part, cost in pieces(len(raw), 0.005 + count / 200):
        yield cost
        wander += samples.weights[part] @ (raw[part] ** 2 - errors[part] ** 2)
    spread = np.sqrt(np.maximum(wander, 0.0) / samples.weights.sum()) * (rates > 0.0)
    return posterior._replace(load_spread=spread * unit), errors


def reweigh(samples: Samples, errors: Array) -> Work[Samples | None]:
    """The samples with Student-t weights for these errors, or None if the weights would hardly change.

    An error within a sensor's resolution is never an outlier, however still the reading was in most rows.
    """
    if len(errors) < _FEWEST_FOR_TAILS:
        return None
    weights = yield from row_weights(errors, np.maximum(samples.resolution, 0.3 * math.sqrt(NEGLIGIBLE)), SURE)
    yield 10.0 + len(errors) / 100
    if np.abs(np.log(weights / samples.weights)).max() < 0.7:
        return None
    return samples._replace(weights=weights)


def fit_robustly(layout: Layout, samples: Samples, bumps: Bumps, settings: Settings) -> Work[tuple[Posterior, Samples]]:
    """The best posterior on these features, by iterated reweighting; and the samples with the weights that it used."""
    for remaining in range(_REWEIGHINGS, -1, -1):
        posterior, errors = yield from conclude((yield from solve_all(layout, samples, bumps, settings, freely=True)))
        if not remaining:
            break
        settings = posterior.settings
        offset = None if posterior.n_centers else (yield from prelude.next_offset(layout, samples, posterior, errors))
        if offset is not None:
            yield from prelude.shift(layout, samples, offset)
            settings = settings._replace(prelude=settings.prelude + offset)
        if offset is None or remaining < _REWEIGHINGS:  # A first offset leaves the errors out of date.
            weighted = yield from reweigh(samples, errors)
            if weighted is None and offset is None:
                break
            samples = weighted or samples
    return posterior, samples


def fit_affine(layout: Layout, samples: Samples, settings: Settings) -> Work[tuple[Posterior, Samples]]:
    """`fit_robustly` on samples fresh from `gather`, with no kernel part."""
    yield from prelude.shift(layout, samples, settings.prelude)
    return (yield from fit_robustly(layout, samples, no_bumps(samples.points.shape[1]), settings))


def rank_pages(samples: Samples, posterior: Posterior, pages: int, newest: int) -> Work[Array]:
    """The first `pages` pages, from the one that tells least about the weights to the one that tells most.

    A row's information is the posterior's variance there, so one move outweighs any length of holding still. The
    `newest` pages come last whatever they tell, and the oldest count half, so that equals give way to their successors.
    """
    size = posterior.weights.shape[1]
    rng, sketch = np.random.default_rng(0), np.zeros((size - 1, _SKETCH))
    for root, noise in zip(posterior.roots, posterior.noise, strict=True):
        yield 30.0 + size * (size + 300) / 1200
        sketch += root[1:] @ rng.standard_normal((size, _SKETCH)) / noise
    seen = yield from project(samples, posterior.bumps, sketch)
    loads, information = LoadFilter(_SKETCH, float(posterior.rate.min())), np.empty(len(seen))
    for part, cost in pieces(len(seen), 0.04):
        yield cost
        filtered = loads(seen[part], samples.steps[part], samples.weights[part])
        information[part] = np.einsum("ij,ij->i", filtered, filtered)
    yield 30.0 + samples.points.size / 700  # Mostly to free the samples.
    merit = np.bincount(samples.places // PAGE, information, pages)[:pages] * np.linspace(0.5, 1.0, pages)
    merit[pages - newest :] = np.inf
    return np.argsort(merit, kind="stable")
