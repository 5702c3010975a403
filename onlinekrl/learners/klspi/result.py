"""What a fit reports."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from onlinekrl import checks
from onlinekrl.learners.klspi.iteration import SETTLED, Iterate
from onlinekrl.native.memory import Array

T = TypeVar("T")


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
