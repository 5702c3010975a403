"""The controller: from a reading to an action, by tables and memory. This is all that a frozen step does.

A step is `sense`, `remember`, `situate`, `propose`, `ease`, `govern` and `restrain`. A start is `settle` in place of
the first two. Exported C mirrors this file.
"""

import math

from onlinekrl.kernels.features import locate
from onlinekrl.kernels.periodic import wrap
from onlinekrl.learners.dhp.features import Place, fade_at, linear, squared_widths
from onlinekrl.learners.dhp.loads import CALM, observe_load, set_load
from onlinekrl.learners.dhp.state import DHP, aim_of, clip, entry, kernel_factor
from onlinekrl.learners.dhp.tables import ACTION, ERROR, LOAD, SHIFT, first
from onlinekrl.models.memory import measure, push, rest
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import fma, load, splat, total
from onlinekrl.native.memory import Array

EASE = 0.7  # The share of a bump that is left after each step.


@outline
def sense(s: DHP, obs: Array, u: Array) -> bool:
    """Find what the tables leave unexplained of the step to `obs` under u. Returns whether the reading is wild."""
    memory, law, n, wild = s.memory, s.law, len(obs), False
    for j in range(len(u)):
        memory.action[j] = s.pending.terms[first(ACTION, n) + j] = u[j]
    measure(memory, obs)
    for i in range(n):
        s.scratch.residual[i] = memory.change[i] - entry(law.tables.change, i, s.pending, law.info.width)
        wild |= abs(memory.change[i]) > law.jump[i]
    return wild


@outline
def remember(s: DHP, obs: Array, wild: bool, finds_load: bool) -> None:
    """Take the step into the load and the memory. After a wild reading, the memory starts again."""
    if wild:
        rest(s.memory, obs, s.memory.action)
        return
    for i in range(len(obs) if finds_load and not s.law.info.revised else 0):
        observe_load(s.loads, i, s.scratch.residual[i], s.pending.info.closeness, 1.0 if s.law.info.tracking else CALM)
    push(s.memory, obs)


@outline
def situate(s: DHP, place: Place, obs: Array, remembered: bool) -> None:
    """Set the operating point, the terms and the fade, and locate the kernels. The past is the memory's, or at rest."""
    law, terms, periods, n, m = s.law, place.terms, s.memory.periods, len(obs), len(s.actor)
    tables, width, least = law.tables, law.info.width, math.inf
    place.info.point = 0
    for point in range(law.info.points if law.info.points > 1 else 0):
        distance2 = 0.0
        for i in range(n):
            gap = wrap(aim_of(s, i) - tables.anchor[point, i], periods[i])
            distance2 += law.metric[i] * gap * gap
        if distance2 < least:
            place.info.point, least = point, distance2
    for i in range(n):
        place.error[i] = wrap(obs[i] - aim_of(s, i), periods[i])
        terms[first(SHIFT, n) + i] = wrap(aim_of(s, i) - tables.anchor[place.info.point, i], periods[i])
        terms[first(LOAD, n) + i] = s.loads.blended[i]
        terms[first(ERROR, n) + i] = linear(place.error[i], periods[i])
    head = first(ACTION, n)
    for k in range(m, width - head):
        terms[head + k] = s.memory.x[n + k - m] if remembered else entry(tables.lift, k, place, head)
    widths2 = reaches2 = 0.0
    for i in range(n):
        away = wrap(place.error[i] - entry(tables.rest, i, place, width), periods[i])
        widths2 += squared_widths(away, s.dictionary.scale.axes[i].inverse_width)
        reaches2 += squared_widths(away, law.reach[i])
    place.info.fade, place.info.closeness = fade_at(widths2), 1.0 / ((1.0 + reaches2) * (1.0 + reaches2))
    locate(s.dictionary, place.error, s.scratch.sparse)


@outline
def settle(s: DHP, obs: Array, u: Array, in_force: bool) -> None:
    """Start the memory at rest: under u if that is `in_force`, and otherwise under the action that would hold `obs`.

    An action in force shows the load, and the first action continues it.
    """
    place, law, n = s.scratch.place, s.law, len(obs)
    situate(s, place, obs, False)
    for j in range(len(u)):
        if in_force:
            s.actuator.last[j] = u[j]
        elif law.info.points:
            u[j] = clip(entry(law.tables.lift, j, place, first(ACTION, n)), s.actuator.low[j], s.actuator.high[j])
        s.actuator.offset[j], place.terms[first(ACTION, n) + j] = 0.0, u[j]
    rest(s.memory, obs, u)
    s.info.easing = in_force
    if in_force and law.info.tracking:
        situate(s, place, obs, True)
        for i in range(n):
            set_load(s.loads, i, -place.info.closeness * entry(law.tables.change, i, place, law.info.width))


@outline
def propose(s: DHP, place: Place, action: Array) -> None:
    """The actor's output at the place last situated, before any limit."""
    sparse = s.scratch.sparse
    for j in range(len(action)):
        kernels = splat(0.0)
        for k in range(sparse.info.count):
            kernels = fma(load(s.actor, (j, sparse.blocks[k])), load(sparse.values, k), kernels)
        action[j] = entry(s.law.tables.action, j, place, s.law.info.width) + kernel_factor(s, place) * total(kernels)


@inline
def ease(s: DHP, action: Array) -> None:
    """After a change of controller, begin at the last action and move over to the new one's."""
    actuator = s.actuator
    for j in range(len(action)):
        if s.info.easing:
            actuator.offset[j] = actuator.last[j] - clip(action[j], actuator.low[j], actuator.high[j])
        offset = actuator.offset[j]
        action[j] = clip(action[j], actuator.low[j], actuator.high[j]) + offset
        actuator.offset[j] = EASE * offset if abs(offset) > 1e-30 else 0.0
    s.info.easing = False


@outline
def govern(s: DHP, place: Place, action: Array) -> bool:
    """Bring the action within its range, and change it as little as keeps the readings within their limits.

    A guard predicts a reading, were the actor's affine part to go on with this action's departure from it.
    Returns whether any guard objected.
    """
    tables, n, m, governed = s.law.tables, len(s.setpoint), len(action), False
    for rounds_left in range(4 * m - 3, -1, -1):
        for j in range(m):
            action[j] = place.terms[first(ACTION, n) + j] = clip(action[j], s.actuator.low[j], s.actuator.high[j])
        worst, most = 0, 0.0
        for guard in range(s.law.info.guards if rounds_left else 0):
            excess = entry(tables.guards, guard, place, s.law.info.width)
            if excess > most:
                worst, most = guard, excess
        if most == 0.0:
            break
        for j in range(m):
            action[j] -= most * tables.pushes[place.info.point, worst, j]
        governed = True
    return governed


@inline
def restrain(s: DHP, action: Array) -> None:
    """Keep the action within the rate limit of the last one, and within its range. It becomes the last."""
    actuator = s.actuator
    for j in range(len(action)):
        reachable = clip(
            action[j], actuator.last[j] - actuator.max_change[j], actuator.last[j] + actuator.max_change[j]
        )
        actuator.last[j] = action[j] = clip(reachable, actuator.low[j], actuator.high[j])
