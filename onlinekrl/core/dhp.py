"""Kernel true online dual heuristic programming: Algorithm 2 of Zhu et al. (2017).

The critic is the costate and the actor is the action, each an affine part plus a kernel part. `advance` is one step;
docs/papers/zhu2017-dhp.md lists the corrections to the printed algorithm and what is added to it.
"""

import math
from typing import NamedTuple

from onlinekrl.core import dhp_affine, dhp_model, dhp_trace
from onlinekrl.core.compiler import inline, outline
from onlinekrl.core.dhp_backup import Backup, closed_loop, expand, minimize, new_backup
from onlinekrl.core.dhp_features import Place, accumulate, affine, aim, blend, copy_place, find, new_place
from onlinekrl.core.dhp_functions import Function, differentiate
from onlinekrl.core.dictionary import Dictionary, Features, distance, new_features
from onlinekrl.core.growth import admit, is_new
from onlinekrl.core.lanes import LANES
from onlinekrl.core.memory import Array, Record, record, zeros
from onlinekrl.core.protocol import LARGEST_INPUT, NOT_APPLIED, RULES, Port, Rules
from onlinekrl.core.random import normal
from onlinekrl.core.scale import observe, wrap

STEP_SIZE, PATIENCE, SLOWEST = 0.06, 300.0, 0.5  # The step falls with a place's visits, to this share of its start.
CALM = 0.1  # The share of the exploration that is left once the plant is known.
UNKNOWN = 0.1  # Exploration is at its full level while an action's effect has a larger relative error than this.
EFFORT_RATE, BINDING = 0.05, 0.3  # The share of large moves in which a rate limit may bind.
WILD = 30.0  # A reading this many ranges outside the confirmed range is not learned from.


class Actuator(NamedTuple):
    """For each action: its limits, the most that it may change in a step, its last value and its exploration."""

    low: Array
    high: Array
    max_change: Array
    last: Array
    curvature: Array  # Of the cost plus the cost-to-go.
    noise: Array


class Work(NamedTuple):
    """The transition being learned from."""

    cost: Function
    dynamics: Function
    sparse: Features
    place: Place
    backup: Backup
    affine_backup: Backup
    u: Array
    point: Array
    sizes: Array
    move: Array
    gradient: Array  # (1, n + m): of the cost.
    jacobian: Array  # [A B]
    linearized: Array  # [A B] at the set point.
    next_costate: Array
    bootstrap: Array  # The kernel part of `next_costate`.
    target: Array  # For the kernel part of the costate.
    carry: Array


class DHP(NamedTuple):
    """`actuator.last` was chosen at `pending`. The user writes `setpoint`; `affine.setpoint` follows at each step."""

    port: Port
    info: Record
    dictionary: Dictionary
    affine: dhp_affine.Affine
    critic: dhp_trace.Critic
    actor: Array  # (m, blocks, LANES)
    visits: Array  # (1, blocks, LANES)
    model: dhp_model.Model
    actuator: Actuator
    setpoint: Array
    steepest: Array  # The largest derivative of the cost by each input so far.
    pending: Place
    scratch: Work


def new_dhp(
    port: Port,
    dictionary: Dictionary,
    linear: dhp_affine.Affine,
    actuator: Actuator,
    cost: Function,
    dynamics: Function,
    *,
    gamma: float,
    lam: float,
    step_size: float | None,
    exploration: float,
    tensor: bool,
    use_affine: bool,
    detect_changes: bool,
    ends_at_goal: bool,
) -> DHP:
    """A `cost` without an address is the quadratic form of `linear`; `dynamics` without one is learned."""
    (m, n), blocks, learns_model = linear.feedforward.shape, len(dictionary.centers), dynamics.info["address"] == 0
    info = record(
        gamma=gamma,
        lam=lam,
        step_size=step_size or STEP_SIZE,
        slowest=1.0 if step_size else SLOWEST,
        exploration=exploration,
        use_affine=use_affine,
        ends_at_goal=ends_at_goal,
        learns_model=learns_model,
        rate_limited=bool((actuator.max_change < math.inf).any()),
        wild=False,
        stake=0.0,
        typical_stake=0.0,
        peak_stake=0.0,
        last_step=0.0,
        last_lam=0.0,
    )
    places = new_features(dictionary), new_place(dictionary), new_backup(n, m), new_backup(n, m)
    inputs = zeros(m), zeros(n + m), zeros(n + m), zeros(n), zeros(1, n + m), zeros(n, n + m), zeros(n, n + m)
    return DHP(
        port,
        info,
        dictionary,
        linear,
        dhp_trace.new_critic(n, blocks, tensor),
        zeros(m, blocks, LANES),
        zeros(1, blocks, LANES),
        dhp_model.new_model(n, m, blocks * LANES if learns_model else 0, detect_changes),
        actuator,
        linear.setpoint.copy(),
        zeros(n),
        new_place(dictionary),
        Work(cost, dynamics, *places, *inputs, zeros(n), zeros(n), zeros(n), zeros(n, n)),
    )


