"""What the defaults add to Algorithm 1: directed exploration, overrides, and widths that follow the stream."""

from onlinekrl.agent.exploration import best, epsilon_greedy, gibbs
from onlinekrl.agent.protocol import NOT_APPLIED
from onlinekrl.kernels.scale import observe, review
from onlinekrl.learners.sarsa.state import Sarsa
from onlinekrl.linear.lazy import redo_bootstrap
from onlinekrl.linear.table import BONUS, VALUE
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array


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


@outline
def choose(s: Sarsa) -> int:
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
def note_reward(s: Sarsa, reward: float, terminated: bool) -> None:
    """Keep the extremes that size the bonus."""
    lasting, kept = reward * (1.0 if terminated else horizon(s)), 1.0 - s.info.bonus_decay
    s.info.best_return = max(kept * s.info.best_return, lasting)
    s.info.worst_loss = max(kept * s.info.worst_loss, -lasting)


@inline
def note_error(s: Sarsa, error: float) -> None:
    """Count a step, and keep the usual size of TD errors, which a Gibbs temperature follows."""
    s.port.info.td_error = error
    s.info.typical_error += 0.01 * (abs(error) - s.info.typical_error)
    s.info.steps += 1


@inline
def note_start(s: Sarsa, x: Array) -> None:
    """Let the widths follow an episode's first reading. They may narrow while the dictionary has room."""
    observe(s.dictionary.scale, x)
    review(s.dictionary.scale, s.info.refine and s.dictionary.info.count < s.dictionary.info.capacity)


@inline
def settle_action(s: Sarsa, applied: int) -> int:
    """Return the action that reached the plant. If the last update assumed another, redo its bootstrap."""
    taken = s.info.action if applied == NOT_APPLIED else applied
    if taken != s.info.expected:
        redo_bootstrap(s.table, s.dictionary, s.info.expected, taken)
    return taken


@inline
def expected_action(s: Sarsa, taken: int, chosen: int) -> int:
    """The action to bootstrap from: the one just chosen, unless an override is taken to go on."""
    return taken if s.info.overrides_last and taken != s.info.action else chosen


@inline
def note_choice(s: Sarsa, chosen: int, expected: int) -> None:
    """Remember a choice, and whether it was a favourite."""
    s.info.action, s.info.expected = chosen, expected
    s.info.favoured = s.scratch.scores[chosen] == s.scratch.scores[best(s.scratch.scores)]


@inline
def is_shared(s: Sarsa, taken: int) -> bool:
    """Whether an update reaches the other actions. Only a favourite's error says something of the state's value."""
    return s.info.favoured and taken == s.info.action
