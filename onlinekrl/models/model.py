"""`KernelModel`: the learned plant, as users meet it."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.models.memory import Layout
from onlinekrl.models.stream import Stream
from onlinekrl.transitions import Transitions


class KernelModel(Stream):
    """A plant learned from readings and continuous actions."""

    def __init__(
        self, n_inputs: int, n_actuators: int, *, periods: Any = None, capacity: int = 128, memory: int = 4096
    ) -> None:
        n_inputs = checks.integer("n_inputs", n_inputs, 1, 64)
        layout = Layout(n_inputs, checks.integer("n_actuators", n_actuators, 0, 64), checks.periods(periods, n_inputs))
        super().__init__(layout, checks.integer("capacity", capacity, 0, 512), checks.integer("memory", memory, 128))

    def fit(self, data: Transitions) -> None:
        """Learn from a log."""
        self.absorb(np.hstack(self.layout.regressors(data)))