@inline
def _size(s: DHP, place: Place) -> float:
    """The factor on the critic's and the actor's kernels."""
    return place.info.fade if s.info.use_affine else 1.0


@inline
def _kernel_part(s: DHP, rows: Array, row: int, place: Place) -> float:
    return _size(s, place) * blend(rows, row, place.kernels, s.dictionary.info.blocks)


@inline
def _affine_part(s: DHP, rows: Array, row: int, place: Place) -> float:
    return affine(rows, row, place.line) if s.info.use_affine else 0.0


@inline
def _action(s: DHP, j: int, place: Place) -> float:
    """The actor's output, before the limits."""
    return _affine_part(s, s.affine.policy, j, place) + _kernel_part(s, s.actor, j, place)


@inline
def _clip(value: float, low: float, high: float) -> float:
    return low if not value >= low else min(value, high)


@inline
def _width(s: DHP, i: int) -> float:
    inverse = s.dictionary.scale.axes[i].inverse_width
    return 1.0 / inverse if inverse > 0.0 else 0.0


@inline
def _setpoint_moved(s: DHP) -> bool:
    """Check the user's set point, and write to `move` how far it is from the one in use."""
    moved = False
    for i in range(len(s.setpoint)):
        if not abs(s.setpoint[i]) <= LARGEST_INPUT:
            raise ValueError("the set point must be finite (no NaN or infinity), and at most 1e100 in size")
        s.scratch.move[i] = wrap(s.setpoint[i] - s.affine.setpoint[i], s.dictionary.scale.axes[i].period)
        moved |= s.setpoint[i] != s.affine.setpoint[i]
    return moved


@inline
def _differentiate(s: DHP) -> None:
    """The cost's gradient and any given Jacobians, at the pending state and u. Only scratch changes."""
    work, actuator, hessian = s.scratch, s.actuator, s.affine.scratch.hessian
    n, k = work.jacobian.shape
    for i in range(n):
        work.point[i], work.sizes[i] = s.pending.error[i], _width(s, i) or abs(s.pending.error[i]) or 1.0
    for j in range(k - n):
        work.point[n + j], work.sizes[n + j] = work.u[j] - s.affine.hold[j], min(actuator.high[j] - actuator.low[j], 1)
    if work.cost.info.address == 0:
        for i in range(k):
            work.gradient[0, i] = affine(hessian, i, work.point)
    elif not differentiate(work.cost, work.point, work.sizes, actuator.low, actuator.high, work.gradient):
        raise ValueError("the cost or its derivatives were not finite (NaN or infinity)")
    for at_setpoint in range(0 if s.info.learns_model else 2):
        for i in range(n):
            work.point[i] = s.affine.setpoint[i] if at_setpoint else s.pending.x[i]
        for j in range(k - n):
            work.point[n + j] = _clip(s.affine.hold[j], actuator.low[j], actuator.high[j]) if at_setpoint else work.u[j]
        out = work.linearized if at_setpoint else work.jacobian
        if not differentiate(work.dynamics, work.point, work.sizes, actuator.low, actuator.high, out):
            raise ValueError("the model or its derivatives were not finite (NaN or infinity)")


@inline
def _is_wild(s: DHP, place: Place) -> bool:
    wild = False
    for i in range(len(place.error) if s.dictionary.scale.info.clock > 20 else 0):
        axis = s.dictionary.scale.axes[i]
        wild |= 0.0 < WILD * (axis.high - axis.low) < max(place.error[i] - axis.high, axis.low - place.error[i])
    return wild


