"""Kernel least-squares policy iteration (Xu, Hu and Lu 2007). docs/papers/xu2007.md lists our departures."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller, arguments
from onlinekrl.agent.protocol import LARGEST_INPUT
from onlinekrl.kernels.mercer import Kernel, KernelFunction
from onlinekrl.learners.klspi import rules as klspi
from onlinekrl.learners.klspi.defaults import pool
from onlinekrl.learners.klspi.fitting import Problem, Solution
from onlinekrl.learners.klspi.iteration import MAX_ITERATIONS
from onlinekrl.learners.klspi.least_squares import LONGEST_WAIT, LeastSquares
from onlinekrl.learners.klspi.result import FitResult, conclude
from onlinekrl.linear.lstd import Progress
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import declare_levels, level_indices
from onlinekrl.transitions import Transitions

APPRENTICESHIP = 400.0  # Time scales of the plant for which a controller keeps control, under automatic refits.
DEPARTURES = 20  # For each action, the departures from a controller that the memory must hold to replace it.


class KLSPI(LeastSquares, Controller):
    """Learns which of a few actions to take from a batch of transitions: a log given to `fit`, or its own memory.

    Args:
        n_inputs: The count of numbers in an observation.
        actions: A count (the actions are then 0, 1, ...), or the values, each a number or an array.
        gamma: The discount. None looks 20 to 50 steps ahead, or further if the state moves slowly.
        prior: The value where there is no data. "pessimistic" is the worst return that the rewards seen allow, which
            keeps the policy near the data; "optimistic" is the best, and at least 0; or give a number.
        capacity: The most centres.
        width: The kernel width in the user's units: one number, or one for each input. None finds it from the data.
        smoothness: A factor on the widths that are found from the data.
        periods: For each input, its period (2 pi for an angle in radians), or None if it does not wrap.
        kernel: "gaussian", "matern", or a Mercer kernel of your own: a function from arrays of shapes (n, inputs) and
            (d, inputs), measured in widths, to their (n, d) matrix.
        threshold: A sample becomes a centre if its squared distance from the span of the others (delta) exceeds this.
        selection: "pivoted" adds the most distant sample first; "sequential" tests every sample in order.
        ridge: The penalty on the values' squared norm, for each sample. None follows the sampling rate, and grows if
            policy iteration wanders.
        coupling: The correlation, from 0 to under 1, expected between actions' values. None follows the ridge.
        action_width: Gives the paper's one kernel over state and action, with this width in the actions' units.
        extrapolate: Whether to use the kernels past the data's limits. By default the policy is that at their edge,
            and rare wild readings far outside them are left out.
        controller: A function from an observation to an action, followed until there is a fitted policy. Its output
            is rounded to the nearest of `actions`.
        epsilon: The chance that `step` takes a random action.
        memory: The most transitions kept for refits. A refit makes room by dropping the oldest where data is densest.
        refit_every: The steps between refits, which stall `step`. None leaves them to your calls of `refit`. "auto"
            refits whenever the transitions have grown by a quarter, and at least every 5,000 steps.
        between_episodes: Whether a refit that is due waits for the next `start`.
        seed: The seed of the learner's own random stream.
    """

    def __init__(
        self,
        n_inputs: int,
        actions: Any,
        *,
        gamma: float | None = None,
        prior: str | float = "pessimistic",
        capacity: int = 150,
        width: Any = None,
        smoothness: float = 1.0,
        periods: Any = None,
        kernel: str | KernelFunction = "gaussian",
        threshold: float = 1e-4,
        selection: str = "pivoted",
        ridge: float | None = None,
        coupling: float | None = None,
        action_width: float | None = None,
        extrapolate: bool = False,
        controller: Callable[[Array], Any] | None = None,
        epsilon: float = 0.1,
        memory: int = 20_000,
        refit_every: int | str | None = "auto",
        between_episodes: bool = False,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        options["actions"] = levels = declare_levels(actions)
        if not (controller is None or callable(controller)):
            raise TypeError(f"controller must be a function of the observation, not {controller!r:.80}")
        if isinstance(prior, str):
            checks.choice("prior", prior, ("pessimistic", "optimistic"))
        else:
            prior = checks.number("prior", prior, -LARGEST_INPUT, LARGEST_INPUT)
        self._levels, between = levels.reshape(len(levels), -1).astype(float), None
        if coupling is not None:
            coupling = checks.number("coupling", coupling, 0.0, 1.0 - 1e-9)
        if action_width is not None:
            if coupling is not None:
                raise ValueError("coupling has no effect with action_width, which sets how alike the actions are")
            scaled = self._levels / checks.number("action_width", action_width, 1e-150, 1e150)
            between = Kernel("gaussian")(scaled, scaled)
        self._build(options, levels, prior=prior, coupling=coupling, action_kernel=between)
        self._core.info["epsilon"] = checks.number("epsilon", epsilon, 0.0, 1.0)

    @staticmethod
    def paper_options(sigma: float, mu: float = 0.001) -> dict[str, Any]:
        """The options for the paper's own form: one kernel exp(-d^2 / sigma^2) over state and action, no ridge."""
        width = checks.number("sigma", sigma, strict=True) / 2.0**0.5
        form = {"selection": "sequential", "ridge": 0.0, "prior": 0.0, "extrapolate": True, "capacity": 512}
        return {"width": width, "action_width": width, "threshold": mu} | form

    @property
    def has_policy(self) -> bool:
        """Whether a fitted policy is acting. Until then the controller is, or with none, chance."""
        return bool(self._core.info["has_policy"])

    @property
    def transitions(self) -> Transitions:
        """A copy of the transitions in memory, oldest first."""
        memory = self._remembered()
        return Transitions(*memory._replace(actions=self._levels[memory.actions]))

    def fit(
        self,
        data: Transitions,
        max_iterations: int = MAX_ITERATIONS,
        *,
        score: Callable[["KLSPI"], float] | None = None,
        first_action: Any = None,
        progress: bool | None = None,
    ) -> FitResult:
        """Replace the policy by one fitted to `data`, and the memory by `data` or, if it is too long, a sample.

        Args:
            max_iterations: The cap on policy iteration.
            score: Called on this learner with each iteration's policy in place. The one that scores highest is kept.
            first_action: Begin with the policy that always takes this action, not with the random one.
            progress: Whether to show a bar. None shows it on a terminal, for a long fit.
        """
        memory = self._checked(data, lambda actions: level_indices(self._levels, actions))
        first = None if first_action is None else int(level_indices(self._levels, [first_action])[0])
        if first is not None and first not in memory.actions:
            raise ValueError(f"first_action is {first_action}, which the data never takes")
        with self._fitting(progress, len(data)) as advance:
            solution, result = self._iterate(Problem(memory, self._settings), max_iterations, advance, score, first)
            self._install(solution)
            size = len(self._core.memory.rewards)
            self._remember(memory, pool(data.obs, data.next_obs, self._settings.period, size))
        return result

    def refit(self, max_iterations: int = MAX_ITERATIONS) -> FitResult:
        """Fit now to the transitions in memory.

        A fit that tells no actions apart, as when every reward was the same, does not replace a policy. A controller
        stays in charge until a fit has converged with every action tried, and the memory holds enough departures from
        it: its own choices alone say nothing of what another action would have done.
        """
        return self._refit(max_iterations, 0.0)

    def _refit(self, max_iterations: int, time_scales: float) -> FitResult:
        """A controller also stays in charge for the first `time_scales` of the plant's time scales."""
        info, memory, size = self._core.info, self._remembered(), len(self._core.memory.rewards)
        with self._fitting(False, 0) as advance:
            problem, in_charge = Problem(memory, self._settings), info["has_controller"] and not self.has_policy
            departures = info["departures"] * min(len(memory.rewards) / max(self.n_steps, 1), 1.0)
            unexplored = in_charge and departures < DEPARTURES * len(self._levels)
            early = in_charge and self.n_steps < time_scales * problem.time_scale
            solution, result = self._iterate(problem, 1 if early else max_iterations, advance)
            if solution.weights.any() or not self.has_policy:
                self._install(solution)
            if in_charge and (early or unexplored or result.missing_actions or not result.converged):
                info["has_policy"] = False
            kept = size - min(self._wait() or LONGEST_WAIT, size // 2)  # This leaves room until the next refit.
            if len(memory.rewards) > kept:
                self._remember(memory, problem.thinned(solution.points, kept))
        return dataclasses.replace(result, unexplored=bool(unexplored))

    def _iterate(
        self,
        problem: Problem,
        max_iterations: int,
        progress: Progress,
        score: Callable[["KLSPI"], float] | None = None,
        first_action: int | None = None,
    ) -> tuple[Solution, FitResult]:
        def rate(solution: Solution) -> float:
            assert score is not None
            self._install(solution)
            return score(self)

        policies = problem.control(len(self._levels), max_iterations, first_action, progress)
        missing = np.delete(np.asarray(self._declared), problem.taken, axis=0)
        solution, result = conclude(policies, None if score is None else rate, missing, problem.ridge)
        return solution, problem.annotated(result)

    def _answer(self, request: int) -> int:
        if request == klspi.REFIT:
            self._refit(MAX_ITERATIONS, APPRENTICESHIP if self._options["refit_every"] == "auto" else 0.0)
            return 0
        if request == klspi.KERNEL:
            return super()._answer(request)
        given = self._options["controller"](self._core.port.scratch.obs.copy())
        action = checks.floats("the controller's action", given).ravel()
        if len(action) != self._levels.shape[1] or not (np.abs(action) <= LARGEST_INPUT).all():
            raise ValueError(f"the controller must return {self._levels.shape[1]} finite number(s), not {given!r:.80}")
        held = np.clip(action, self._levels.min(axis=0), self._levels.max(axis=0))
        return int(((self._levels - held) ** 2).sum(axis=1).argmin())
