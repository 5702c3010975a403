"""DHP's greedy action, for one state or a batch. It needs the kernels only through their product with the actor."""

import numpy as np

from onlinekrl.core.blending import blend_batch
from onlinekrl.core.compiler import allocating, inline, outline
from onlinekrl.core.dhp.features import affine, aim_inline, set_fade
from onlinekrl.core.dhp.state import DHP, affine_part, clip, kernel_factor, setpoint_moved
from onlinekrl.core.dictionary import locate
from onlinekrl.core.lanes import fma, load, splat, total
from onlinekrl.core.memory import Array
from onlinekrl.core.scale import wrap


@inline
def _aim(s: DHP, x: Array) -> None:
    aim_inline(s.scratch.place, s.dictionary, x, s.setpoint, s.affine.rest)
    set_fade(s.scratch.place, s.dictionary)


@inline
def _action(s: DHP, j: int, kernels: float) -> float:
    """Action j at the place aimed at, from the product of its kernel weights with the unfaded features."""
    action = affine_part(s, s.affine.policy, j, s.scratch.place) + kernel_factor(s, s.scratch.place) * kernels
    action += s.info.use_affine * affine(s.affine.feedforward, j, s.scratch.move)
    return clip(action, s.actuator.low[j], s.actuator.high[j])


@outline
def greedy(s: DHP, x: Array) -> int:
    """The actor's action, within the limits."""
    setpoint_moved(s)
    _aim(s, x)
    f = s.scratch.sparse
    locate(s.dictionary, s.scratch.place.error, f)
    for j in range(len(s.actor)):
        terms = splat(0.0)
        for k in range(f.info.count):
            terms = fma(load(s.actor, (j, f.blocks[k])), load(f.values, k), terms)
        s.port.scratch.action[j] = _action(s, j, total(terms))
    return 0


@inline
def _weight(actor: Array, j: int, block: int, lane: int) -> float:
    return actor[j, block, lane]


@inline
def _finish(s: DHP, batch: Array, actions: Array) -> None:
    for row in range(len(batch)):
        _aim(s, batch[row])
        for j in range(len(s.actor)):
            actions[row, j] = _action(s, j, actions[row, j])


@allocating
def greedy_batch(s: DHP, batch: Array, actions: Array) -> bool:
    """`greedy` for each row."""
    setpoint_moved(s)
    errors = np.empty(batch.shape)
    for i in range(batch.shape[1]):
        setpoint, period = s.setpoint[i], s.dictionary.scale.axes[i].period
        for row in range(len(batch)):
            errors[row, i] = wrap(batch[row, i] - setpoint, period)
    if not blend_batch(s.dictionary, s.scratch.sparse, _weight, s.actor, errors, actions):
        return False
    _finish(s, batch, actions)
    return True