@inline
def _linearize(s: DHP, x: Array) -> float:
    """Bring the Jacobians up to date. Returns the weight that the transition deserves."""
    work, weight = s.scratch, 1.0
    if s.info.learns_model:
        changes = s.model.info.changes
        weight = dhp_model.identify(s.model, s.dictionary, s.pending, work.u, x)
        dhp_model.jacobians(s.model, s.dictionary, s.pending, work.jacobian, work.linearized)
        if s.model.info.changes != changes:
            s.visits.fill(0.0)
    for i in range(len(x)):
        for j in range(work.jacobian.shape[1]):
            s.affine.jacobian[i, j] = work.linearized[i, j]
    return weight


@inline
def _doubt(s: DHP, j: int) -> float:
    """From `CALM` to 1: how little is known of what action j does."""
    return _clip(dhp_model.relative_error(s.model, j) / UNKNOWN, CALM, 1.0) if s.info.learns_model else CALM


@inline
def _has_samples(s: DHP, spare: int) -> bool:
    return not s.info.learns_model or dhp_model.has_samples(s.model, spare)


@inline
def _is_known(s: DHP) -> bool:
    known = False
    for j in range(len(s.actor)):
        known |= _doubt(s, j) < 1.0
    return known and _has_samples(s, dhp_model.WARM_UP)


@inline
def _bound(s: DHP, saturated: bool) -> float:
    """The factor that keeps the target within what the steepest cost so far could add up to.

    With an action at its limit, an unstable plant's costate grows without end. Otherwise the bound is far looser.
    """
    work, size, allowed = s.scratch, 0.0, 0.0
    for i in range(len(s.steepest)):
        s.steepest[i] = max(s.steepest[i], abs(work.gradient[0, i]))
        size += abs(work.backup.table[i, work.jacobian.shape[1]]) * work.sizes[i]
        allowed += s.steepest[i] * work.sizes[i]
    allowed *= (1.0 if saturated else dhp_affine.STEEPEST) / max(1.0 - s.info.gamma, 1e-3)
    return allowed / size if size > allowed else 1.0


@inline
def _step_size(s: DHP) -> float:
    place, blocks = s.pending, s.dictionary.info.blocks
    accumulate(s.visits, 0, _size(s, place), place.kernels, blocks)
    slowing = max(s.info.slowest, 1.0 / math.sqrt(1.0 + _kernel_part(s, s.visits, 0, place) / PATIENCE))
    return s.info.step_size * slowing / (place.info.energy + 1e-3)


@inline
def _trace_decay(s: DHP) -> float:
    """Lambda, lowered so that the last closed-loop Jacobian cannot make the trace grow."""
    carry, sizes, growth = s.critic.carry, s.scratch.sizes, 0.0
    for i in range(len(carry)):
        row = 0.0
        for j in range(len(carry)):
            row += abs(carry[i, j]) * sizes[i] / sizes[j]
        growth = max(growth, row)
    return min(s.info.lam, 1.0 / growth) if growth > 0.0 else s.info.lam


@inline
def _update_critic(s: DHP, shrink: float, step: float) -> None:
    """Lines 11-12: the kernel part learns what the affine part leaves of the target."""
    work, place, error = s.scratch, s.pending, 0.0
    n, k = work.jacobian.shape
    for i in range(n):
        work.target[i] = shrink * work.backup.table[i, k] - _affine_part(s, s.affine.costate, i, place)
        error += abs(work.target[i] - _kernel_part(s, s.critic.weights, i, place)) * work.sizes[i]
    if not error <= 1e200:
        raise FloatingPointError("learning diverged: lower step_size, and start from a new or saved agent")
    if len(s.critic.carry) == n:
        closed_loop(work.backup, work.jacobian, shrink * s.info.gamma, work.carry)
    else:
        work.carry[0, 0] = shrink * s.info.gamma
    size, blocks, lam = _size(s, place), s.dictionary.info.blocks, _trace_decay(s)
    dhp_trace.learn(s.critic, place.kernels, size, blocks, work.target, work.bootstrap, work.carry, step, lam)
    s.port.info.td_error, s.info.last_step, s.info.last_lam = error, step, lam


@inline
def _update_actor(s: DHP, step: float) -> None:
    """Line 13: move toward the Newton step's action. Far beyond a limit, any action that is as far will do."""
    n, place, actuator, backup = len(s.steepest), s.pending, s.actuator, s.scratch.backup
    for j in range(len(s.actor)):
        span = actuator.high[j] - actuator.low[j]
        low, high, action = actuator.low[j] - span, actuator.high[j] + span, _action(s, j, place)
        target = _clip(backup.wanted[j], low, high)
        if not ((target == high and action > high) or (target == low and action < low)):
            change = step * s.affine.info.trust**2 * (target - action) * _size(s, place)
            accumulate(s.actor, j, change, place.kernels, s.dictionary.info.blocks)
        if 0.0 < backup.quadratic[n + j, n + j] <= 1e200:
            actuator.curvature[j] = backup.quadratic[n + j, n + j]


