"""Kernel least-squares TD(lambda), for prediction."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import arguments
from onlinekrl.agent.protocol import VALUES
from onlinekrl.kernels.mercer import KernelFunction
from onlinekrl.learners.klspi.fitting import Problem
from onlinekrl.learners.klspi.least_squares import LeastSquares
from onlinekrl.learners.klspi.result import FitResult
from onlinekrl.linear.lstd import Progress, trace
from onlinekrl.native.memory import Array
from onlinekrl.task.columns import Columns
from onlinekrl.transitions import Transitions


class KLSTD(LeastSquares):
    """Predicts the discounted return of the policy behind a log or a stream, by least squares.

    `lam` is the trace decay: 0 trusts one-step bootstraps, and 1 whole returns. Far from the data the prediction is
    the mean return. The other options are those of `KLSPI`. There are no actions, so `start` and `step` return None.
    """

    def __init__(
        self,
        n_inputs: int,
        *,
        gamma: float = 0.99,
        lam: float = 0.85,
        capacity: int = 150,
        width: Any = None,
        smoothness: float = 1.0,
        periods: Any = None,
        kernel: str | KernelFunction = "gaussian",
        threshold: float = 1e-4,
        selection: str = "pivoted",
        ridge: float = 1e-7,
        extrapolate: bool = False,
        memory: int = 20_000,
        refit_every: int | str | None = "auto",
        between_episodes: bool = False,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        self._lam = checks.number("lam", lam, 0.0, 1.0)
        self._build(options, np.arange(1), prior="mean")
        self._choices[0] = None
        trace(np.zeros((1, 1)), np.zeros(1), np.zeros(1))  # Compiled now, so that no refit has to.

    def values(self, obs: Any) -> Any:
        """The predicted return: a number for one observation, an array for a batch."""
        return self._ask_number(VALUES, obs)

    @property
    def weights(self) -> Array:
        """A copy of the weights on the kernel values, in the order of `centers`."""
        return super().weights[:, 0]

    def fit(self, data: Transitions, *, progress: bool | None = None) -> FitResult:
        """Replace the values by those fitted to `data`, whose actions are ignored, and the memory by its last steps."""
        memory = self._checked(data, lambda actions: np.zeros(len(actions), np.int16))
        with self._fitting(progress, len(data)) as advance:
            result = self._solve(memory, advance)
            self._remember(memory, np.arange(len(data))[-len(self._core.memory.rewards) :])
        return result

    def refit(self) -> FitResult:
        """Fit now to the transitions in memory."""
        with self._fitting(False, 0) as advance:
            return self._solve(self._remembered(), advance)

    def _solve(self, memory: Columns, progress: Progress) -> FitResult:
        problem = Problem(memory, self._settings)
        self._install(problem.predict(self._lam, progress))
        return problem.annotated(FitResult(changes=(0.0,), ridge=problem.ridge))
