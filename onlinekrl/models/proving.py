"""Whether a kernel part follows the plant better in free runs.

The evidence judges one step ahead. There kernels also gain by learning a sensor's rounding, or the set points at which
a loop was held, though the plant is linear. Neither helps a free run.
"""

from itertools import pairwise

import numpy as np

from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.models.fitting import residuals
from onlinekrl.models.memory import Layout
from onlinekrl.models.paths import Runner
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.samples import Samples, feature_cost
from onlinekrl.models.slices import Work
from onlinekrl.models.store import PAGE, Store, read
from onlinekrl.native.memory import Array


def _errors(layout: Layout, store: Store, samples: Samples, starts: Array, posterior: Posterior) -> Work[Array]:
    """The weighted squared errors of free runs from `starts`, by steps ahead and reading."""
    raw, errors = yield from residuals(samples, posterior)
    yield 150.0 + raw.size / 200 + posterior.bumps.centers.size / 200
    loads = (raw - errors / np.sqrt(1.0 - posterior.rate)) * samples.unit * (posterior.rate > 0.0)
    runner, totals = Runner(layout, posterior), np.zeros((PAGE, layout.n_inputs))
    for first, end in pairwise([*starts.tolist(), len(raw)]):
        yield 35.0 + (end - first) * (2.0 * feature_cost(posterior.bumps) + posterior.weights.size / 1000)
        rows = read(store, samples.places[first:end])
        path = runner.resume(rows[0, : layout.size], rows[:, layout.n_state : layout.size], loads[first])
        missed = wrap_columns(path[1:] - rows[:, : layout.n_inputs] - rows[:, layout.size : -1], layout.periods)
        trust = np.minimum.accumulate(samples.weights[first:end])
        totals[: end - first] += trust[:, None] * np.square((missed / samples.unit).clip(-1e50, 1e50))
    return totals


def error_ratio(layout: Layout, store: Store, samples: Samples, bent: Posterior, affine: Posterior) -> Work[float]:
    """The free-run RMS error of `bent` over that of `affine`: a geometric mean over readings and 1 to `PAGE` steps."""
    starts = np.flatnonzero(~samples.continues | (samples.places % PAGE == 0))
    ours = yield from _errors(layout, store, samples, starts, bent)
    theirs = yield from _errors(layout, store, samples, starts, affine)
    floor = 1e-10 * len(starts)
    return float(np.exp(0.5 * np.log((ours + floor) / (theirs + floor))[theirs.any(1)].mean())) if theirs.any() else 1.0
