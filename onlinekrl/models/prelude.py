"""The action that was in force before a model's first step.

The memory starts at rest under the first action, but a record often begins with a move. The past that was assumed is
then wrong for as long as the plant remembers, which biases the fit and looks like curvature. So the earlier action is
estimated with the weights, by Gauss-Newton steps, as an offset from the one assumed.
"""

import functools

import numpy as np

from onlinekrl.models.evidence import SURE
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.priors import LAGS, impulse_responses
from onlinekrl.models.samples import LoadFilter, Samples
from onlinekrl.models.slices import Work
from onlinekrl.native.memory import Array

_PRIOR = 3.0  # The offset's standard deviation, in those of the action.
_FEWEST_ROWS = 32


@functools.cache
def _remains(poles: tuple[float, ...]) -> Array:
    """What a bank holds, at each step, of a unit action that ended before step 0."""
    return impulse_responses(poles)[::-1].cumsum(0)[::-1]


def _first_run(samples: Samples) -> int:
    """The count of rows that follow step 0 without a break, as far as the banks remember."""
    return int(np.argmin(np.r_[samples.steps[0] == 0.0, samples.continues[1:LAGS], False]))


def shift(layout: Layout, samples: Samples, offset: Array) -> Work[None]:
    """Rewrite the first rows, as if the earlier action had been greater by `offset`."""
    yield 15.0 + 12.0 * np.count_nonzero(offset)
    count = _first_run(samples)
    for j in np.flatnonzero(offset):
        unit = samples.axes.inverse_width[layout.n_state + j]
        samples.points[:count, layout.actions[j]] += offset[j] * unit * _remains(layout.action_poles)[:count]


def next_offset(layout: Layout, samples: Samples, posterior: Posterior, errors: Array) -> Work[Array | None]:
    """The further offset that best explains an affine fit's errors, or None unless it surely does."""
    size, count = layout.n_actuators, _first_run(samples)
    if count < _FEWEST_ROWS or not size or not posterior.has_past:
        return None
    units = samples.axes.inverse_width[layout.n_state :]
    normal, pull = np.eye(size) / _PRIOR**2, -posterior.settings.prelude * units / _PRIOR**2
    for i in np.flatnonzero(posterior.uses_past):
        yield 40.0 + size * size / 30
        weights = posterior.weights[i, 1 + layout.actions[0].start : 1 + layout.n_state].reshape(size, -1)
        effects = _remains(layout.action_poles)[:count] @ weights.T / posterior.noise[i]
        rows = effects, samples.steps[:count], np.ones(count)
        LoadFilter(size, posterior.rate[i]).prime(*rows)(*rows)
        normal += effects.T @ effects
        pull += errors[:count, i] @ effects * samples.unit[i] / posterior.noise[i]
    yield 30.0 + size * size / 50
    step = np.linalg.solve(normal, pull)
    return np.divide(step, units, out=np.zeros(size), where=units > 0.0) if step @ pull > SURE + 2.0 * size else None
