"""The state of an actor-critic.

For n discrete actions, the actor's outputs are n Gibbs preferences, then each action's mean TD error, which serves only
to report action values. For n continuous ones, scaled to [-1, 1], they are n means, then the logarithms of n factors on
the spreads if those are learned.
"""

from typing import NamedTuple

from onlinekrl.agent.protocol import Port
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features, new_features
from onlinekrl.learners.actor_critic.actor import PER_OUTPUT, WEIGHT
from onlinekrl.linear.table import Table
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array, Record, record, zeros

_AXIS = [(name, float) for name in ("low", "high", "initial_spread", "mean", "spread", "noise")]


class Observed(NamedTuple):
    """What is known of the state just observed."""

    features: Features
    estimates: Array
    outputs: Array


class ActorCritic(NamedTuple):
    """The last action was drawn in the state whose features are `pending`. One of `odds` and `axes` is empty."""

    port: Port
    info: Record
    dictionary: Dictionary
    table: Table  # The critic, with the actor in its spare rows.
    pending: Features
    odds: Array  # The probability that each discrete action had.
    axes: Array  # For each continuous action: its limits, and the mean, spread and standard noise of its last draw.
    scratch: Observed


def new_actor_critic(
    port: Port,
    dictionary: Dictionary,
    table: Table,
    n_actions: int,
    gaussian: Array,
    actor_step: float,
    correlation: float,
    patience: float,
) -> ActorCritic:
    """`table` has one action, and `PER_OUTPUT` spare rows for each output.

    Either `n_actions` counts the discrete actions, or `gaussian` has a row (low, high, scaled spread) for each
    continuous one. A spread is divided by sqrt(1 + visits / patience), until only `defaults.SETTLED` of it is left.
    """
    info = record(
        actor_step=float(actor_step),
        correlation=float(correlation),
        patience=float(patience),
        action=0,
        best_reward=0.0,
        power=0.0,
    )
    axes = zeros(len(gaussian), dtype=_AXIS)
    axes["low"], axes["high"], axes["initial_spread"] = gaussian.T
    work = Observed(new_features(dictionary), zeros(2, 1), zeros((table.rows.shape[1] - 1 - WEIGHT) // PER_OUTPUT))
    return ActorCritic(port, info, dictionary, table, new_features(dictionary), zeros(n_actions), axes, work)


@inline
def in_units(axis: Record, scaled: float) -> float:
    """An action in [-1, 1] as the user's, within its limits."""
    return min(max(0.5 * ((1.0 - scaled) * axis.low + (1.0 + scaled) * axis.high), axis.low), axis.high)
