"""DHP's action for a plant at rest, for one reading or a batch."""

from onlinekrl.kernels.batches import as_columns, blend_dictionary, new_columns, pays
from onlinekrl.kernels.periodic import wrap
from onlinekrl.learners.dhp.actions import standing
from onlinekrl.learners.dhp.features import fade_at, linear, squared_widths
from onlinekrl.learners.dhp.law import govern, propose, situate
from onlinekrl.learners.dhp.state import DHP, aim_of, clip, entry, setpoint_moved
from onlinekrl.learners.dhp.tables import ACTION, ERROR, first
from onlinekrl.native.compiler import allocating, inline, outline
from onlinekrl.native.memory import Array


@outline
def greedy(s: DHP, x: Array) -> int:
    """The action of whichever is in charge, within all limits but that on the rate."""
    place, action = s.scratch.place, s.port.scratch.action
    setpoint_moved(s)
    situate(s, place, x, False)
    if s.info.has_policy:
        propose(s, place, action)
        govern(s, place, action)
        return 0
    standing(s, place, action)
    for j in range(len(action)):
        action[j] = clip(action[j], s.actuator.low[j], s.actuator.high[j])
    return 0


@inline
def _aim_column(s: DHP, i: int, period: float, column: Array, distances2: Array, lines: Array) -> None:
    """Turn input i into its errors, and add its terms to the squared distances from rest and to the affine parts."""
    place, tables, head = s.scratch.place, s.law.tables, first(ERROR, len(s.setpoint))
    aim, rest, inverse_width = (
        aim_of(s, i),
        entry(tables.rest, i, place, head),
        s.dictionary.scale.axes[i].inverse_width,
    )
    for row in range(len(column)):
        column[row] = error = wrap(column[row] - aim, period)
        distances2[row] += squared_widths(wrap(error - rest, period), inverse_width)
    for j in range(len(lines)):
        gain = tables.action[place.info.point, j, head + i]
        for row in range(len(column)):
            lines[j, row] += gain * linear(column[row], period)


@inline
def _is_plain(s: DHP) -> bool:
    """Whether the action is just a line plus kernels, about a point of rest that does not depend on the reading."""
    tables, n = s.law.tables, len(s.setpoint)
    plain = s.info.has_policy and s.law.info.width == first(ACTION, n) + len(s.actor) and s.law.info.guards == 0
    for i in range(n):
        for k in range(first(ERROR, n), first(ACTION, n)):
            plain &= tables.rest[s.scratch.place.info.point, i, k] == 0.0
    return plain


@allocating
def greedy_batch(s: DHP, batch: Array, actions: Array) -> bool:
    """`greedy` for each row."""
    setpoint_moved(s)
    situate(s, s.scratch.place, s.setpoint, False)
    if not _is_plain(s):
        return False
    m, columns = len(s.actor), as_columns(batch)
    room = new_columns(2 * m + 1, len(batch))
    for j in range(m + 1):
        constant = entry(s.law.tables.action, j, s.scratch.place, first(ERROR, len(columns))) if j < m else 0.0
        for row in range(room.shape[1]):
            room[j, row] = constant
    lines, distances2, kernels = room[:m], room[m], room[m + 1 :]
    for i in range(len(columns)):
        period = s.dictionary.scale.axes[i].period
        if period > 0.0:
            _aim_column(s, i, period, columns[i], distances2, lines)
        else:  # Compiled apart, this one vectorises.
            _aim_column(s, i, 0.0, columns[i], distances2, lines)
    if not pays(s.dictionary, columns[:, len(batch) // 2], s.scratch.sparse):
        return False
    if not blend_dictionary(s.dictionary, s.actor.reshape(m, -1), columns, kernels):
        return False
    for j in range(m):
        for row in range(len(batch)):
            factor = fade_at(distances2[row]) if s.info.use_affine else 1.0
            actions[row, j] = clip(lines[j, row] + factor * kernels[j, row], s.actuator.low[j], s.actuator.high[j])
    return True
