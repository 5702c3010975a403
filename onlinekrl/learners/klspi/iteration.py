"""Policy iteration on fixed samples: Algorithm 1 of Xu, Hu and Lu (2007), reusing samples as in its equation 33."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onlinekrl import checks
from onlinekrl.linear.lstd import Evaluator, Samples
from onlinekrl.native.memory import Array

T = TypeVar("T")
MAX_ITERATIONS = 20
SETTLED = 1e-4  # The share of samples whose next action may still change; none, in fewer than 10,000.
_PATIENCE = 6  # Iterations before a lack of progress counts as wandering.


class Iterate(NamedTuple):
    """One policy's weights, and how the policy that is greedy on them differs from it."""

    weights: Array
    change: float
    stiffness: float


@dataclasses.dataclass(frozen=True)
class FitResult:
    """How a fit went."""

    changes: tuple[float, ...]
    """For each iteration, the share of samples whose next action changed."""
    missing_actions: tuple[Any, ...] = ()
    """The declared actions that the data never took. The policy does not take them either."""
    ridge: float = 0.0
    """The ridge of the last iteration, for each sample."""
    scores: tuple[float, ...] = ()
    """What `score` returned for each iteration, if it was given."""
    unexplored: bool = False
    """Whether a controller stays in charge because the memory holds too few departures from it."""
    left_out: tuple[int, ...] = ()
    """The transitions that were not used, because they start or end at a wild reading."""
    rare_rewards: tuple[int, ...] = ()
    """The transitions, not terminal, whose reward is far from all the usual ones. They were used."""

    @property
    def oddities(self) -> list[str]:
        """`left_out` and `rare_rewards` in words."""
        kinds = {"left out for a wild reading": self.left_out, "used despite a very unusual reward": self.rare_rewards}
        return [
            f"transitions {kind}: {', '.join(map(str, rows[:10]))}{f', ... ({len(rows)} in all)' * (len(rows) > 10)}"
            for kind, rows in kinds.items()
            if rows
        ]

    @property
    def converged(self) -> bool:
        """Whether the greedy policy stopped changing before the cap on iterations."""
        return self.changes[-1] < SETTLED

    @property
    def iterations(self) -> int:
        """The count of policies evaluated, including the one that confirmed no change."""
        return len(self.changes)

    def __str__(self) -> str:
        text = f"{'converged' if self.converged else 'did not converge'} in {self.iterations} iterations"
        if not self.converged:
            text += f" ({self.changes[-1]:.2%} of next actions still changing)"
        if self.unexplored:
            text += "; the controller stays in charge, since too few actions have departed from it (see epsilon)"
        if self.missing_actions:
            text += f"; the data lacks the actions {list(self.missing_actions)}"
        return "; ".join([text, *self.oddities])


def policy_iteration(
    samples: Samples,
    evaluator: Evaluator,
    next_values: Callable[[Array], Array],
    max_iterations: int,
    first_action: int | None = None,
    stiffen: bool = False,
) -> Iterator[Iterate]:
    """Evaluate and improve, from the random policy or the one that always takes `first_action`.

    `next_values(weights)` is Q of each action at each sample's successor. Off-policy samples can make the policy
    wander for ever. With `stiffen`, the ridge then doubles at each iteration that makes no progress.
    """
    policy = None if first_action is None else np.full(len(samples.actions), first_action)
    stiffness, least = 1.0, 1.0
    for iteration in range(1, checks.integer("max_iterations", max_iterations, 1) + 1):
        weights = evaluator.weights(policy, stiffness)  # Step 3.1.
        if not np.isfinite(weights).all():
            raise FloatingPointError("policy evaluation overflowed: use a larger ridge or smaller rewards")
        greedy = next_values(weights).argmax(axis=1)  # Step 3.2.
        change = 1.0 if policy is None else np.count_nonzero((greedy != policy) & samples.live) / len(greedy)
        yield Iterate(weights, float(change), stiffness)
        if change < SETTLED:
            return
        if stiffen and iteration >= _PATIENCE and change > max(0.9 * least, 0.01):
            stiffness *= 2.0
        policy, least = greedy, min(least, change)


def conclude(
    policies: Iterable[tuple[T, Iterate]], score: Callable[[T], float] | None, missing: Array, ridge: float
) -> tuple[T, FitResult]:
    """Run policy iteration to its end. Keep the last policy, or the latest of those that `score` rates highest."""
    changes, scores = [], list[float]()
    for policy, iterate in policies:
        changes.append(iterate.change)
        if score is not None:
            scores.append(checks.number("the score", score(policy), -np.inf))
        if score is None or scores[-1] == max(scores):
            kept = policy
    return kept, FitResult(tuple(changes), tuple(missing.tolist()), ridge * iterate.stiffness, tuple(scores))
