"""Kernel true online Sarsa(lambda): Algorithm 1 of Zhu et al. (2017), for action values.

docs/papers/zhu2017-sarsa.md lists the corrections to the printed algorithm and what the defaults add to it.
"""

import math
from typing import NamedTuple

from onlinekrl.agent.exploration import best, epsilon_greedy, gibbs
from onlinekrl.agent.protocol import NOT_APPLIED, RULES, Port, Rules
from onlinekrl.kernels.dictionary import (
    Dictionary,
    Features,
    copy_features,
    distance,
    locate,
    locate_inline,
    new_features,
)
from onlinekrl.kernels.growth import is_new
from onlinekrl.kernels.scale import observe, review
from onlinekrl.kernels.screening import screen_dictionary
from onlinekrl.linear.table import (
    BONUS,
    VALUE,
    Table,
    block_weights,
    clear_trace,
    end_trace,
    estimate,
    estimate_values,
    grow,
    learn,
    redo_bootstrap,
)
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros


class Work(NamedTuple):
    """What is known of the state just observed."""

    features: Features
    estimates: Array
    scores: Array


class Sarsa(NamedTuple):
    """`info.action` was chosen in the state whose features are `pending`. The last update assumed `info.expected`."""

    port: Port
    info: Record
    dictionary: Dictionary
    table: Table
    pending: Features
    scratch: Work


def new_sarsa(
    port: Port,
    dictionary: Dictionary,
    table: Table,
    epsilon: float,
    half_life: float,
    optimism: float,
    temperature: float = 0.0,
    use_gibbs: bool = False,
    overrides_last: bool = False,
    bonus_half_life: float = math.inf,
    loss_share: float = 0.25,
    bonus_decay: float = 0.0,
    refine: bool = False,
) -> Sarsa:
    """Exploration is `epsilon / (1 + steps / half_life)`, down to a fiftieth, which lets a changed plant be relearned.
    A Gibbs `temperature` of 0 follows it and the TD errors.
    The bonus's height is the return of the best reward seen, or `loss_share` times the size of the worst one's, faded
    by `bonus_half_life`, whichever is more. A reward's part falls by `bonus_decay` at each step that does not renew
    it. With `refine`, widths may narrow while the dictionary has room.

    An update bootstraps from the action just chosen, and is redone if another is applied. With `overrides_last`, the
    update after an override bootstraps from the overriding action, so that values do not flicker while it lasts.
    """
    info = record(
        epsilon=float(epsilon),
        half_life=float(half_life),
        optimism=float(optimism),
        temperature=float(temperature),
        use_gibbs=use_gibbs,
        overrides_last=overrides_last,
        action=0,
        expected=0,
        favoured=True,
        bonus_decay=float(bonus_decay),
        refine=refine,
        steps=0,
        best_return=0.0,
        worst_loss=0.0,
        typical_error=0.0,
        loss_share=float(loss_share),
        bonus_half_life=float(bonus_half_life),
    )
    n_actions = table.estimates.shape[1]
    work = Work(new_features(dictionary), zeros(2, n_actions), zeros(n_actions))
    return Sarsa(port, info, dictionary, table, new_features(dictionary), work)


@inline
def horizon(s: Sarsa) -> float:
    """The return of a reward of 1 at every step."""
    return 1.0 / max(1.0 - s.table.info.gamma, 1e-3)


@inline
def bonus_height(s: Sarsa) -> float:
    """What a bonus of 1 is worth at an optimism of 1, from the rewards seen so far."""
    info = s.info
    height = max(info.best_return, info.loss_share * info.worst_loss / (1.0 + info.steps / info.bonus_half_life))
    return height if height > 0.0 else 1.0


@inline
def _choose(s: Sarsa) -> int:
    """Explore on Q plus the bonus."""
    info, estimates, scores = s.info, s.scratch.estimates, s.scratch.scores
    height = info.optimism * bonus_height(s)
    for action in range(len(scores)):
        scores[action] = estimates[VALUE, action] + height * estimates[BONUS, action]
    epsilon = info.epsilon * max(info.half_life / (info.half_life + info.steps), 0.02)
    if info.use_gibbs:
        return gibbs(scores, info.temperature if info.temperature > 0.0 else epsilon * info.typical_error, s.port.rng)
    return epsilon_greedy(scores, epsilon, s.port.rng)


