"""Pooling the samples in which sensor noise hides the motion.

A reading's noise is in the regressors and, negated, in the change that follows, so least squares on a plant that barely
moves fits the noise. In a sum of consecutive samples it cancels, while the motion adds up. Process noise does not
cancel, and biases only such sums. So the errors are tested for cancelling, and samples are pooled only if they do.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.learners.dhp.drift import SMOOTHING, follow
from onlinekrl.linear import rls
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

CANCELS, ADDS_UP = 0.35, 0.8  # The `persistence` of the errors at which pooling begins, and ends.
ALTERNATES = -0.17  # The mean of 2ab / (a^2 + b^2) for errors in a row is -0.27 under white sensor noise.
CLEAR = 16.0  # A square of this many variances is not noise.
GROWTH, LONGEST = 1.2, 1e4  # Each pool that fills lets the next be longer.

_STATISTICS = ("decay", "smoothed", "energy", "persistence", "recent", "last", "echo", "error")
_OUTPUT = np.dtype([(name, float) for name in _STATISTICS] + [("cancels", bool)], align=True)


class Pool(NamedTuple):
    """Sums over `info.count` samples, of at most `info.span`.

    `info.variance` is that of a pool's error, over that of as many white errors. `info.motion` is the largest squared
    change per sample so far, in variances. `outputs[i].decay` is the model's slope of input i's change by that input.
    """

    info: Record
    regressors: Array
    change: Array
    outputs: Array


def new_pool(n: int, size: int) -> Pool:
    """An empty pool, for n outputs and `size` regressors."""
    outputs = zeros(n, dtype=_OUTPUT)
    outputs["persistence"] = 1.0
    return Pool(record(count=0, span=1.0, variance=1.0, motion=0.0), zeros(size), zeros(n), outputs)


@inline
def listen(pool: Pool, i: int, change: float, error: float, moving: float, samples: int) -> None:
    """Test whether output i's errors cancel.

    A fit that noise has biased hides the cancelling in `decay`. So the errors are taken without that and their mean,
    and tested for alternating. The test of persistence is slower, but sees noise that the sensor has filtered. A
    reading that is `moving` in only some of the samples is coarsely rounded, and those errors cancel too.
    """
    output, rate = pool.outputs[i], 1.0 / (samples + 20.0)
    output.smoothed += SMOOTHING * (error - output.smoothed)
    follow(output, error**2, output.smoothed**2, max(rate, 0.002))
    bare = error - output.smoothed + min(max(output.decay, -1.0), 0.0) * output.recent
    output.echo += max(rate, 0.005) * (2.0 * bare * output.last / (bare**2 + output.last**2 + 1e-300) - output.echo)
    output.last, output.recent = bare, (1.0 - SMOOTHING) * (output.recent + change)
    if output.cancels:
        output.cancels = moving < 0.9 or output.persistence < ADDS_UP or output.echo < 0.5 * ALTERNATES
    else:
        output.cancels = 0.1 < moving < 0.7 or output.persistence < CANCELS or output.echo < ALTERNATES


@inline
def inspect(pool: Pool, change: Array, error: Array, noise: Array) -> tuple[bool, bool]:
    """Whether some sensors are noisy, and whether one of those was expected to move clearly."""
    noisy = clear = False
    for i in range(len(change)):
        if pool.outputs[i].cancels:
            noisy = True
            clear |= (change[i] - error[i]) ** 2 > CLEAR * noise[i]
    return noisy, clear


@outline
def add(pool: Pool, regressors: Array, change: Array, error: Array, noise: Array, live: int) -> bool:
    """Add a sample. Returns whether the pool is due: it is full, or its motion or its error stands out."""
    info, clear = pool.info, False
    info.count += 1
    for c in range(live):
        pool.regressors[c] += regressors[c]
    for i in range(len(change)):
        output = pool.outputs[i]
        pool.change[i] += change[i]
        output.error += error[i]
        clear |= output.cancels and max(pool.change[i] ** 2, output.error**2) > CLEAR * info.count * noise[i]
    full = info.count >= info.span
    if full or clear:
        info.span = min(info.span * GROWTH, LONGEST) if full else float(info.count)
    return full or clear


@outline
def empty(pool: Pool) -> None:
    """Drop the samples."""
    pool.info.count = 0
    pool.regressors.fill(0.0)
    pool.change.fill(0.0)
    for i in range(len(pool.change)):
        pool.outputs[i].error = 0.0


@outline
def teach(pool: Pool, fit: rls.LeastSquares, noise: Array, live: int, forgetting: float, eager: bool) -> None:
    """Learn the sums as one sample, weighted by how well recent pools were predicted. Regressor 0 is the constant.

    Unless `eager`, a pool in which the plant stood still teaches only the constant, which is the load.
    """
    info, worst, moved = pool.info, 0.0, 0.0
    spread, variance = rls.measure(fit, pool.regressors, pool.change, live), info.count * info.variance
    for i in range(len(noise)):
        if pool.outputs[i].cancels:
            worst = max(worst, fit.error[i] ** 2 / (noise[i] + 1e-300))
            moved = max(moved, pool.change[i] ** 2 / (noise[i] + 1e-300))
    if info.count > 3 and moved > CLEAR * max(variance, 2.0):
        info.motion = max(info.motion, moved / info.count**2)
    informative = eager or moved > 4.0 * CLEAR * variance
    if informative and worst > CLEAR * (variance + spread):  # A new load must not be blamed on the slopes.
        fit.covariance[0, 0] += min(CLEAR * worst / info.count**2, fit.prior[0])
        spread = rls.variance(fit, pool.regressors, live)
    info.variance *= 0.75 + 0.25 * min(worst / (variance + spread), CLEAR)
    info.variance = min(max(info.variance, 1.0 / info.count), 1.0)
    if informative:
        rls.absorb(fit, live, spread, forgetting, 1.0 / (info.count * info.variance))
    else:
        for i in range(len(noise)):
            fit.weights[i, 0] += fit.error[i] / max(info.count, 1.0 / SMOOTHING)
    empty(pool)
