"""Kernel true online dual heuristic programming: Algorithm 2 of Zhu et al. (2017), around the controller of `law`.

The critic is the costate and the actor is the action, each an affine part plus a kernel part. The kernel parts learn
at every step, in `critic`. The affine parts are designed now and then, in NumPy, when a step calls the `supervisor`.
"""

import math

from onlinekrl.agent.protocol import NOT_APPLIED, RULES, Rules
from onlinekrl.kernels.clustering import is_new
from onlinekrl.kernels.features import distance, locate
from onlinekrl.kernels.growth import admit, clear, mark_used
from onlinekrl.kernels.scale import observe
from onlinekrl.learners.dhp import changes, critic, law, trace
from onlinekrl.learners.dhp.actions import ask_function, choose
from onlinekrl.learners.dhp.features import blend, copy_place, spread_out
from onlinekrl.learners.dhp.jacobians import linearize, take_derivatives
from onlinekrl.learners.dhp.policy import greedy, greedy_batch
from onlinekrl.learners.dhp.state import (
    ALARM,
    CATCH_UP,
    DHP,
    HISTORY,
    REQUESTS,
    TRACK,
    VISITED,
    WORK,
    affine_costate,
    aim_of,
    kernel_part,
    setpoint_moved,
)
from onlinekrl.learners.dhp.tables import ACTION, first
from onlinekrl.models.store import record
from onlinekrl.models.surface import predict
from onlinekrl.native.callback import call_back
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array

NEIGHBOURLY = 3.0  # Widths. From farther off, what was learned at an unreachable set point would be carried over.
YOUNG, WIDER = 2000, 1.3  # Steps, and the growth of a width.
WILD = 30.0  # A reading that jumps by this many ranges is wild.


