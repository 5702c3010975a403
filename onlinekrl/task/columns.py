"""Transitions as plain arrays: the form that compiled code and the batch solver share."""

from typing import NamedTuple

from onlinekrl.native.memory import Array


class Columns(NamedTuple):
    """One row for each transition, unchecked. Learners hold `actions` as indices; a rollout holds their values."""

    obs: Array
    actions: Array
    rewards: Array
    next_obs: Array
    terminated: Array
    truncated: Array
