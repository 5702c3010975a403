"""DHP's greedy action, for one state or a batch. It needs the kernels only through their product with the actor."""

from onlinekrl.kernels.batches import as_columns, blend_dictionary, new_columns, pays
from onlinekrl.kernels.features import locate
from onlinekrl.kernels.periodic import wrap
from onlinekrl.learners.dhp.features import affine, aim, fade_at, linear, set_fade, squared_widths
from onlinekrl.learners.dhp.state import DHP, clip, setpoint_moved
from onlinekrl.native.compiler import allocating, inline, outline
from onlinekrl.native.lanes import fma, load, splat, total
from onlinekrl.native.memory import Array


@inline
def _action(s: DHP, j: int, line: float, fade: float, kernels: float, forward: float) -> float:
    """Action j, from its affine part, its kernel part before the fade, and its feedforward."""
    action = line + fade * kernels + forward if s.info.use_affine else kernels
    return clip(action, s.actuator.low[j], s.actuator.high[j])


@outline
def greedy(s: DHP, x: Array) -> int:
    """The actor's action, within the limits."""
    place, f = s.scratch.place, s.scratch.sparse
    setpoint_moved(s)
    aim(place, s.dictionary, x, s.setpoint, s.affine.rest)
    set_fade(place, s.dictionary)
    locate(s.dictionary, place.error, f)
    for j in range(len(s.actor)):
        terms = splat(0.0)
        for k in range(f.info.count):
            terms = fma(load(s.actor, (j, f.blocks[k])), load(f.values, k), terms)
        line, forward = affine(s.affine.policy, j, place.line), affine(s.affine.feedforward, j, s.scratch.move)
        s.port.scratch.action[j] = _action(s, j, line, place.info.fade, total(terms), forward)
    return 0


@inline
def _aim_column(s: DHP, i: int, period: float, column: Array, distances2: Array, lines: Array) -> None:
    """Turn input i into its errors, and add its terms to the squared distances from rest and to the affine parts."""
    setpoint, rest, inverse_width = s.setpoint[i], s.affine.rest[i], s.dictionary.scale.axes[i].inverse_width
    for row in range(len(column)):
        column[row] = error = wrap(column[row] - setpoint, period)
        distances2[row] += squared_widths(wrap(error - rest, period), inverse_width)
    for j in range(len(lines)):
        gain = s.affine.policy[j, i]
        for row in range(len(column)):
            lines[j, row] += gain * linear(column[row], period)


@allocating
def greedy_batch(s: DHP, batch: Array, actions: Array) -> bool:
    """`greedy` for each row."""
    setpoint_moved(s)
    m, columns = len(s.actor), as_columns(batch)
    room = new_columns(2 * m + 1, len(batch))
    for j in range(m + 1):
        for row in range(room.shape[1]):
            room[j, row] = 0.0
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
        bias, forward = s.affine.policy[j, -1], affine(s.affine.feedforward, j, s.scratch.move)
        for row in range(len(batch)):
            actions[row, j] = _action(s, j, lines[j, row] + bias, fade_at(distances2[row]), kernels[j, row], forward)
    return True
