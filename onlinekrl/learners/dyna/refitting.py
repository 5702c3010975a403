"""Fitting a `World` to the recorded steps, a few of them at a time, so that no real step waits for a refit.

CHOOSE spreads the centres over the data. SOLVE runs recursive least squares over every step. REVIEW files each step's
residual, and gathers what the next fit needs. The draft then replaces the model in use, and the next fit begins.
"""

import math
from typing import NamedTuple

from onlinekrl.kernels.dictionary import COORDINATES
from onlinekrl.kernels.features import locate
from onlinekrl.kernels.growth import admit, clear
from onlinekrl.learners.dyna import atlas, denoising, evidence
from onlinekrl.learners.dyna.experience import (
    GAIN,
    HIGH,
    LOW,
    PERIOD,
    Experience,
    any_row,
    difference,
    embed,
    is_wild,
    set_frame,
    write_stops,
)
from onlinekrl.learners.dyna.seams import mark_seams
from onlinekrl.learners.dyna.world import CENTERS, World, new_world
from onlinekrl.linear import rls
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, load, store
from onlinekrl.native.memory import Array, Record, copy, record, zeros
from onlinekrl.native.pointers import overwrite

CANDIDATES = 12  # For each centre.
ATTRACTION = 3e-6  # The weight of a sample of `_write_attraction`, beside 1 for a real one.
DENSE, STRIDE = 300, 5  # After this many steps, one such sample stands for this many, which saves time.
BEGIN, CHOOSE, SOLVE, REVIEW = range(4)


class Sample(NamedTuple):
    """One step, as the regression sees it."""

    z: Array
    regressors: Array
    targets: Array


class Fit(NamedTuple):
    """A fit under way. `info.cursor` counts centres, and then steps; those before `info.solved` were learned."""

    info: Record
    draft: World
    filter: denoising.Filter
    evidence: evidence.Evidence
    solver: rls.LeastSquares
    scratch: Sample


def new_fit(e: Experience, n_actions: int) -> Fit:
    """A fit about to begin."""
    draft = new_world(e, n_actions)
    size, outputs = len(draft.scratch.z), len(draft.scratch.outputs)
    tuning = evidence.new_evidence(size, outputs, n_actions)
    solver, sample = rls.allocate(outputs, len(tuning.groups)), Sample(*map(zeros, (size, len(tuning.groups), outputs)))
    return Fit(record(phase=BEGIN, cursor=0, solved=0, fits=0), draft, denoising.new_filter(e), tuning, solver, sample)


@inline
def _begin(f: Fit, e: Experience) -> None:
    smooth = f.draft.smooth
    set_frame(e.scale, smooth.frame)
    mark_seams(e, smooth.frame)
    write_stops(e, smooth.stops)
    f.draft.info.usual_reward = e.info.most_reward if e.info.steps > e.info.ends else 0.0
    clear(smooth.basis)
    for i in range(len(f.evidence.widths)):
        smooth.basis.scale.axes[i].inverse_width = 1.0 / f.evidence.widths[i]
    atlas.start_over(f.draft.atlas, 0.5 * smooth.frame[0, GAIN] if e.info.labels else 1.0)
    evidence.start_over(f.evidence, f.solver)


@inline
def _choose_center(f: Fit, e: Experience, rng: Array) -> None:
    """The farthest from the centres so far of a few recorded states."""
    basis, z, kernels, farthest = f.draft.smooth.basis, f.draft.scratch.z, f.draft.scratch.kernels, 0.0
    for _ in range(CANDIDATES):
        embed(f.draft.smooth.frame, e.steps.before[any_row(e, rng)], z)
        locate(basis, z, kernels)
        if kernels.info.distance2 > farthest and not is_wild(z):
            farthest = kernels.info.distance2
            copy(z, f.scratch.z)
    if farthest > basis.info.spacing2:
        admit(basis, f.scratch.z, kernels, f.draft.atlas.lists)


@inline
def _copy_to_action(f: Fit, action: int) -> None:
    r, own = f.scratch.regressors, f.evidence.info.own
    for j in range(own):
        r[f.evidence.info.shared + action * own + j] = r[j]


@inline
def _write_regressors(f: Fit, action: int) -> None:
    z, r, kernels = f.scratch.z, f.scratch.regressors, f.draft.scratch.kernels
    locate(f.draft.smooth.basis, z, kernels)
    r.fill(0.0)
    r[0] = 1.0
    for i in range(len(z)):
        r[1 + i] = z[i]
    for k in range(kernels.info.count):
        store(r, 1 + len(z) + kernels.blocks[k] * LANES, load(kernels.values, k))
    _copy_to_action(f, action)


@inline
def _write_targets(f: Fit, step: Record, before: Array, after: Array) -> None:
    """A step that hit a stop gives only a bound on the change, and a terminal one no usual reward.

    Where the target is unknown it is the prediction, which teaches nothing.
    """
    smooth, r, y, predicted = f.draft.smooth, f.scratch.regressors, f.scratch.targets, f.solver.error
    rls.predict(f.solver, r, len(r), predicted)
    for i in range(len(smooth.frame)):
        y[i] = difference(smooth.frame, i, after[i], before[i]) if smooth.frame[i, GAIN] > 0.0 else 0.0
        if after[i] == smooth.stops[i, LOW]:
            y[i] = min(y[i], predicted[i])
        elif after[i] == smooth.stops[i, HIGH]:
            y[i] = max(y[i], predicted[i])
    y[-1] = predicted[-1] if step.terminated else step.reward - f.draft.info.usual_reward


