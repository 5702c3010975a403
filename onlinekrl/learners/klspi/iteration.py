"""Policy iteration on fixed samples: Algorithm 1 of Xu, Hu and Lu (2007), reusing samples as in its equation 33."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onlinekrl import checks
from onlinekrl.linear.lstd import Evaluator, Samples
from onlinekrl.native.memory import Array

MAX_ITERATIONS = 20
SETTLED = 1e-4  # The share of samples whose next action may still change; none, in fewer than 10,000.
_PATIENCE = 6  # Iterations before a lack of progress counts as wandering.


class Iterate(NamedTuple):
    """One policy's weights, and how the policy that is greedy on them differs from it."""

    weights: Array
    change: float
    stiffness: float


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