@inline
def _note_reward(s: Sarsa, reward: float, terminated: bool) -> None:
    lasting, kept = reward * (1.0 if terminated else horizon(s)), 1.0 - s.info.bonus_decay
    s.info.best_return = max(kept * s.info.best_return, lasting)
    s.info.worst_loss = max(kept * s.info.worst_loss, -lasting)


@inline
def _move_on(s: Sarsa, x: Array, action: int, expected: int) -> None:
    """Lines 15-23: grow the dictionary if x is new, and make x the state that the next transition starts from."""
    for other in range(len(s.scratch.scores)):
        s.table.estimates[VALUE, other] = s.scratch.estimates[VALUE, other]
        s.table.estimates[BONUS, other] = s.scratch.estimates[BONUS, other]
    if is_new(s.dictionary, s.scratch.features):
        grow(s.table, s.dictionary, x, s.scratch.features)
    copy_features(s.scratch.features, s.pending)
    s.info.action, s.info.expected = action, expected
    s.info.favoured = s.scratch.scores[action] == s.scratch.scores[best(s.scratch.scores)]


@outline
def begin(s: Sarsa, x: Array) -> int:
    """Lines 5-7."""
    observe(s.dictionary.scale, x)
    review(s.dictionary.scale, s.info.refine and s.dictionary.info.count < s.dictionary.info.capacity)
    clear_trace(s.table, s.dictionary)
    locate(s.dictionary, x, s.scratch.features)
    estimate(s.table, s.scratch.features, s.scratch.estimates)
    if s.dictionary.info.count == 0:
        for action in range(len(s.scratch.scores)):
            s.scratch.estimates[BONUS, action] = 1.0
    action = _choose(s)
    _move_on(s, x, action, action)
    return action


@inline
def advance(s: Sarsa, x: Array, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Lines 9-23: the last action led to x."""
    info, table, estimates = s.info, s.table, s.scratch.estimates
    taken = info.action if applied == NOT_APPLIED else applied
    if taken != info.expected:
        redo_bootstrap(table, s.dictionary, info.expected, taken)
    _note_reward(s, reward, terminated)
    observe(s.dictionary.scale, x)
    locate_inline(s.dictionary, x, s.scratch.features)
    estimate(table, s.scratch.features, estimates)
    action = _choose(s)
    expected = taken if info.overrides_last and taken != info.action else action
    discount = 0.0 if terminated else table.info.gamma
    value_target, bonus_target = reward + discount * estimates[VALUE, expected], discount * estimates[BONUS, expected]
    shared = info.favoured and taken == info.action  # Any other action's error says nothing of the state's value.
    s.port.info.td_error = error = learn(table, s.dictionary, s.pending, taken, value_target, bonus_target, shared)
    info.typical_error += 0.01 * (abs(error) - info.typical_error)
    info.steps += 1
    if terminated or truncated:
        end_trace(table, s.dictionary)
    else:
        _move_on(s, x, action, expected)
    return action


@inline
def values(s: Sarsa, x: Array, out: Array) -> None:
    """Q of each action."""
    locate(s.dictionary, x, s.scratch.features)
    estimate_values(s.table, s.scratch.features, out)


@inline
def greedy(s: Sarsa, x: Array) -> int:
    """The first action with the highest Q."""
    values(s, x, s.scratch.scores)
    return best(s.scratch.scores)


@inline
def screen(s: Sarsa, batch: Array, choices: Array) -> None:
    """`greedy` for the rows that have a clear winner."""
    screen_dictionary(s.dictionary, s.scratch.features, block_weights, s.table, len(s.scratch.scores), batch, choices)


@inline
def novelty(s: Sarsa, x: Array) -> float:
    """The distance to the nearest centre, in widths."""
    return distance(s.dictionary, x, s.scratch.features)


RULES[Sarsa] = Rules(begin, advance, greedy, values, novelty, screen=screen)