@inline
def _write_sample(f: Fit) -> bool:
    """From the step last cleaned. Returns False if one of its readings is wild."""
    step, before, after = f.filter.steps.info[0], f.filter.steps.before[0], f.filter.steps.after[0]
    embed(f.draft.smooth.frame, after, f.draft.scratch.z)
    embed(f.draft.smooth.frame, before, f.scratch.z)
    if is_wild(f.scratch.z) or is_wild(f.draft.scratch.z):
        return False
    _write_regressors(f, step.action)
    _write_targets(f, step, before, after)
    return True


@inline
def _attraction(f: Fit, now: int) -> tuple[int, float]:
    """The input and the weight of the sample of attraction that goes with step `now`. The inputs take turns."""
    stride = 1 if now < DENSE else STRIDE
    return now // stride % len(f.filter.gains), ATTRACTION * stride * (now % stride == 0)


@outline
def _write_attraction(f: Fit, action: int, i: int) -> bool:
    """Turn the sample into one that says, of the same state, that the next one and the reward do not depend on input i.

    Returns False if i is constant or periodic. Real steps overrule so faint a sample in every direction that they
    explore. In any other, such as off the circle of a cosine and a sine, the regression could be unstable: this leads
    an imagined state back to the real ones.
    """
    smooth, z, r, y = f.draft.smooth, f.scratch.z, f.scratch.regressors, f.scratch.targets
    if smooth.frame[i, GAIN] == 0.0 or smooth.frame[i, PERIOD] > 0.0:
        return False
    for j in range(1 + len(z)):
        r[j] = j == 1 + i
    for block in range(smooth.basis.info.blocks):
        j, gap = 1 + len(z) + block * LANES, load(smooth.basis.centers, (block, COORDINATES + i)) - z[i]
        store(r, j, load(r, j) * gap * (1.0 / f.evidence.widths[i] ** 2))
    _copy_to_action(f, action)
    y.fill(0.0)
    y[i] = -1.0 / smooth.frame[i, GAIN]
    return True


@inline
def _solve(f: Fit, step: Record, now: int) -> None:
    evidence.solve(f.evidence, f.solver, f.scratch.regressors, f.scratch.targets, step.trust)
    f.evidence.info.samples += 1
    along, weight = _attraction(f, now)
    if weight > 0.0 and _write_attraction(f, step.action, along):
        evidence.solve(f.evidence, f.solver, f.scratch.regressors, f.scratch.targets, weight)


@inline
def _review(f: Fit, step: Record, row: int, now: int) -> None:
    draft, z, r = f.draft, f.scratch.z, f.scratch.regressors
    rls.measure(f.solver, r, f.scratch.targets, len(r))
    copy(f.solver.error, draft.residuals[row])
    draft.terminal[row] = step.terminated
    if step.terminated:
        draft.residuals[row, -1] = step.reward
    atlas.file(draft.atlas, z, step.action, row)
    if now < f.info.solved:
        evidence.add_gradient(f.evidence, f.solver, draft.smooth.basis, z, r, step.action, step.trust, -1)
        step.trust = evidence.outlier_weight(f.evidence, f.solver.error)
        along, weight = _attraction(f, now)
        if weight > 0.0 and _write_attraction(f, step.action, along):
            rls.measure(f.solver, r, f.scratch.targets, len(r))
            evidence.add_gradient(f.evidence, f.solver, draft.smooth.basis, z, r, step.action, weight, along)


@inline
def _write_weights(f: Fit) -> None:
    """Each action's weights are the shared ones plus its own."""
    smooth, weights, own, shared = f.draft.smooth, f.solver.weights, f.evidence.info.own, f.evidence.info.shared
    for action in range(len(smooth.linear)):
        for k in range(len(weights)):
            for j in range(shared):
                weight = weights[k, j] + (weights[k, shared + action * own + j] if j < own else 0.0)
                center = j - smooth.linear.shape[2]
                if center < 0:
                    smooth.linear[action, k, j] = weight
                else:
                    smooth.weights[action, k, center // LANES, center % LANES] = weight


@inline
def _finish(f: Fit, e: Experience, world: World) -> None:
    _write_weights(f)
    for i in range(len(f.draft.blur)):
        f.draft.realism[i] = f.filter.gains[i]
        f.draft.blur[i] = f.filter.noise[i] * math.sqrt(3.0 * (1.0 - f.filter.gains[i]))
    if f.draft.atlas.cells.info.count:
        overwrite(f.draft, world)
        world.info.ready = True
    if not e.info.labels:
        denoising.retune(f.filter)
    evidence.update_widths(f.evidence)


@outline
def work(f: Fit, e: Experience, world: World, rng: Array, units: int) -> None:
    """Carry the fit forward by `units` centres or steps, or to its end. A finished fit is written to `world`."""
    info, oldest = f.info, max(e.info.steps - len(e.steps.info), 0)
    for _ in range(units):
        if info.phase == BEGIN:
            _begin(f, e)
            info.phase, info.cursor = CHOOSE, 0
        elif info.phase == CHOOSE:
            _choose_center(f, e, rng)
            info.cursor += 1
            if info.cursor >= min(CENTERS, e.info.steps):
                info.phase, info.cursor = SOLVE, 0
        elif info.cursor < e.info.steps:
            now = max(info.cursor, oldest)
            row, info.cursor = now % len(e.steps.info), now + 1
            step = e.steps.info[row]
            denoising.clean(f.filter, world, e.steps, row, now == oldest)
            if not _write_sample(f):
                continue
            if info.phase == SOLVE:
                _solve(f, step, now)
            else:
                _review(f, step, row, now)
        elif info.phase == SOLVE:
            evidence.update_priors(f.evidence, f.solver)
            info.phase, info.cursor, info.solved = REVIEW, 0, e.info.steps
        else:
            _finish(f, e, world)
            info.phase, info.fits = BEGIN, info.fits + 1
            return
