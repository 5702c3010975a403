"""Kernel true online Sarsa(lambda): Algorithm 1 of Zhu et al. (2017), for action values.

docs/papers/zhu2017-sarsa.md lists the corrections to the printed algorithm, and what `defaults` adds to it.
"""

from onlinekrl.kernels.clustering import is_new
from onlinekrl.kernels.features import copy_features
from onlinekrl.kernels.growth import mark_used
from onlinekrl.kernels.scale import observe
from onlinekrl.learners.sarsa import defaults
from onlinekrl.learners.sarsa.state import Sarsa
from onlinekrl.linear.lazy import clear_trace, end_trace, grow, keep_estimates
from onlinekrl.linear.table import BONUS, VALUE, appraise
from onlinekrl.linear.true_online import learn
from onlinekrl.native.compiler import outline
from onlinekrl.native.memory import Array


@outline
def begin(s: Sarsa, x: Array) -> int:
    """Lines 5-7: an episode starts in x."""
    defaults.note_start(s, x)
    clear_trace(s.table, s.dictionary)
    appraise(s.table, s.dictionary, x, s.scratch.features, s.scratch.estimates)
    action = defaults.choose(s)
    _move_on(s, x, action, action)
    return action


@outline
def advance(s: Sarsa, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Lines 9-23: the last action led to x."""
    table, d, estimates = s.table, s.dictionary, s.scratch.estimates
    taken = defaults.settle_action(s, applied)
    defaults.note_reward(s, reward, terminated)
    observe(d.scale, x)

    appraise(table, d, x, s.scratch.features, estimates)  # Line 9
    action = defaults.choose(s)
    following = defaults.expected_action(s, taken, action)
    gamma = 0.0 if terminated else table.info.gamma
    q_target, u_target = reward + gamma * estimates[VALUE, following], gamma * estimates[BONUS, following]
    error = learn(table, d, s.pending, taken, q_target, u_target, defaults.is_shared(s, taken))  # Lines 12-14

    defaults.note_error(s, error)
    if terminated or truncated:
        end_trace(table, d)
    else:
        _move_on(s, x, action, following)
    return action


@outline
def _move_on(s: Sarsa, x: Array, action: int, following: int) -> None:
    """Lines 15-23: grow the dictionary if x is new, and make x the state that the next transition starts from."""
    keep_estimates(s.table, s.scratch.estimates)
    mark_used(s.dictionary, s.scratch.features)
    if is_new(s.dictionary, s.scratch.features):
        grow(s.table, s.dictionary, x, s.scratch.features)
    copy_features(s.scratch.features, s.pending)
    defaults.note_choice(s, action, following)
