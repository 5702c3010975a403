"""What an actor-critic answers, and its rules for the protocol."""

from onlinekrl.agent.exploration import best
from onlinekrl.agent.protocol import RULES, Rules
from onlinekrl.kernels import batches
from onlinekrl.kernels.features import distance, locate
from onlinekrl.learners.actor_critic.actor import PER_OUTPUT, WEIGHT, predict
from onlinekrl.learners.actor_critic.algorithm import advance, begin
from onlinekrl.learners.actor_critic.defaults import spread_at
from onlinekrl.learners.actor_critic.state import ActorCritic, in_units
from onlinekrl.linear.table import estimate_values
from onlinekrl.native.compiler import allocating, compiled, inline, outline
from onlinekrl.native.lanes import LANES, load, store
from onlinekrl.native.memory import Array


@outline
def _look_up(s: ActorCritic, x: Array, first: int, last: int) -> None:
    locate(s.dictionary, x, s.scratch.features)
    predict(s.table.rows, s.scratch.features, s.scratch.outputs, first, last)


@inline
def greedy(s: ActorCritic, x: Array) -> int:
    """The mean, or the first action with the highest preference."""
    _look_up(s, x, 0, len(s.axes) + len(s.odds))
    for j in range(len(s.axes)):
        s.port.scratch.action[j] = in_units(s.axes[j], s.scratch.outputs[j])
    return best(s.scratch.outputs[: len(s.odds)])


@allocating
def greedy_batch(s: ActorCritic, batch: Array, actions: Array) -> bool:
    """`greedy` for each row."""
    if not batches.pays(s.dictionary, batch[len(batch) // 2], s.scratch.features):
        return False
    n, blocks = len(s.axes) + len(s.odds), s.dictionary.info.blocks
    weights, outputs = batches.new_columns(n, blocks * LANES), batches.new_columns(n, len(batch))
    for k in range(n):
        for block in range(blocks):
            store(weights, (k, block * LANES), load(s.table.rows, (block, WEIGHT + PER_OUTPUT * k)))
    if not batches.blend_dictionary(s.dictionary, weights, batches.as_columns(batch), outputs):
        return False
    for j in range(len(s.axes)):
        for row in range(len(batch)):
            actions[row, j] = in_units(s.axes[j], outputs[j, row])
    if len(s.odds):
        batches.write_best(outputs, outputs[:0], actions)
    return True


@inline
def values(s: ActorCritic, x: Array, out: Array) -> None:
    """The critic's value of x, plus each discrete action's mean TD error."""
    _look_up(s, x, len(s.odds), 2 * len(s.odds))
    estimate_values(s.table, s.scratch.features, out)
    value = out[0]
    for action in range(len(out)):
        out[action] = value + s.scratch.outputs[len(out) + action] if len(s.odds) else value


@compiled
def describe_policy(s: ActorCritic, states: Array, out: Array) -> None:
    """For each state, a row of the discrete actions' preferences or of the continuous ones' scaled spreads."""
    for row in range(len(states)):
        _look_up(s, states[row], 0, len(s.scratch.outputs))
        for k in range(out.shape[1]):
            out[row, k] = spread_at(s, k) if len(s.axes) else s.scratch.outputs[k]


@inline
def novelty(s: ActorCritic, x: Array) -> float:
    """The distance to the nearest centre, in widths."""
    return distance(s.dictionary, x, s.scratch.features)


RULES[ActorCritic] = Rules(begin, advance, greedy, values, novelty, greedy_batch=greedy_batch)