@inline
def _learn(s: DHP, x: Array, terminated: bool) -> None:
    """Lines 9-13: u led from the pending state to x, which has been aimed into the scratch place."""
    work, linear, gamma, low, high = s.scratch, s.affine, s.info.gamma, s.actuator.low, s.actuator.high
    weight = _linearize(s, x)
    observe(s.dictionary.scale, work.place.error)
    find(work.place, s.dictionary, work.sparse)
    if not _has_samples(s, 1):
        dhp_trace.begin_episode(s.critic)
        return
    dhp_affine.observe_drift(linear, s.pending, work.u, work.place, weight)

    # No update starts from a failed state, so a kernel part that bootstrapped from one could grow unchecked.
    unchecked = terminated and s.info.use_affine
    for i in range(len(x)):
        work.bootstrap[i] = 0.0 if unchecked else _kernel_part(s, s.critic.weights, i, work.place)
        work.next_costate[i] = work.bootstrap[i] + _affine_part(s, linear.costate, i, work.place)
    future = 0.0 if terminated and s.info.ends_at_goal else gamma
    hessian = linear.scratch.hessian
    expand(work.backup, hessian, work.gradient[0], work.jacobian, linear.costate, work.next_costate, future)
    dhp_affine.add_effort(linear, work.backup, work.u)
    saturated = minimize(work.backup, work.u, low, high, True)

    known = _is_known(s)
    dhp_affine.improve(linear, work.affine_backup, work.sizes, gamma, known)
    if known and linear.info.tracking:
        dhp_affine.settle(linear, work.place.error, work.sizes, low, high)
    step = _step_size(s) if _has_samples(s, dhp_model.WARM_UP) and not dhp_model.is_suspect(s.model) else 0.0
    _update_critic(s, _bound(s, saturated), step)
    _update_actor(s, step)


