"""Taking sensor noise out of recorded states, with a fixed-gain filter whose gains are learned.

A regression on noisy states finds damping that the plant lacks. Noise shows as surprises that alternate in sign, and
each gain falls until they no longer do. Without noise the gains stay at 1, and the states are left as they are.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.learners.dyna.experience import Experience, difference
from onlinekrl.learners.dyna.steps import Steps, new_steps
from onlinekrl.learners.dyna.world import World, regress
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, copy, record, zeros

LEAST_GAIN = 0.2
SIZES, SQUARES, PRODUCTS, LAST = range(4)  # The rows of `sums`.


class Filter(NamedTuple):
    """`steps` holds the step last cleaned. `noise` is each input's typical surprise."""

    info: Record
    gains: Array
    noise: Array
    sums: Array
    steps: Steps


def new_filter(e: Experience) -> Filter:
    """A filter that changes nothing."""
    n_inputs = len(e.stops)
    return Filter(record(count=0), np.ones(n_inputs), zeros(n_inputs), zeros(4, n_inputs), new_steps(1, n_inputs))


@outline
def clean(f: Filter, w: World, steps: Steps, row: int, restart: bool) -> None:
    """Filter the step that follows the last one. What exceeds three times the noise is taken as real."""
    step, out, before, after = steps.info[row], f.steps.info[0], f.steps.before[0], f.steps.after[0]
    restart = restart or step.first
    copy(steps.before[row] if restart else after, before)
    out.action, out.reward, out.terminated = step.action, step.reward, step.terminated
    regress(w.smooth, w.scratch, before, step.action)
    f.info.count += 1
    for i in range(len(f.gains)):
        surprise = difference(w.smooth.frame, i, steps.after[row, i] - before[i], w.scratch.outputs[i])
        usual = min(max(surprise, -3.0 * f.noise[i]), 3.0 * f.noise[i])
        after[i] = steps.after[row, i] - (1.0 - f.gains[i]) * usual
        f.sums[SIZES, i] += min(abs(surprise), 30.0 * f.noise[i]) if f.noise[i] > 0.0 else abs(surprise)
        f.sums[SQUARES, i] += usual * usual
        f.sums[PRODUCTS, i] += 0.0 if restart else usual * f.sums[LAST, i]
        f.sums[LAST, i] = usual


@inline
def retune(f: Filter) -> None:
    """Move each gain by the correlation of successive surprises since the last call, less its standard error."""
    for i in range(len(f.gains)):
        correlation = f.sums[PRODUCTS, i] / f.sums[SQUARES, i] if f.sums[SQUARES, i] > 0.0 else 0.0
        f.gains[i] = min(max(f.gains[i] + 0.7 * (correlation + math.sqrt(2.0 / f.info.count)), LEAST_GAIN), 1.0)
        f.noise[i] = 1.25 * f.sums[SIZES, i] / f.info.count
    f.sums.fill(0.0)
    f.info.count = 0
