"""Kernel true online dual heuristic programming: Algorithm 2 of Zhu et al. (2017).

The critic is the costate and the actor is the action, each an affine part plus a kernel part. `advance` is one step;
docs/papers/zhu2017-dhp.md lists the corrections to the printed algorithm and what is added to it.
"""

from onlinekrl.agent.protocol import NOT_APPLIED, RULES, Rules
from onlinekrl.kernels.clustering import is_new
from onlinekrl.kernels.features import distance
from onlinekrl.kernels.growth import admit, mark_used
from onlinekrl.kernels.scale import observe
from onlinekrl.learners.dhp import critic, drift, guards, model, riccati, trace
from onlinekrl.learners.dhp.actions import explore, restrain
from onlinekrl.learners.dhp.features import accumulate, affine, aim, blend, copy_place, find
from onlinekrl.learners.dhp.jacobians import linearize, take_derivatives
from onlinekrl.learners.dhp.policy import greedy, greedy_batch
from onlinekrl.learners.dhp.state import (
    DHP,
    actor_output,
    affine_part,
    clip,
    confidence,
    has_samples,
    kernel_factor,
    kernel_part,
    setpoint_moved,
)
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array

NEIGHBOURLY = 3.0  # Widths. From farther off, what was learned at an unreachable set point would be carried over.
ROUGHLY = 0.1  # The confidence from which the holding action is sought. On a slow plant, that search brings the rest.


@inline
def _update_actor(s: DHP, step: float) -> None:
    """Line 13: move toward the Newton step's action. Far beyond a limit, any action that is as far will do."""
    n, place, actuator, backup = len(s.steepest), s.pending, s.actuator, s.scratch.backup
    for j in range(len(s.actor)):
        span = actuator.high[j] - actuator.low[j]
        low, high, action = actuator.low[j] - span, actuator.high[j] + span, actor_output(s, j, place)
        target = clip(backup.wanted[j], low, high)
        if not ((target == high and action > high) or (target == low and action < low)):
            change = step * s.affine.info.trust**2 * (target - action) * kernel_factor(s, place)
            accumulate(s.actor, j, change, place.kernels, s.dictionary.info.blocks)
        if 0.0 < backup.quadratic[n + j, n + j] <= 1e200:
            actuator.curvature[j] = backup.quadratic[n + j, n + j]


@inline
def _learn(s: DHP, x: Array, terminated: bool) -> None:
    """Lines 9-13: u led from the pending state to x, which has been aimed into the scratch place."""
    work, linear, gamma, low, high = s.scratch, s.affine, s.info.gamma, s.actuator.low, s.actuator.high
    weight, delay = linearize(s, x), s.model.delay
    observe(s.dictionary.scale, work.place.error)
    find(work.place, s.dictionary, work.sparse)
    if not has_samples(s, 1):
        trace.begin_episode(s.critic)
        return
    drift.observe(linear.drift, linear.jacobian, s.pending, work.u, work.place, delay.scratch.lag, work.sizes, weight)
    riccati.beware(linear, delay.scratch.effect, delay.info.believed)

    saturated = critic.back_up(s, terminated)
    sure, warm = confidence(s), has_samples(s, model.WARM_UP)
    ready = warm and model.is_stirred(s.model, s.dictionary)
    riccati.improve(linear, work.affine_backup, work.sizes, gamma, ready and sure == 1.0, sure > ROUGHLY)
    if warm and sure > ROUGHLY and linear.info.tracking:
        riccati.settle(linear, work.place.error, work.sizes, low, high)
    step = 0.0
    if ready and not model.is_suspect(s.model):
        guards.count_visit(s)
        step = sure * guards.step_size(s)
    guards.note_gradient(s)
    critic.learn(s, step, guards.bound(s, saturated))
    _update_actor(s, step)


@inline
def _grow(s: DHP) -> None:
    """Lines 14-21: make the scratch place a centre. It starts with what its neighbours, if any, predicted there."""
    d, work = s.dictionary, s.scratch
    count, blocks, place = d.info.count, d.info.blocks, work.place
    inherited = 1.0 if work.sparse.info.distance2 <= NEIGHBOURLY**2 else 0.0
    slot = admit(d, place.error, work.sparse, s.actor)[0]
    for rows in (s.critic.weights, s.actor):
        for row in range(len(rows)):
            rows[row, slot // LANES, slot % LANES] = inherited * blend(rows, row, place.kernels, blocks)
    s.visits[0, slot // LANES, slot % LANES] = 0.0
    trace.forget_slot(s.critic, slot)
    if s.info.learns_model:
        model.add_center(s.model, place, count, slot)
    find(place, d, work.sparse)


@outline
def _move_on(s: DHP, x: Array, afresh: bool) -> None:
    """Make x the pending state, and choose an action there. Unless `afresh`, it is in the scratch place already."""
    work, d = s.scratch, s.dictionary
    if afresh:
        if setpoint_moved(s):
            riccati.relocate(s.affine, s.setpoint, work.move, s.actuator.low, s.actuator.high)
        trace.begin_episode(s.critic)
        aim(work.place, d, x, s.setpoint, s.affine.rest)
        s.info.wild = guards.is_wild(s, work.place)
        observe(d.scale, work.place.error)
        find(work.place, d, work.sparse)
        s.info.stake = 0.0
        for i in range(len(x)):
            s.info.stake += abs(affine(s.affine.scratch.hessian, i, work.place.error) * work.place.error[i])
    mark_used(d, work.sparse)
    if is_new(d, work.sparse) and not s.info.wild:
        _grow(s)
    copy_place(work.place, s.pending)
    explore(s)


@inline
def begin(s: DHP, x: Array) -> int:
    """Lines 4-6."""
    _move_on(s, x, True)
    return 0


@inline
def advance(s: DHP, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Lines 8-22: the last action led to x."""
    work, info = s.scratch, s.info
    for j in range(len(work.u)):
        work.u[j] = s.actuator.last[j] if applied == NOT_APPLIED else s.port.scratch.applied[j]
    moved = setpoint_moved(s)
    take_derivatives(s)
    aim(work.place, s.dictionary, x, s.affine.setpoint, s.affine.rest)
    skipped = info.wild or guards.is_wild(s, work.place)
    if not skipped:
        info.stake = 0.0
        for i in range(len(x)):
            info.stake += abs(work.gradient[0, i] * s.pending.error[i])
        _learn(s, x, terminated)
    for j in range(len(work.u)):
        s.model.delay.previous[j] = work.u[j]
    if terminated or truncated:
        return greedy(s, x)
    _move_on(s, x, moved or skipped)
    restrain(s, applied)
    return 0


@inline
def costate(s: DHP, x: Array, out: Array) -> None:
    """The gradient of the cost-to-go."""
    setpoint_moved(s)
    aim(s.scratch.place, s.dictionary, x, s.setpoint, s.affine.rest)
    find(s.scratch.place, s.dictionary, s.scratch.sparse)
    for i in range(len(out)):
        out[i] = affine_part(s, s.affine.costate, i, s.scratch.place)
        out[i] += kernel_part(s, s.critic.weights, i, s.scratch.place)


@inline
def novelty(s: DHP, x: Array) -> float:
    """The distance from the error to the nearest centre, in widths."""
    aim(s.scratch.place, s.dictionary, x, s.setpoint, s.affine.rest)
    return distance(s.dictionary, s.scratch.place.error, s.scratch.sparse)


RULES[DHP] = Rules(begin, advance, greedy, costate, novelty, restrain, greedy_batch=greedy_batch)