@inline
def _grow(s: DHP) -> None:
    """Lines 14-21: make the scratch place a centre. It starts with what its neighbours, if any, predicted there."""
    d, work = s.dictionary, s.scratch
    blocks, place = d.info.blocks, work.place
    inherited = 1.0 if work.sparse.info.distance2 <= NEIGHBOURLY**2 else 0.0
    slot = admit(d, place.error, work.sparse, s.actor)[0]
    for rows in (s.critic.weights, s.actor):
        for row in range(len(rows)):
            rows[row, slot // LANES, slot % LANES] = inherited * blend(rows, row, place.kernels, blocks)
    s.visits[0, slot // LANES, slot % LANES] = 0.0
    trace.forget_slot(s.critic, slot)
    locate(d, place.error, work.sparse)
    spread_out(place, work.sparse)


@inline
def _is_crowded(s: DHP) -> bool:
    """Whether a young dictionary's centres were placed for much narrower kernels, and are better placed again."""
    axes, crowded = s.dictionary.scale.axes, False
    for i in range(len(axes) if s.dictionary.scale.info.clock < YOUNG else 0):
        crowded |= s.finest[i] > WIDER * axes[i].inverse_width
    for i in range(len(axes) if s.dictionary.scale.info.clock < YOUNG else 0):
        s.finest[i] = axes[i].inverse_width if crowded else max(s.finest[i], axes[i].inverse_width)
    return crowded


@outline
def _look(s: DHP, x: Array) -> None:
    law.situate(s, s.scratch.place, x, True)
    spread_out(s.scratch.place, s.scratch.sparse)


@outline
def _take_setpoint(s: DHP) -> None:
    """Note a set point that has moved."""
    if not s.law.info.tracking:
        call_back(s.scratch.supervisor, TRACK)
    for i in range(len(s.setpoint)):
        s.agenda.aim[i] = s.agenda.visited[s.info.moves % VISITED, i] = aim_of(s, i)
    s.info.moves += 1


@outline
def _move_on(s: DHP, afresh: bool) -> None:
    """Make the scratch place the pending one, and learn the scale and the centres from it."""
    work, d, probe = s.scratch, s.dictionary, s.probe.info
    if _is_crowded(s):
        clear(d)
        trace.begin_episode(s.critic)
        locate(d, work.place.error, work.sparse)
    mark_used(d, work.sparse)
    if is_new(d, work.sparse) and not s.info.gap:
        _grow(s)
    s.watch.info.linked &= work.place.info.point == s.pending.info.point
    copy_place(work.place, s.pending)
    for i in range(len(s.setpoint)):
        span = d.scale.axes[i].high - d.scale.axes[i].low
        s.law.jump[i] = WILD * span if span > 0.0 and d.scale.info.clock > 20 else math.inf
    if afresh:
        trace.begin_episode(s.critic)
        probe.stake = 0.0
        for i in range(len(s.setpoint)):
            probe.stake += s.objective.hessian[i, i] * work.place.error[i] * work.place.error[i]
    if s.info.gap:
        probe.stake = 0.0
    elif afresh:
        probe.first_stake = max(probe.first_stake, probe.stake)
    probe.typical_stake += max(1e-3, 1.0 / d.scale.info.clock) * (probe.stake - probe.typical_stake)


@outline
def _observe(s: DHP, x: Array) -> None:
    error = s.scratch.place.error
    for i in range(len(x)):
        error[i] = x[i] - aim_of(s, i)
    observe(s.dictionary.scale, error)


@inline
def _is_stopped(s: DHP, x: Array) -> bool:
    """Predict the sensed step into `scratch.target`, and say whether a hard stop kept it from happening."""
    predict(s.scratch.surface, s.memory.x, s.scratch.target)
    stopped = s.watch.info.is_new = False
    for i in range(len(x)):
        stopped |= changes.is_stopped(s.watch, i, x[i], s.memory.change[i] - s.scratch.target[i])
    if s.watch.info.is_new and s.info.curved:  # On new ground, a bent plant's model is bound to be wrong.
        s.watch.info.surprised = 0
    return stopped and s.info.detects


@inline
def _record(s: DHP, ends_trial: bool, failed: bool) -> tuple[bool, int]:
    """Give the sensed step to the model. Returns whether it has work to do, and `changes.judge`'s verdict."""
    work, n, row = s.scratch, len(s.setpoint), s.scratch.store.info.seen % HISTORY
    for i in range(n):
        s.agenda.history[row, i] = s.agenda.aim[i]
    s.agenda.history[row, n], s.info.fresh = s.info.fresh, False
    due = record(work.store, s.memory)
    if not (s.info.detects and s.info.has_policy) or s.info.doubted or s.watch.info.span == 0:
        return due, 0
    table, terms, m = s.law.tables.change[s.pending.info.point], s.pending.terms, len(work.u)
    head, banks = first(ACTION, n), len(terms) - m * len(s.memory.action_stages)
    for i in range(n):
        effect = 0.0
        for k in range(head, head + m):
            effect += table[i, k] * terms[k]
        for k in range(banks, s.law.info.width):
            effect += table[i, k] * terms[k]
        changes.note(s.watch, i, s.memory.change[i] - work.target[i], effect)
    return due, changes.judge(s.watch, ends_trial, failed)


@outline
def _take_applied(s: DHP, applied: int) -> None:
    for j in range(len(s.actor)):
        s.scratch.u[j] = s.actuator.last[j] if applied == NOT_APPLIED else s.port.scratch.applied[j]


@inline
def advance(s: DHP, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Lines 8-22: the last action led to x."""
    work, info, ended, moved = s.scratch, s.info, terminated or truncated, setpoint_moved(s)
    _take_applied(s, applied)
    take_derivatives(s)
    if not ended:
        ask_function(s, True, False)

    wild, revised = law.sense(s, x, work.u), s.law.info.revised
    due, alarm, aside = False, 0, wild or (info.learns_model and _is_stopped(s, x))
    if info.learns_model and not aside:
        due, alarm = _record(s, moved or ended, terminated and not info.ends_at_goal)
    due |= linearize(s)
    law.remember(s, x, wild, not aside)
    info.gap, info.fresh = wild, info.fresh or aside
    s.watch.info.linked &= not aside
    s.probe.info.stake = 0.0
    for i in range(len(x)):
        s.probe.info.stake += abs(work.gradient[0, i] * s.pending.error[i])
    _observe(s, x)
    _look(s, x)
    is_usual = not (moved or wild or revised or info.governed or info.doubted or s.watch.info.surprised > 0)
    if is_usual and info.has_policy and info.inherited == 0:
        critic.learn(s, terminated)
    else:
        trace.begin_episode(s.critic)

    if moved:
        _take_setpoint(s)
    if alarm:
        call_back(work.supervisor, ALARM + REQUESTS * alarm)
    if terminated and (info.doubted or not info.has_policy):  # No action is waited for.
        call_back(work.supervisor, CATCH_UP)
    elif due or info.busy:
        call_back(work.supervisor, WORK)
    if ended:
        return greedy(s, x)
    if s.law.info.revised:
        _look(s, x)
    _move_on(s, moved)
    choose(s, x, True, False, True)
    return 0


@outline
def operate(s: DHP, x: Array, fresh: bool, applied: int) -> int:
    """Lines 4-6, or a step that learns nothing: a frozen one, or the first after those."""
    work, learning, moved = s.scratch, s.port.info.learning, setpoint_moved(s)
    known = not fresh or applied != NOT_APPLIED
    _take_applied(s, applied)
    ask_function(s, known, fresh)
    if moved:
        _take_setpoint(s)
    if fresh:
        law.settle(s, x, work.u, known)
    else:
        law.remember(s, x, law.sense(s, x, work.u), s.law.info.tracking)
    if learning:
        s.info.gap, s.info.fresh = False, True
        for i in range(len(x)):
            s.info.gap |= abs(x[i] - aim_of(s, i)) > s.law.jump[i] and s.memory.periods[i] == 0.0
        _observe(s, x)
        _look(s, x)
        _move_on(s, True)
    else:
        law.situate(s, s.pending, x, True)
    choose(s, x, known, fresh, learning)
    return 0


@inline
def costate(s: DHP, x: Array, out: Array) -> None:
    """The gradient of the cost-to-go."""
    place = s.scratch.place
    setpoint_moved(s)
    law.situate(s, place, x, False)
    spread_out(place, s.scratch.sparse)
    for i in range(len(out)):
        out[i] = affine_costate(s, i, place) + kernel_part(s, s.critic.weights, i, place)


@inline
def novelty(s: DHP, x: Array) -> float:
    """The distance from the error to the nearest centre, in widths."""
    law.situate(s, s.scratch.place, x, False)
    return distance(s.dictionary, s.scratch.place.error, s.scratch.sparse)


RULES[DHP] = Rules(None, advance, greedy, costate, novelty, greedy_batch=greedy_batch, operate=operate)
