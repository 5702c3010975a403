"""The regression's widths and priors, moved after each fit towards a higher marginal likelihood.

Each output has its own noise variance, and the weights' prior variances are relative to it. The regressors are 1, the
embedded state and the kernels, followed by each action's own copy of the first `info.own` of those.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import COORDINATES, Dictionary
from onlinekrl.learners.dyna.world import CENTERS
from onlinekrl.linear import rls
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import LANES, fma, load, splat, total
from onlinekrl.native.memory import Array, Record, record, zeros

OWN_REGRESSORS = 64  # Divided among the actions.
WIDTH = 1.5  # In half-ranges: where each width starts, and what it is weakly drawn to.
FREE, KERNELS, OWN_SLOPES, OWN_KERNELS = range(4)  # The groups of regressors. The first has a flat prior.
SIZE, DEVIANCE, VARIANCE = range(3)  # The rows of `sums`.


class Evidence(NamedTuple):
    """`info.samples` real steps have been added to `sums`; `info.live` outputs varied among them."""

    info: Record
    widths: Array
    gradient: Array
    priors: Array  # For each group.
    groups: Array  # For each regressor.
    sums: Array  # (3, outputs)


def new_evidence(size: int, outputs: int, n_actions: int) -> Evidence:
    """For embedded states of length `size`."""
    own = 0 if n_actions == 1 else max(OWN_REGRESSORS // n_actions, 1)
    shared = np.repeat([FREE, KERNELS], [1 + size, CENTERS])
    each = np.repeat([FREE, OWN_SLOPES, OWN_KERNELS], [1, size, CENTERS])[:own]
    return Evidence(
        record(own=own, shared=len(shared), samples=0, live=0),
        np.full(size, WIDTH),
        zeros(size),
        np.array([1e6, 10.0, 10.0, 0.1]),
        np.concatenate([shared, np.tile(each, n_actions)]),
        zeros(3, outputs),
    )


@inline
def start_over(v: Evidence, solver: rls.LeastSquares) -> None:
    """Forget the samples, and put the solver back to the prior."""
    for j in range(len(v.groups)):
        solver.prior[j] = v.priors[v.groups[j]]
    rls.reset_all(solver, len(v.groups))
    solver.weights.fill(0.0)
    v.sums.fill(0.0)
    v.gradient.fill(0.0)
    v.info.samples = 0


@inline
def solve(v: Evidence, solver: rls.LeastSquares, r: Array, y: Array, weight: float) -> None:
    """Learn a sample. The scaled errors of the predictions sum to the penalised least-squares loss."""
    spread = rls.measure(solver, r, y, len(r))
    rls.absorb(solver, len(r), spread, 1.0, weight)
    for k in range(len(y)):
        v.sums[SIZE, k] += weight * y[k] ** 2
        v.sums[DEVIANCE, k] += solver.error[k] ** 2 / (1.0 / weight + spread)


@inline
def update_priors(v: Evidence, solver: rls.LeastSquares) -> None:
    """MacKay's rule: a group's prior variance is its weights' energy over the count of them that the data decides."""
    variances, v.info.live = v.sums[VARIANCE], 0
    for k in range(len(variances)):
        variances[k] = (v.sums[DEVIANCE, k] + 1e-6 * v.sums[SIZE, k]) / max(v.info.samples, 1)
        v.info.live += variances[k] > 0.0
    for group in range(KERNELS, len(v.priors) if v.info.live else 0):
        energy = decided = 1e-12
        for j in range(len(v.groups)):
            if v.groups[j] == group:
                decided += 1.0 - solver.covariance[j, j] / solver.prior[j]
                for k in range(len(variances)):
                    energy += solver.weights[k, j] ** 2 / variances[k] if variances[k] > 0.0 else 0.0
        wanted, prior = energy / (v.info.live * max(decided, 1e-12)), v.priors[group]
        v.priors[group] = min(max(wanted, prior / 4.0, 1e-2), 4.0 * prior, 1e7)


@inline
def outlier_weight(v: Evidence, residual: Array) -> float:
    """1, or less for a sample that misses by over three standard deviations and 6% of an output's size."""
    worst = 9.0
    for k in range(len(residual)):
        usual = v.sums[VARIANCE, k] + 0.02**2 * v.sums[SIZE, k] / max(v.info.samples, 1)
        worst = max(worst, residual[k] ** 2 / usual if usual > 0.0 else 0.0)
    return max(9.0 / worst, 1e-12)


@inline
def add_gradient(
    v: Evidence, solver: rls.LeastSquares, basis: Dictionary, z: Array, r: Array, action: int, weight: float, along: int
) -> None:
    """Add the part of a sample, just measured, in the gradient of minus the log likelihood by the log widths.

    Its regressors r are those of `action` at z, or their slopes `along` an input if that is not negative.
    """
    slope, size = solver.gain, len(v.widths)  # The slope is by regressor.
    first_own = v.info.shared + action * v.info.own
    for j in range(len(r)):
        slope[j] *= v.info.live
    for k in range(len(solver.error)):
        pull = solver.error[k] / v.sums[VARIANCE, k] if v.sums[VARIANCE, k] > 0.0 else 0.0
        for j in range(len(r)):
            slope[j] -= pull * solver.weights[k, j]
    for j in range(v.info.own):
        slope[j] += slope[first_own + j]
    for i in range(size):
        part = splat(0.0)
        for block in range(basis.info.blocks):
            j = 1 + size + block * LANES
            gap = (z[i] - load(basis.centers, (block, COORDINATES + i))) * (1.0 / v.widths[i])
            part = fma(load(slope, j) * load(r, j), fma(gap, gap, -2.0 * (i == along)), part)
        v.gradient[i] += weight * total(part)


@inline
def update_widths(v: Evidence) -> None:
    """Move each width down its gradient, by a tenth at most."""
    for i in range(len(v.widths)):
        slope = v.gradient[i] + math.log(v.widths[i] / WIDTH)
        v.widths[i] = min(max(v.widths[i] * math.exp(-0.1 * math.tanh(slope)), 0.1), 20.0)
