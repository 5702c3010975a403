"""Jacobians learned from the stream, and watched for changes.

Least squares fits x' - x to (1, x, u, the previous u minus u, kernel features).
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.periodic import wrap
from onlinekrl.kernels.scale import RESOLUTION
from onlinekrl.learners.dhp import delay, pool, priors
from onlinekrl.learners.dhp.features import Place, blend, kernel_slopes
from onlinekrl.linear import rls
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, Record, record, zeros

FORGETTING = 0.999
AFFINE_PRIOR = 1e8  # For regressors of size 1, in units of the noise's variance.
WARM_UP = 20  # Samples, beyond one for each affine regressor, before errors are judged.
TOLERANCE = 0.01  # An error under this share of the motion is not surprising, however clean the plant is.
USUAL, OUTLIER, ALARM = 5.0, 16.0, 27.5  # Squared errors in variances. Three outliers in a row raise the alarm.
RELAPSE = 50  # A second alarm within this many samples resets everything.
STIRRED = 30.0  # A range of this many standard deviations of the sensor's noise shows real motion.
PRECISE = 0.07  # Until each action's effect has a smaller relative error, even a pool without motion is learned.

_OUTPUT = np.dtype([(name, float) for name in ("noise", "motion", "moving", "lowest", "highest", "origin")])


class Sample(NamedTuple):
    """One sample, and the kernel weights laid out as the features are."""

    regressors: Array
    change: Array
    noise: Array
    variances: Array  # What a late effect is judged against.
    row: Array
    spare: Array
    weights: Array
    slopes: Array


class Model(NamedTuple):
    """`info.age` counts samples since the last full reset, and `info.quiet` those since the last alarm."""

    info: Record
    fit: rls.LeastSquares
    peaks: Array  # The size that each affine regressor's prior was set for.
    outputs: Array  # Running statistics of each input's change.
    delay: delay.Delay
    pool: pool.Pool
    scratch: Sample


def new_model(n: int, m: int, capacity: int, detects: bool) -> Model:
    """A model that knows nothing. A learner with given Jacobians passes a `capacity` of 0."""
    linear, blocks = 1 + n + 2 * m, math.ceil(capacity / LANES)
    prior = np.r_[np.full(linear, AFFINE_PRIOR), np.full(blocks * LANES, priors.FREE)]
    outputs = zeros(n, dtype=_OUTPUT)
    outputs["lowest"], outputs["highest"] = np.inf, -np.inf
    info = record(detects=detects, started=False, age=0, quiet=0, evidence=0.0, changes=0)
    size = len(prior)
    kernels = zeros(n, blocks, LANES), zeros(blocks, LANES)
    work = Sample(zeros(size), zeros(n), zeros(n), zeros(n), zeros(size), zeros(size), *kernels)
    fit = rls.allocate(n, size, prior)
    return Model(info, fit, zeros(linear), outputs, delay.new_delay(n, m, size), pool.new_pool(n, size), work)


@inline
def has_samples(model: Model, spare: int) -> bool:
    """Whether there is a sample for each affine regressor, and `spare` more."""
    return model.info.age >= len(model.peaks) + spare


@inline
def is_suspect(model: Model) -> bool:
    """Whether the latest errors weigh as much as an outlier, so that an alarm may follow."""
    return model.info.detects and model.info.evidence >= OUTLIER - USUAL


@inline
def is_stirred(model: Model, d: Dictionary) -> bool:
    """Whether the plant has ever moved far more than its sensors' noise, if they have any."""
    noisy = stirred = False
    for i in range(len(model.outputs)):
        if model.pool.outputs[i].cancels:
            noisy = True
            stirred |= d.scale.axes[i].high - d.scale.axes[i].low > STIRRED * math.sqrt(model.outputs[i].noise)
    return stirred or not noisy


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
        r[1 + n + j], r[1 + n + len(u) + j] = u[j], model.delay.previous[j] - u[j]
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
    """Doubt the load and the actuator's gain, which change most often. If that was just tried, doubt everything.

    With noisy sensors the gain is spared at first, as a plant at rest would not teach it again.
    """
    info, n, noisy = model.info, len(model.outputs), False
    for i in range(n):
        noisy |= model.pool.outputs[i].cancels
    if info.quiet < RELAPSE:
        rls.reset_all(model.fit, live)
        info.age = 0
    else:
        for i in range(len(model.peaks)):
            if i == 0 or (i > n and not noisy):
                rls.reset(model.fit, i)
    pool.empty(model.pool)
    model.pool.info.span = 1.0
    info.quiet, info.evidence, info.changes = 0, 0.0, info.changes + 1


