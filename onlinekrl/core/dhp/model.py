"""Jacobians learned from the stream: least squares of x' - x on (1, x, u, kernel features), watched for changes."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.core import rls
from onlinekrl.core.compiler import inline, outline
from onlinekrl.core.dhp.features import Place, blend, kernel_slopes
from onlinekrl.core.dictionary import Dictionary
from onlinekrl.core.lanes import LANES
from onlinekrl.core.memory import Array, Record, record, zeros
from onlinekrl.core.scale import RESOLUTION, wrap

FORGETTING = 0.999
AFFINE_PRIOR, KERNEL_PRIOR = 1e8, 3.0  # For regressors of size 1, in units of the noise's variance.
WARM_UP = 20  # Samples, beyond one for each affine regressor, before errors are judged.
TOLERANCE = 0.01  # An error under this share of the motion is not surprising, however clean the plant is.
USUAL, OUTLIER, ALARM = 5.0, 16.0, 27.5  # Squared errors in variances. Three outliers in a row raise the alarm.
RELAPSE = 50  # A second alarm within this many samples resets everything.

_OUTPUT = np.dtype([(name, float) for name in ("noise", "motion", "moving", "lowest", "highest", "origin")])


class Work(NamedTuple):
    """One sample, and the kernel weights laid out as the features are."""

    regressors: Array
    change: Array
    weights: Array
    slopes: Array


class Model(NamedTuple):
    """`info.age` counts samples since the last full reset, and `info.quiet` those since the last alarm."""

    info: Record
    fit: rls.LeastSquares
    peaks: Array  # The size that each affine regressor's prior was set for.
    outputs: Array  # Running statistics of each input's change.
    scratch: Work


def new_model(n: int, m: int, capacity: int, detects: bool) -> Model:
    """A model that knows nothing. A learner with given Jacobians passes a `capacity` of 0."""
    linear, blocks = 1 + n + m, math.ceil(capacity / LANES)
    prior = np.r_[np.full(linear, AFFINE_PRIOR), np.full(blocks * LANES, KERNEL_PRIOR)]
    outputs = zeros(n, dtype=_OUTPUT)
    outputs["lowest"], outputs["highest"] = np.inf, -np.inf
    info = record(detects=detects, started=False, age=0, quiet=0, evidence=0.0, changes=0)
    work = Work(zeros(len(prior)), zeros(n), zeros(n, blocks, LANES), zeros(blocks, LANES))
    return Model(info, rls.allocate(n, len(prior), prior), zeros(linear), outputs, work)


@inline
def has_samples(model: Model, spare: int) -> bool:
    """Whether there is a sample for each affine regressor, and `spare` more."""
    return model.info.age >= len(model.peaks) + spare


@inline
def is_suspect(model: Model) -> bool:
    """Whether the latest errors weigh as much as an outlier, so that an alarm may follow."""
    return model.info.detects and model.info.evidence >= OUTLIER - USUAL


@inline
def _prepare(model: Model, d: Dictionary, place: Place, u: Array, x: Array) -> None:
    """Fill the regressors and the change. Each prior follows its regressor's size, so that units do not matter."""
    r, n, linear = model.scratch.regressors, len(x), len(model.peaks)
    r[0] = 1.0
    for i in range(n):
        output, period = model.outputs[i], d.scale.axes[i].period
        if not model.info.started:
            output.origin = place.x[i]
        r[1 + i] = place.line[i] if period > 0.0 else place.x[i] - output.origin
        if abs(r[1 + i]) <= RESOLUTION * abs(output.origin):
            r[1 + i] = 0.0
        model.scratch.change[i] = wrap(x[i] - place.x[i], period)
    model.info.started = True
    for j in range(len(u)):
        r[1 + n + j] = u[j]
    for block in range(d.info.blocks):
        for lane in range(LANES):
            r[linear + block * LANES + lane] = place.info.fade * place.kernels[block, lane]
    for i in range(1, linear):
        if abs(r[i]) > 3.0 * model.peaks[i] + 1e-100:
            model.peaks[i], model.fit.prior[i] = abs(r[i]), AFFINE_PRIOR / r[i] ** 2
            if model.fit.covariance[i, i] > model.fit.prior[i]:
                rls.reset(model.fit, i)


