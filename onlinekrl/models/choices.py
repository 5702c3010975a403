"""The discrete settings of one reading's regression, and where their search starts."""

from typing import NamedTuple

import numpy as np

from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Settings
from onlinekrl.models.priors import DECAYS

RATES = (0.0, 0.003, 0.03, 0.15, 0.5)  # The load's: see `LoadFilter`.
RATE_OF_JUMPS = 0.15  # A rate that suits a load that jumps.


class Choices(NamedTuple):
    """The discrete settings, as indices."""

    past: int = 0  # Whether the banks are used.
    rate: int = 0
    jumps: int = 0  # Whether the load may jump.
    action_decay: int = 5  # This and the rest pick the banks' `prior_roots`.
    change_decay: int = 2
    action_rough: int = 0
    change_rough: int = 0


COUNTS = Choices(2, len(RATES), 2, len(DECAYS), len(DECAYS), 2, 2)


def first_settings(layout: Layout) -> Settings:
    """Where the first search starts."""
    blocks = 2 * (layout.n_inputs + layout.n_actuators) + 1
    choices = np.tile(Choices(), (layout.n_inputs, 1))
    return Settings(np.zeros((layout.n_inputs, blocks)), choices, np.zeros(layout.n_actuators))
