"""What the least-squares learners share around the batch solver."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Learner
from onlinekrl.agent.protocol import new_port
from onlinekrl.kernels import expansion
from onlinekrl.kernels.mercer import Kernel
from onlinekrl.learners.klspi import rules as klspi
from onlinekrl.learners.klspi.fitting import Settings, Solution
from onlinekrl.learners.klspi.result import FitResult
from onlinekrl.linear.lstd import MAX_WEIGHTS, Progress
from onlinekrl.native.callback import listen
from onlinekrl.native.memory import Array, saved_arrays
from onlinekrl.task.columns import Columns
from onlinekrl.transitions import Transitions, check_transitions

MAX_MEMORY = 10_000_000
SHORTEST_WAIT, LONGEST_WAIT = 100, 5000
LONG_FIT = 200_000  # Transitions from which a progress bar is shown unasked.


class LeastSquares(Learner):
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

    def _wait(self) -> int | None:
        """The steps from one refit to the next."""
        every, stored = self._options["refit_every"], int(self._core.info["stored"])
        if every != "auto":
            return every
        return min(max(max(stored, self.n_steps) // 4, SHORTEST_WAIT), LONGEST_WAIT)

    def _schedule(self) -> None:
        self._core.info["until_refit"] = self._wait() or klspi.NEVER

    def _remembered(self) -> Columns:
        """A copy of the memory, oldest first."""
        stored, size = int(self._core.info["stored"]), len(self._core.memory.rewards)
        if not stored:
            raise RuntimeError("there are no transitions in memory yet: call step, or fit to some")
        rows = np.arange(max(stored - size, 0), stored) % size
        return Columns(*(column[rows] for column in self._core.memory))

    def _remember(self, data: Columns, rows: Array) -> None:
        """Make these rows the memory, so that later refits build on them."""
        for ring, column in zip(self._core.memory, data, strict=True):
            ring[: len(rows)] = column[rows]
        self._core.info["stored"] = len(rows)

    def _checked(self, data: Transitions, actions: Callable[[Array], Array]) -> Columns:
        check_transitions(data, self.n_inputs)
        return Columns(data.obs, actions(data.actions), data.rewards, data.next_obs, data.terminated, data.truncated)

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
        """Show the progress of a fit, and put the earlier values and memory back if it fails or is interrupted."""
        live = [*dict(saved_arrays(self._core.fitted)).values(), *self._core.memory, self._core.info.base]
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
