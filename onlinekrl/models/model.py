"""`KernelModel`: the learned plant, as users meet it."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from onlinekrl import checks
from onlinekrl.agent import checkpoint
from onlinekrl.agent.options import checked
from onlinekrl.extras import require
from onlinekrl.files import PathLike
from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.models import arguments
from onlinekrl.models.memory import Layout, measure, push, rest
from onlinekrl.models.paths import Band, Runner, band, follow_load, runs
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.store import record
from onlinekrl.models.stream import Core, Stream
from onlinekrl.models.surface import predict
from onlinekrl.native.compiler import compiled
from onlinekrl.native.memory import Array, budgeted
from onlinekrl.transitions import Transitions

MAX_SIGNALS, MAX_CENTERS, MAX_STEPS = 64, 512, 1_000_000
_DRAWS = 200  # Paths behind a band.


class Prediction(NamedTuple):
    """The next reading, and its standard deviation: that of the model and of the noise together."""

    mean: Array
    std: Array


@compiled
def _observe(core: Core, obs: Array, error: Array) -> bool:
    measure(core.memory, obs)
    predict(core.surface, core.memory.x, error)
    for i in range(len(error)):
        error[i] = core.memory.change[i] - error[i]
    is_due = record(core.store, core.memory)
    push(core.memory, obs)
    return is_due


class KernelModel(Stream):
    """A plant learned from its readings and continuous actions, from a log or a stream, with nothing to tune.

    The change of the readings is a Bayesian regression on the reading, the action and the recent past of both. It has
    an affine part, a kernel part if the evidence asks for one, a load that may drift, and heavy-tailed errors.

    Args:
        n_inputs, n_actuators: The count of numbers in a reading and in an action, up to 64 each.
        periods: For each input its period, or None if it does not wrap.
        capacity: The most centres of the kernel part, up to 512. With 0 the model is affine.
        memory: The steps kept for later refits. When there are more, the least telling go.

    >>> actions = np.sign(np.sin(np.arange(40.0) ** 2))
    >>> obs = np.convolve(actions, np.r_[0.0, 0.8 ** np.arange(40)])[:41]
    >>> model = KernelModel(1, 1).fit(Transitions(obs[:-1], actions, None, obs[1:]))
    >>> model.simulate([0.0], [1.0, 1.0, 1.0]).round(3).ravel().tolist()
    [0.0, 1.0, 1.8, 2.44]
    """

    @budgeted
    @checked
    def __init__(
        self, n_inputs: int, n_actuators: int, *, periods: Any = None, capacity: int = 128, memory: int = 4096
    ) -> None:
        self.n_inputs = checks.integer("n_inputs", n_inputs, 1, MAX_SIGNALS)
        self.n_actuators = checks.integer("n_actuators", n_actuators, 0, MAX_SIGNALS)
        periods = checks.periods(periods, self.n_inputs)
        capacity, memory = checks.integer("capacity", capacity, 0, MAX_CENTERS), checks.integer("memory", memory, 128)
        super().__init__(Layout(self.n_inputs, self.n_actuators, periods), capacity, memory)
        self._options = {"n_inputs": self.n_inputs, "n_actuators": self.n_actuators, "periods": periods}
        self._options |= {"capacity": capacity, "memory": memory}
        self._load, self._is_started, self._has_action = np.zeros(self.n_inputs), False, False

    def fit(self, data: Transitions) -> Self:
        """Learn from every step of a log, together with the steps kept so far. Rewards are not used."""
        arguments.check_log(self.layout, data)
        self.absorb(np.hstack(self.layout.regressors(data)))
        return self

    def start(self, obs: Any, applied: Any = None) -> None:
        """Begin a run of `step`, at rest under the action `applied`, or else under the first step's."""
        obs = arguments.vector("the observation", obs, self.n_inputs)
        action = np.zeros(self.n_actuators) if applied is None else self._action(applied)
        rest(self.core.memory, obs, action)
        self._is_started, self._has_action = True, applied is not None

    def step(self, action: Any, obs: Any) -> None:
        """Learn that `action` led to the reading `obs`. Refits are spread over the steps that follow."""
        obs, error = arguments.vector("the observation", obs, self.n_inputs), np.empty(self.n_inputs)
        self.core.memory.x[:], self._has_action = self._regressors(action), True
        is_due = _observe(self.core, obs, error)
        if self.posterior is not None:
            self._load += self.posterior.rate * (error - self._load)
        if is_due:
            self.work()

    def predict(self, action: Any) -> Prediction:
        """The reading that `action` would lead to, from where `start` and `step` have got to."""
        posterior, x = self.fitted, self._regressors(action)[None]
        std = np.hypot(posterior.std(x)[0], posterior.noise / np.sqrt(1.0 - posterior.rate))
        return Prediction(x[0, : self.n_inputs] + posterior.mean(x)[0] + self._load, std)

    def predict_log(self, data: Transitions) -> Prediction:
        """Each `next_obs` of a log, from the steps before it in its episode. The model does not change."""
        arguments.check_log(self.layout, data)
        posterior, (x, changes) = self.fitted, self.layout.regressors(data)
        mean = posterior.mean(x)
        loads, variances = follow_load(posterior, changes - mean, np.r_[True, data.terminated | data.truncated])
        std = np.sqrt(posterior.std(x) ** 2 + posterior.noise**2 + variances[:-1])
        return Prediction(data.obs + mean + loads[:-1], std)

    def simulate(self, obs: Any, actions: Any) -> Array:
        """A free run: `len(actions) + 1` readings, of which the first are those in `obs`.

        `actions` has a row for each step from the first reading on. The readings given fill the memory and show the
        load; before them the plant is taken to be at rest. A periodic reading is not wrapped.
        """
        return Runner(self.layout, self.fitted).simulate(*arguments.history(self.layout, obs, actions))

    def sample_paths(self, obs: Any, actions: Any, count: int = 100, seed: int | None = None) -> Array:
        """`count` plausible results of `simulate`, each from its own draw of the plant, the load and the noise."""
        runner, run = Runner(self.layout, self.fitted), arguments.history(self.layout, obs, actions)
        count = checks.integer("count", count, 1, 2**28 // (self.n_inputs * (len(run[1]) + 1)))
        rng = np.random.default_rng(checks.seed(seed))
        return np.array([runner.simulate(*run, rng) for _ in range(count)])

    def free_run_error(self, data: Transitions, given: int = 50) -> Array:
        """Each reading's RMS error when `simulate` follows a log, best one held out.

        Each episode's run is given its first `given` readings, but at most half of them. Those are not scored.
        """
        arguments.check_log(self.layout, data)
        episodes = runs(data, checks.integer("given", given, 1))
        errors = np.vstack([(self.simulate(obs, actions) - real)[len(obs) :] for real, obs, actions in episodes])
        return np.sqrt(np.square(wrap_columns(errors, self.layout.periods)).mean(0))

    def step_response(
        self, steps: int = 100, actuator: int = 0, *, size: float = 1.0, obs: Any = None, action: Any = None
    ) -> Band:
        """How the readings move after one action steps by `size`, with a 90% band. Row 0 is the sample of the step.

        The plant starts at rest at `obs` under `action`, by default their means in the data.
        """
        runner, (obs, action) = Runner(self.layout, self.fitted), self._operating_point(obs, action)
        if not self.n_actuators:
            raise ValueError("a model with no actuators has no step response")
        actions = np.tile(action, (checks.integer("steps", steps, 1, MAX_STEPS // self.n_inputs), 1))
        actuator = checks.integer("actuator", actuator, 0, self.n_actuators - 1)
        actions[:, actuator] += checks.number("size", size, -1e100, 1e100)
        rng = np.random.default_rng(0)
        draws = [runner.respond(obs, action, actions, rng) for _ in range(_DRAWS)]
        return band(runner.respond(obs, action, actions), draws)

    def linearize(self, obs: Any = None, action: Any = None) -> tuple[Array, Array]:
        """A and B, for deviations from rest at `obs` under `action`, by default their means in the data.

        The state is the reading, followed by the memory if the past matters.
        """
        jacobian = self.fitted.jacobian(self.layout.rest(*self._operating_point(obs, action)))
        (a, b), size = self.layout.state_space(jacobian), self.layout.n_state if self.fitted.has_past else self.n_inputs
        return a[:size, :size], b[:size]

    def linear_system(self, dt: float = 1.0, obs: Any = None, action: Any = None) -> Any:
        """`linearize` as a python-control `StateSpace` from the actions to the readings, sampled every `dt`."""
        (a, b), dt = self.linearize(obs, action), checks.number("dt", dt, strict=True)
        return require("control", "control").ss(a, b, np.eye(self.n_inputs, len(a)), 0.0, dt)

    @property
    def fitted(self) -> Posterior:
        """`posterior`, or an error if there is none yet."""
        if self.posterior is None:
            raise RuntimeError("the model has learned nothing yet: call fit, or start and then step a few times")
        return self.posterior

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that this model was built with."""
        return copy.deepcopy(self._options)

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `onlinekrl.load` resumes exactly."""
        checkpoint.write(path, checkpoint.Snapshot(KernelModel.__name__, self._options, [], self.arrays()))

    def arrays(self) -> dict[str, Array]:
        """Everything that learning changes, by name."""
        return super().arrays() | {"run": np.r_[self._is_started, self._has_action, self._load]}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take on the `arrays` of a model that was built with the same options."""
        if np.shape(arrays.get("run", 0)) != (2 + self.n_inputs,):
            raise ValueError("its array run is missing or has the wrong form")
        super().restore(arrays)
        run = np.array(arrays["run"], float)
        self._is_started, self._has_action, self._load = bool(run[0]), bool(run[1]), run[2:]

    def __reduce__(self) -> Any:
        return rebuild, (self._options, self.arrays())

    def __repr__(self) -> str:
        summary = "not fitted" if self.posterior is None else self.posterior.summary
        return f"<KernelModel({self.n_inputs}, {self.n_actuators}): {summary}>"

    def _set_fits(self, fits: tuple[Posterior, Posterior] | None) -> None:
        if fits and fits[1] is not self.posterior:
            self._load = fits[1].load.copy()
        super()._set_fits(fits)

    def _action(self, action: Any) -> Array:
        return arguments.vector("the action", () if action is None else action, self.n_actuators)

    def _regressors(self, action: Any) -> Array:
        """Those of the stream, under this action."""
        action, state = self._action(action), self.core.memory.state
        if not self._is_started:
            raise RuntimeError("call start with the first reading before step or predict")
        return np.concatenate([state, action]) if self._has_action else self.layout.rest(state[: self.n_inputs], action)

    def _operating_point(self, obs: Any, action: Any) -> tuple[Array, Array]:
        means = self.fitted.axes.origin
        obs = means[: self.n_inputs] if obs is None else arguments.vector("obs", obs, self.n_inputs)
        return obs, means[self.layout.n_state :] if action is None else self._action(action)


def rebuild(options: dict[str, Any], arrays: dict[str, Array]) -> KernelModel:
    """The model with these options and arrays. Pickles name this function, so it must stay in this module."""
    model = KernelModel(**options)
    model.restore(arrays)
    return model
