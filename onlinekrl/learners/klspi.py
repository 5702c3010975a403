"""Kernel least-squares policy iteration for control, and KLSTD(lambda) for prediction."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.actions import declare_levels, level_indices
from onlinekrl.batch.fitting import Problem, Settings, Solution
from onlinekrl.batch.iteration import SETTLED, FitResult
from onlinekrl.batch.kernels import Kernel
from onlinekrl.batch.lstd import Progress
from onlinekrl.core import expansion, klspi
from onlinekrl.core.callback import listen
from onlinekrl.core.klspi import Memory
from onlinekrl.core.memory import Array, saved_arrays
from onlinekrl.core.protocol import LARGEST_INPUT, new_port
from onlinekrl.data.transitions import Transitions
from onlinekrl.learners.base import Controller, Learner, arguments

MAX_WEIGHTS = 12_000  # Centres times actions. The solver holds two square matrices of this size.
MAX_MEMORY = 10_000_000
FIRST_REFIT, FIRST_HANDOVER, LONGEST_WAIT = 100, 2000, 5000
LONG_FIT = 200_000  # Transitions from which a progress bar is shown unasked.


class _LeastSquares(Learner):
    """What KLSPI and KLSTD share: the options of a fit, the memory of transitions, and when to refit."""

    def _build(self, options: dict[str, Any], levels: Array, **settings: Any) -> None:
        n_inputs = checks.integer("n_inputs", options["n_inputs"], 1, checks.MAX_INPUTS)
        period = checks.periods(options["periods"], n_inputs)
        self._settings = Settings(
            kernel=Kernel(options["kernel"]),
            period=np.zeros(n_inputs) if period is None else period,
            width=checks.widths(options["width"], n_inputs),
            smoothness=checks.number("smoothness", options["smoothness"], 1e-6, 1e6),
            capacity=checks.integer("capacity", options["capacity"], 1, MAX_WEIGHTS // len(levels)),
            threshold=checks.number("threshold", options["threshold"], 1e-12),
            pivoted=checks.choice("selection", options["selection"], ("pivoted", "sequential")) == "pivoted",
            gamma=None if options["gamma"] is None else checks.number("gamma", options["gamma"], 0.0, 1.0),
            ridge=None if options["ridge"] is None else checks.number("ridge", options["ridge"], 0.0, 1e6),
            extrapolate=bool(options["extrapolate"]),
            **settings,
        )
        if options["refit_every"] not in (None, "auto"):
            checks.integer("refit_every", options["refit_every"], 1, klspi.NEVER)
        core = klspi.new_collector(
            new_port(n_inputs, levels[0].size, len(levels), checks.seed(options["seed"])),
            self._settings.kernel.kind,
            self._settings.period,
            self._settings.capacity,
            checks.integer("memory", options["memory"], 1, MAX_MEMORY),
        )
        Learner.__init__(self, core, levels, options)
        core.info["gamma"] = 0.98 if self._settings.gamma is None else self._settings.gamma
        core.info["between_episodes"] = bool(options["between_episodes"])
        core.info["has_controller"] = options.get("controller") is not None
        self._schedule()
        listen(core.port.rng, self._answer)
        expansion.prepare()

    def refit(self) -> FitResult:
        """Fit now to the transitions in memory."""
        raise NotImplementedError

    @property
    def n_centers(self) -> int:
        """The size of the dictionary."""
        return int(self._core.info["count"])

    @property
    def centers(self) -> Array:
        """A copy of the centres, one a row, in the user's units."""
        return self._core.fitted.states[: self.n_centers].copy()

    @property
    def widths(self) -> Array:
        """Each input's kernel width; inf for an input that has not varied."""
        if self._settings.width is not None:
            return self._settings.width.copy()
        with np.errstate(divide="ignore"):
            return 1.0 / self._core.fitted.axes.inverse_width

    @property
    def weights(self) -> Array:
        """A copy of the weights on the kernel values (the paper's alpha), shaped (centres, actions)."""
        packed = self._core.fitted.weights
        return packed.reshape(len(packed), -1)[:, : self.n_centers].T.copy()

    @property
    def prior(self) -> Array:
        """Each action's value far from the data. Q is this plus the weighted kernel values."""
        return self._core.fitted.prior.copy()

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lowest and highest of each input in the data. An input is held within them, unless it is periodic."""
        return self._core.fitted.axes.low.copy(), self._core.fitted.axes.high.copy()

    @property
    def gamma(self) -> float:
        """The discount of the values, whether given or found from the data."""
        return float(self._core.info["gamma"])

    def _answer(self, request: int) -> int:
        """Serve the compiled step."""
        core = self._core
        if request == klspi.REFIT:
            self.refit()
        else:
            centers = core.fitted.centers.transpose(0, 2, 1).reshape(-1, len(core.scratch.point))[: self.n_centers]
            core.scratch.row.reshape(-1)[: len(centers)] = self._settings.kernel(core.scratch.point[None], centers)[0]
        return 0

    def _schedule(self) -> None:
        info, every = self._core.info, self._options["refit_every"]
        if every == "auto":
            least = FIRST_HANDOVER if info["has_controller"] else FIRST_REFIT
            every = min(max(int(info["stored"]) // 4, least), LONGEST_WAIT)
        info["until_refit"] = every or klspi.NEVER

    def _remembered(self) -> Memory:
        """A copy of the memory, oldest first."""
        stored, size = int(self._core.info["stored"]), len(self._core.memory.rewards)
        if not stored:
            raise RuntimeError("there are no transitions in memory yet: call step, or fit to some")
        rows = np.arange(max(stored - size, 0), stored) % size
        return Memory(*(column[rows] for column in self._core.memory))

    def _remember(self, data: Memory, rows: Array) -> None:
        """Make these rows the memory, so that later refits build on them."""
        for ring, column in zip(self._core.memory, data, strict=True):
            ring[: len(rows)] = column[rows]
        self._core.info["stored"] = len(rows)

    def _checked(self, data: Transitions, actions: Callable[[Array], Array]) -> Memory:
        if not isinstance(data, Transitions):
            raise TypeError(f"fit takes onlinekrl.Transitions, not {type(data).__name__}")
        if data.n_inputs != self.n_inputs:
            raise ValueError(f"expected {self.n_inputs} numbers in an observation, but the data has {data.n_inputs}")
        for name in ("obs", "rewards", "next_obs"):
            column = getattr(data, name)
            if not -LARGEST_INPUT <= column.min() <= column.max() <= LARGEST_INPUT:
                raise ValueError(f"the data's {name} must be finite, and at most 1e100 in size")
        return Memory(data.obs, actions(data.actions), data.rewards, data.next_obs, data.terminated, data.truncated)

    def _install(self, solution: Solution) -> None:
        fitted, info, count = self._core.fitted, self._core.info, len(solution.states)
        centers, weights = expansion.pack(solution.points), expansion.pack_weights(solution.weights)
        for own, new in zip(fitted.axes, solution.axes, strict=True):
            own[:] = new
        fitted.states[:count], fitted.prior[:] = solution.states, solution.prior
        fitted.centers[: len(centers)], fitted.weights[:, : len(centers)] = centers, weights
        info["count"], info["blocks"], info["gamma"] = count, len(centers), solution.gamma
        info["has_policy"] = solution.weights.any()

    @contextlib.contextmanager
    def _fitting(self, progress: bool | None, size: int) -> Iterator[Progress]:
        """Show the progress of a fit, and put the earlier values back if it fails or is interrupted."""
        live = [array for _, array in saved_arrays(self._core.fitted)] + [self._core.info.base]
        earlier = [array.copy() for array in live]
        try:
            if progress or (progress is None and size >= LONG_FIT):
                from tqdm.auto import tqdm

                with tqdm(total=size, unit="sample", unit_scale=True, disable=False if progress else None) as bar:
                    yield _Passes(bar)
            else:
                yield lambda count: None
        except BaseException:
            for array, copy in zip(live, earlier, strict=True):
                array[...] = copy
            raise
        finally:
            self._schedule()


class _Passes:
    """A progress bar that starts again at each pass over the samples."""

    def __init__(self, bar: Any) -> None:
        self._bar, self._passes = bar, 1
        bar.set_description("pass 1")

    def __call__(self, count: int) -> None:
        if self._bar.n >= self._bar.total:
            self._passes += 1
            self._bar.set_description(f"pass {self._passes}", refresh=False)
            self._bar.reset()
        self._bar.update(count)


class KLSPI(_LeastSquares, Controller):
    """Learns which of a few actions to take from a batch of transitions: a log given to `fit`, or its own memory.

    Args:
        n_inputs: The count of numbers in an observation.
        actions: A count (the actions are then 0, 1, ...), or the values, each a number or an array.
        gamma: The discount. None looks 20 to 50 steps ahead, or further if the state moves very slowly.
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
        extrapolate: Whether to use the kernels past the data's limits. By default the policy is that at their edge.
        controller: A function from an observation to an action, followed until there is a fitted policy. Its output
            is rounded to the nearest of `actions`.
        epsilon: The chance that `step` takes a random action.
        memory: The count of latest transitions kept for refits.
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
        kernel: str | Callable[[Array, Array], Array] = "gaussian",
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
        max_iterations: int = 20,
        *,
        score: Callable[["KLSPI"], float] | None = None,
        first_action: Any = None,
        progress: bool | None = None,
    ) -> FitResult:
        """Replace the policy by one fitted to `data`, and the memory by `data`, thinned evenly if it does not fit.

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
            solution, result = self._iterate(memory, max_iterations, advance, score, first)
            self._install(solution)
            size = min(len(data), len(self._core.memory.rewards))
            self._remember(memory, np.arange(size) * len(data) // size)
        return result

    def refit(self, max_iterations: int = 20) -> FitResult:
        """Fit now to the transitions in memory.

        A fit that tells no actions apart, as when every reward was the same, does not replace a policy. A controller
        stays in charge until a fit has converged with every action tried.
        """
        with self._fitting(False, 0) as advance:
            solution, result = self._iterate(self._remembered(), max_iterations, advance)
            in_charge = self._core.info["has_controller"] and not self.has_policy
            if solution.weights.any() or not self.has_policy:
                self._install(solution)
            if in_charge and (result.missing_actions or not result.converged):
                self._core.info["has_policy"] = False
        return result

    def _iterate(
        self,
        memory: Memory,
        max_iterations: int,
        progress: Progress,
        score: Callable[["KLSPI"], float] | None = None,
        first_action: int | None = None,
    ) -> tuple[Solution, FitResult]:
        checks.integer("max_iterations", max_iterations, 1)
        problem, changes, scores = Problem(memory, self._settings), [], list[float]()
        for solution, iterate in problem.control(len(self._levels), max_iterations, first_action, progress):
            changes.append(iterate.change)
            if score is not None:
                self._install(solution)
                scores.append(checks.number("the score", score(self), -np.inf))
            if score is None or scores[-1] == max(scores):
                kept = solution
        missing = tuple(np.delete(np.asarray(self._declared), problem.taken, axis=0).tolist())
        ridge = problem.ridge * iterate.stiffness
        return kept, FitResult(changes[-1] < SETTLED, len(changes), tuple(changes), missing, ridge, tuple(scores))

    def _answer(self, request: int) -> int:
        if request != klspi.CONTROLLER:
            return super()._answer(request)
        given = self._options["controller"](self._core.port.scratch.obs.copy())
        action = checks.floats("the controller's action", given).ravel()
        if len(action) != self._levels.shape[1] or not (np.abs(action) <= LARGEST_INPUT).all():
            raise ValueError(f"the controller must return {self._levels.shape[1]} finite number(s), not {given!r:.80}")
        held = np.clip(action, self._levels.min(axis=0), self._levels.max(axis=0))
        return int(((self._levels - held) ** 2).sum(axis=1).argmin())


class KLSTD(_LeastSquares):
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
        kernel: str | Callable[[Array, Array], Array] = "gaussian",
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
        self._choices = [None]

    def values(self, obs: Any) -> Any:
        """The predicted return: a number for one observation, an array for a batch."""
        estimates = super().values(obs)
        return estimates[:, 0] if estimates.ndim == 2 else estimates.item()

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

    def _solve(self, memory: Memory, progress: Progress) -> FitResult:
        problem = Problem(memory, self._settings)
        self._install(problem.predict(self._lam, progress))
        return FitResult(converged=True, iterations=1, changes=(0.0,), ridge=problem.ridge)
