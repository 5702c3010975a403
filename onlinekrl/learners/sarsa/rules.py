"""What a Sarsa learner answers, and its rules for the protocol."""

from onlinekrl.agent.exploration import best
from onlinekrl.agent.protocol import RULES, Rules
from onlinekrl.kernels import batches
from onlinekrl.kernels.features import distance, locate
from onlinekrl.learners.sarsa.algorithm import advance, begin
from onlinekrl.learners.sarsa.state import Sarsa
from onlinekrl.linear.table import copy_value_weights, estimate_values, n_members
from onlinekrl.native.compiler import allocating, inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array


@outline
def values(s: Sarsa, x: Array, out: Array) -> None:
    """Q of each action."""
    locate(s.dictionary, x, s.scratch.features)
    estimate_values(s.table, s.scratch.features, out)


@inline
def greedy(s: Sarsa, x: Array) -> int:
    """The first action with the highest Q."""
    values(s, x, s.scratch.scores)
    return best(s.scratch.scores)


@allocating
def greedy_batch(s: Sarsa, batch: Array, choices: Array) -> bool:
    """`greedy` for each row."""
    if not batches.pays(s.dictionary, batch[len(batch) // 2], s.scratch.features):
        return False
    n = len(s.scratch.scores)
    weights = batches.new_columns(n_members(n), s.dictionary.info.blocks * LANES)
    scores = batches.new_columns(n_members(n), len(batch))
    copy_value_weights(s.table, weights)
    if not batches.blend_dictionary(s.dictionary, weights, batches.as_columns(batch), scores):
        return False
    batches.write_best(scores[:n], scores[n:], choices)
    return True


@inline
def novelty(s: Sarsa, x: Array) -> float:
    """The distance to the nearest centre, in widths."""
    return distance(s.dictionary, x, s.scratch.features)


RULES[Sarsa] = Rules(begin, advance, greedy, values, novelty, greedy_batch=greedy_batch)
