"""What the Jacobians at the set point leave unexplained: its mean, the drift, and whether the rest is process noise.

The test is `persistence`, the variance of the smoothed residual over that which white noise would give. It is
near 1 for process noise, lower for sensor noise, which cancels from step to step, and higher for a load or a bend.
"""

from typing import NamedTuple

from onlinekrl.learners.dhp.features import Place, affine
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

SMOOTHING = 0.1
SHRINKAGE = SMOOTHING / (2.0 - SMOOTHING)  # Of the variance of white noise, by that smoothing.
MEMORY, WHITE_MEMORY = 50.0, 4000.0  # Samples in the mean. Only process noise is worth a long average.
PRIOR = 0.01
WHITE_FROM, WHITE_TO = 0.5, 1.4
MOVED = 25.0  # A smoothed residual with this square of standard errors ends a long average at once.
USUAL = 9.0  # A larger squared residual than this many variances is not taken for noise.


class Drift(NamedTuple):
    """`mean` is the average residual near the point of rest, over samples whose average (e, u) is `center`."""

    info: Record
    mean: Array
    center: Array
    smoothed: Array
    scratch: Array  # The process noise in the last step, or 0 if that cannot be told.


def new_drift(n: int, m: int) -> Drift:
    """No drift."""
    info = record(mass=PRIOR, variance=0.0, energy=0.0, persistence=1.0)
    return Drift(info, zeros(n), zeros(n + m), zeros(n), zeros(n))


@inline
def follow(test: Record, error2: float, smoothed2: float, rate: float) -> None:
    """Update `test.persistence` from the squares of an error and of the smoothed error.

    `test.energy` is the errors' recent variance. Errors far below it say nothing, as it is then out of date.
    """
    test.energy += SMOOTHING * (error2 - test.energy)
    ratio = smoothed2 / (SHRINKAGE * test.energy + 1e-300)
    test.persistence += rate * min(error2 / (0.03 * test.energy + 1e-300), 1.0) * (min(ratio, 4.0) - test.persistence)


@outline
def observe(
    d: Drift, jacobian: Array, before: Place, u: Array, after: Place, lag: Array, widths: Array, weight: float
) -> None:
    """Average the residual near the point of rest: a load, or a set point that is not at rest."""
    info, residual, n = d.info, d.scratch, len(d.mean)
    weight /= (1.0 + before.info.distance2) ** 2
    size = smoothed = 0.0
    for i in range(n):
        residual[i] = after.line[i] + lag[i] - d.mean[i]
        for j in range(n + len(u)):
            residual[i] -= jacobian[i, j] * (before.line[j] if j < n else u[j - n])
        d.smoothed[i] += SMOOTHING * (residual[i] - d.smoothed[i])
        size += min(abs(residual[i]) / widths[i], 1e100) ** 2
        smoothed += min(abs(d.smoothed[i]) / widths[i], 1e100) ** 2
    follow(info, size, smoothed, 0.002)
    if smoothed > MOVED * SHRINKAGE * info.variance:
        info.persistence = max(info.persistence, 1.1 * WHITE_TO)
    white = WHITE_FROM < info.persistence < WHITE_TO

    info.mass = min(info.mass + weight, WHITE_MEMORY if white else MEMORY)
    rate, is_noise = weight / info.mass, info.persistence < WHITE_TO and size < USUAL * info.variance
    info.variance += weight / min(info.mass, MEMORY) * (size - info.variance)
    for j in range(n + len(u)):
        d.center[j] += rate * ((before.line[j] if j < n else u[j - n]) - d.center[j])
    for i in range(n):
        d.mean[i] += rate * residual[i]
        residual[i] *= is_noise


@inline
def measured(d: Drift, i: int) -> float:
    """Input i's drift without the prior of 0, which outweighs samples that are far from rest."""
    return d.mean[i] * d.info.mass / max(d.info.mass - PRIOR, 1e-9)


@inline
def is_white(d: Drift) -> bool:
    """Whether the residual has long been nothing but process noise."""
    return d.info.mass > 4.0 * MEMORY


@inline
def revise(d: Drift, jacobian: Array, revised: Array) -> None:
    """Copy `revised` to `jacobian`, and make the mean what it would have been with it all along."""
    for i in range(len(d.mean)):
        for j in range(len(d.center)):
            d.mean[i] -= (revised[i, j] - jacobian[i, j]) * d.center[j]
            jacobian[i, j] = revised[i, j]


@inline
def relocate(d: Drift, jacobian: Array, move: Array) -> None:
    """Measure from a set point that is `move` from the old."""
    for i in range(len(move)):
        d.mean[i] += affine(jacobian, i, move) - move[i]
        d.center[i] -= move[i]