@inline
def _keep_statistics(model: Model, weight: float, spread: float) -> None:
    info, work, pooled = model.info, model.scratch, model.pool
    info.age, info.quiet = info.age + 1, info.quiet + 1
    for i in range(len(model.outputs)):
        output, rate = model.outputs[i], max(0.01, 1.0 / info.age)
        error = model.fit.error[i] * math.sqrt(weight / (1.0 + spread))
        output.noise += rate * (error**2 - output.noise)
        output.moving += rate * ((work.change[i] != 0.0) - output.moving)
        output.motion += max(0.002, 1.0 / info.age) * (weight * work.change[i] ** 2 - output.motion)
        work.noise[i] = output.noise
        if has_samples(model, 3):
            pool.listen(pooled, i, work.change[i], error, output.moving, info.age)
        if has_samples(model, WARM_UP) and output.motion > pool.CLEAR * output.noise:
            pooled.info.motion = max(pooled.info.motion, output.motion / (output.noise + 1e-300))


@inline
def _absorb(model: Model, live: int, spread: float, weight: float, white: bool) -> None:
    """Learn the sample alone, or in a pool if sensor noise hides its motion. Then review one kernel's prior."""
    fit, work, pooled, linear = model.fit, model.scratch, model.pool, len(model.peaks)
    noisy, clear = pool.inspect(pooled, work.change, fit.error, work.noise)
    hidden = noisy and not clear and spread < 1.0
    if not hidden and pooled.info.count == 0:
        rls.absorb(fit, live, spread, FORGETTING, weight)
        pooled.info.span = max(pooled.info.span / pool.GROWTH, 1.0)
    elif pool.add(pooled, work.regressors, work.change, fit.error, work.noise, live) or not hidden:
        eager = False
        for j in range(len(model.delay.previous)):
            eager |= relative_error(model, j) > PRECISE
        pool.teach(pooled, fit, work.noise, live, FORGETTING, eager)
    c = linear + model.info.age % (len(fit.prior) - linear)
    wanted = priors.for_white_noise(fit, c, work.noise) if white else priors.FREE
    priors.revise(fit, c, priors.for_motion(pooled.info.motion) if noisy else wanted, live, work.spare)


@outline
def identify(model: Model, d: Dictionary, place: Place, u: Array, x: Array, white: bool) -> float:
    """Learn that u led from `place` to x. Returns the sample's weight: 0 if it was set aside.

    `white` says that the affine part has long left nothing but process noise.
    """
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
    _keep_statistics(model, weight, spread)
    if is_suspect(model):  # Learning now would explain a change away as a feature of new ground.
        return 0.0
    _absorb(model, live, spread, weight, white)
    return weight


@outline
def jacobians(model: Model, d: Dictionary, place: Place, here: Array, at_setpoint: Array) -> None:
    """Write [A B] at `place` and at the set point."""
    (n, k), linear, work = here.shape, len(model.peaks), model.scratch
    live = linear + d.info.blocks * LANES
    for i in range(n):
        output = model.outputs[i]
        work.variances[i] = output.noise + TOLERANCE**2 * output.motion if has_samples(model, 3) else np.inf
    delay.weigh(model.delay, model.fit, work.regressors, work.variances, live)
    for i in range(n):
        delay.read(model.delay, model.fit, i, live, work.row)
        for j in range(k):
            here[i, j] = at_setpoint[i, j] = (i == j) + work.row[1 + j]
        for block in range(d.info.blocks):
            for lane in range(LANES):
                work.weights[i, block, lane] = work.row[linear + block * LANES + lane]
    for j in range(n):
        period = d.scale.axes[j].period
        bend = math.cos(2.0 * math.pi * place.error[j] / period) - 1.0 if period > 0.0 else 0.0
        kernel_slopes(place, d, j, work.slopes)
        for i in range(n):
            here[i, j] += bend * (at_setpoint[i, j] - (i == j)) + blend(work.weights, i, work.slopes, d.info.blocks)
        model.pool.outputs[j].decay = here[j, j] - 1.0


@inline
def relative_error(model: Model, j: int) -> float:
    """The standard error of action j's best-known effect, as a share of that effect."""
    n, least = len(model.outputs), np.inf
    for i in range(n if has_samples(model, 3) else 0):
        effect, variance = delay.significance(model.delay, model.fit, i, 1 + n + j)
        if effect**2 > 0.0:
            least = min(least, abs(model.outputs[i].noise * variance) / effect**2)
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
    model.pool.regressors[linear + slot] = 0.0