@inline
def _judge(model: Model, x: Array, spread: float) -> tuple[float, bool]:
    """The largest squared error in variances, and whether an input was held by a hard stop.

    An input that usually moves is held if it repeats its extreme exactly, or stays put when it clearly should not.
    """
    surprise, held = 0.0, False
    for i in range(len(x)):
        output, change, error = model.outputs[i], model.scratch.change[i], model.fit.error[i]
        expected2 = (change - error) ** 2
        held |= output.moving > 0.5 and (x[i] == output.lowest or x[i] == output.highest)
        output.lowest, output.highest = min(output.lowest, x[i]), max(output.highest, x[i])
        if has_samples(model, WARM_UP):
            variance = output.noise + TOLERANCE**2 * (output.motion + expected2) + (RESOLUTION * x[i]) ** 2 + 1e-300
            surprise = max(surprise, min(error**2 / (1.0 + spread) / variance, 1e12))
            stayed = change**2 < min(9.0 * output.noise, 0.04 * expected2)
            held |= output.moving > 0.5 and stayed and expected2 > 25.0 * output.noise * (1.0 + spread)
    return surprise, held


@inline
def _raise_alarm(model: Model, live: int) -> None:
    """Doubt the load and the actuator's gain, which change most often. If that was just tried, doubt everything."""
    info, n = model.info, len(model.outputs)
    if info.quiet < RELAPSE:
        rls.reset_all(model.fit, live)
        info.age = 0
    else:
        for i in range(len(model.peaks)):
            if i == 0 or i > n:
                rls.reset(model.fit, i)
    info.quiet, info.evidence, info.changes = 0, 0.0, info.changes + 1


@outline
def identify(model: Model, d: Dictionary, place: Place, u: Array, x: Array) -> float:
    """Learn that u led from `place` to x. Returns the sample's weight: 0 if it was set aside."""
    info, fit, work = model.info, model.fit, model.scratch
    live = len(model.peaks) + d.info.count
    _prepare(model, d, place, u, x)
    spread = rls.measure(fit, work.regressors, work.change, live)
    surprise, held = _judge(model, x, spread)
    if held and info.detects:
        return 0.0
    info.evidence = max(0.0, info.evidence + min(surprise, OUTLIER) - USUAL)
    if info.evidence > ALARM and info.detects:
        _raise_alarm(model, live)
        spread, surprise = rls.variance(fit, work.regressors, live), 0.0
    weight = OUTLIER / max(surprise, OUTLIER) if info.detects else 1.0
    info.age, info.quiet = info.age + 1, info.quiet + 1
    for i in range(len(x)):
        output, rate = model.outputs[i], max(0.01, 1.0 / info.age)
        output.noise += rate * (weight * fit.error[i] ** 2 / (1.0 + spread) - output.noise)
        output.moving += rate * ((work.change[i] != 0.0) - output.moving)
        output.motion += max(0.002, 1.0 / info.age) * (weight * work.change[i] ** 2 - output.motion)
    if is_suspect(model):  # Learning now would explain a change away as a feature of new ground.
        return 0.0
    rls.absorb(fit, live, spread, FORGETTING, weight)
    return weight


@outline
def jacobians(model: Model, d: Dictionary, place: Place, here: Array, at_setpoint: Array) -> None:
    """Write [A B] at `place` and at the set point."""
    (n, k), theta, work = here.shape, model.fit.weights, model.scratch
    for i in range(n):
        for j in range(k):
            here[i, j] = at_setpoint[i, j] = (i == j) + theta[i, 1 + j]
        for block in range(d.info.blocks):
            for lane in range(LANES):
                work.weights[i, block, lane] = theta[i, 1 + k + block * LANES + lane]
    for j in range(n):
        period = d.scale.axes[j].period
        bend = math.cos(2.0 * math.pi * place.error[j] / period) - 1.0 if period > 0.0 else 0.0
        kernel_slopes(place, d, j, work.slopes)
        for i in range(n):
            here[i, j] += bend * theta[i, 1 + j] + blend(work.weights, i, work.slopes, d.info.blocks)


@inline
def relative_error(model: Model, j: int) -> float:
    """The standard error of action j's best-known effect, as a share of that effect."""
    n = len(model.outputs)
    column, least = 1 + n + j, np.inf
    for i in range(n if has_samples(model, 3) else 0):
        effect2 = model.fit.weights[i, column] ** 2
        if effect2 > 0.0:
            least = min(least, abs(model.outputs[i].noise * model.fit.covariance[column, column]) / effect2)
    return math.sqrt(least)


@inline
def add_center(model: Model, place: Place, count: int, slot: int) -> None:
    """Start `slot` at what the `count` centres that `place` was found with predict there."""
    linear, theta = len(model.peaks), model.fit.weights
    for i in range(len(theta)):
        inherited = 0.0
        for c in range(count):
            inherited += theta[i, linear + c] * place.kernels[c // LANES, c % LANES]
        theta[i, linear + slot] = inherited
    rls.reset(model.fit, linear + slot)