@inline
def _grow(s: DHP) -> None:
    """Lines 14-21: make the scratch place a centre. It starts with what its neighbours predicted there."""
    d, work = s.dictionary, s.scratch
    count, blocks, place = d.info.count, d.info.blocks, work.place
    slot = admit(d, place.error, work.sparse, s.actor)[0]
    for rows in (s.critic.weights, s.actor):
        for row in range(len(rows)):
            rows[row, slot // LANES, slot % LANES] = blend(rows, row, place.kernels, blocks)
    s.visits[0, slot // LANES, slot % LANES] = 0.0
    dhp_trace.forget_slot(s.critic, slot)
    if s.info.learns_model:
        dhp_model.add_center(s.model, place, count, slot)
    find(place, d, work.sparse)


@inline
def _explore(s: DHP) -> None:
    """Line 8: add noise whose cost is a set share of the cost at stake, so that it vanishes at the set point."""
    info, actuator, place = s.info, s.actuator, s.pending
    stake = 0.0 if info.wild else info.stake
    if info.peak_stake > 0.0 and not _has_samples(s, dhp_model.WARM_UP):
        stake = min(stake, info.peak_stake)  # Noise of unknown effect must not feed on the error that it causes.
    info.peak_stake = max(info.peak_stake, stake)
    info.typical_stake += max(1e-3, 1.0 / s.dictionary.scale.info.clock) * (stake - info.typical_stake)
    stake += 1e-4 * info.typical_stake + 1e-12 * info.peak_stake
    for j in range(len(actuator.low)):
        low, high = actuator.low[j], actuator.high[j]
        action = _clip(_action(s, j, place), low, high)
        spread = math.sqrt(stake / actuator.curvature[j]) if stake > 0.0 else 1e-3 * min(high - low, 1.0)
        spread = min(spread, 0.25 * (high - low))
        if s.affine.info.trust == 0.0:
            effort = 0.0
            for i in range(len(place.error)):
                effort += abs(s.affine.policy[j, i] * place.line[i])
            spread = min(spread, 0.3 * effort) if effort > 0.0 else spread
        actuator.noise[j] = info.exploration * _doubt(s, j) * spread
        s.port.scratch.action[j] = _clip(action + actuator.noise[j] * normal(s.port.rng), low, high)


@outline
def _move_on(s: DHP, x: Array, afresh: bool) -> None:
    """Make x the pending state, and choose an action there. Unless `afresh`, it is in the scratch place already."""
    work, d = s.scratch, s.dictionary
    if afresh:
        if _setpoint_moved(s):
            dhp_affine.relocate(s.affine, s.setpoint, work.move, s.actuator.low, s.actuator.high)
        dhp_trace.begin_episode(s.critic)
        aim(work.place, d, x, s.setpoint, s.affine.rest)
        s.info.wild = _is_wild(s, work.place)
        observe(d.scale, work.place.error)
        find(work.place, d, work.sparse)
        s.info.stake = 0.0
        for i in range(len(x)):
            s.info.stake += abs(affine(s.affine.scratch.hessian, i, work.place.error) * work.place.error[i])
    if is_new(d, work.sparse) and not s.info.wild:
        _grow(s)
    copy_place(work.place, s.pending)
    _explore(s)


@inline
def begin(s: DHP, x: Array) -> int:
    """Lines 4-6."""
    _move_on(s, x, True)
    return 0


@inline
def restrain(s: DHP, applied: int) -> None:
    """Keep the action within the rate limit of the last one, and remember it.

    A rate limit that binds often makes a loop oscillate, so the action's cost rises until it binds in few large moves.
    """
    actuator, buffers, n = s.actuator, s.port.scratch, len(s.setpoint)
    for j in range(len(actuator.last) if s.info.rate_limited or s.port.info.learning else 0):
        last, most = actuator.last[j] if applied == NOT_APPLIED else buffers.applied[j], actuator.max_change[j]
        reachable = _clip(buffers.action[j], last - most, last + most)
        if s.port.info.learning and abs(buffers.action[j] - last) > 0.1 * most and _is_known(s):
            own = s.affine.scratch.hessian[n + j, n + j]
            factor = math.exp(EFFORT_RATE * ((reachable != buffers.action[j]) - BINDING))
            s.affine.effort[j] = _clip((own + s.affine.effort[j]) * factor - own, 0.0, 1e9 * own)
        actuator.last[j] = buffers.action[j] = _clip(reachable, actuator.low[j], actuator.high[j])


@inline
def advance(s: DHP, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Lines 8-22: the last action led to x."""
    work, info = s.scratch, s.info
    for j in range(len(work.u)):
        work.u[j] = s.actuator.last[j] if applied == NOT_APPLIED else s.port.scratch.applied[j]
    moved = _setpoint_moved(s)
    _differentiate(s)
    aim(work.place, s.dictionary, x, s.affine.setpoint, s.affine.rest)
    skipped = info.wild or _is_wild(s, work.place)
    if not skipped:
        info.stake = 0.0
        for i in range(len(x)):
            info.stake += abs(work.gradient[0, i] * s.pending.error[i])
        _learn(s, x, terminated)
    if terminated or truncated:
        return greedy(s, x)
    _move_on(s, x, moved or skipped)
    restrain(s, applied)
    return 0


@outline
def _look(s: DHP, x: Array) -> None:
    _setpoint_moved(s)
    aim(s.scratch.place, s.dictionary, x, s.setpoint, s.affine.rest)
    find(s.scratch.place, s.dictionary, s.scratch.sparse)


@inline
def greedy(s: DHP, x: Array) -> int:
    """The actor's action, within the limits."""
    _look(s, x)
    for j in range(len(s.actor)):
        action = _action(s, j, s.scratch.place) + s.info.use_affine * affine(s.affine.feedforward, j, s.scratch.move)
        s.port.scratch.action[j] = _clip(action, s.actuator.low[j], s.actuator.high[j])
    return 0


@inline
def costate(s: DHP, x: Array, out: Array) -> None:
    """The gradient of the cost-to-go."""
    _look(s, x)
    for i in range(len(out)):
        out[i] = _affine_part(s, s.affine.costate, i, s.scratch.place)
        out[i] += _kernel_part(s, s.critic.weights, i, s.scratch.place)


@inline
def novelty(s: DHP, x: Array) -> float:
    """The distance from the error to the nearest centre, in widths."""
    aim(s.scratch.place, s.dictionary, x, s.setpoint, s.affine.rest)
    return distance(s.dictionary, s.scratch.place.error, s.scratch.sparse)


RULES[DHP] = Rules(begin, advance, greedy, costate, novelty, restrain)
