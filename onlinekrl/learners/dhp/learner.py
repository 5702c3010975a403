"""Kernel true online dual heuristic programming, for continuous actions and a smooth cost."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller, arguments
from onlinekrl.agent.protocol import VALUES, new_port
from onlinekrl.kernels.options import build_dictionary
from onlinekrl.learners.dhp import analysis, fitting, report, rules  # noqa: F401  (It registers the rules.)
from onlinekrl.learners.dhp import options as reading
from onlinekrl.learners.dhp.binding import PlantModel, bind, first_jacobians, linear_model
from onlinekrl.learners.dhp.design import POINTS
from onlinekrl.learners.dhp.state import FUNCTION, LOOPS, NOBODY, new_dhp
from onlinekrl.learners.dhp.supervisor import Supervisor
from onlinekrl.learners.dhp.tables import new_law
from onlinekrl.models.memory import Layout
from onlinekrl.models.model import KernelModel
from onlinekrl.models.stream import Stream
from onlinekrl.native.callback import listen
from onlinekrl.native.memory import Array, saved_arrays, zeros
from onlinekrl.plants.plant import Plant
from onlinekrl.task.actions import Bounds, declare_bounds
from onlinekrl.task.costs import QuadraticCost
from onlinekrl.task.spaces import Interface
from onlinekrl.transitions import Transitions

WIDTH_SHARE = 0.05  # Of an input's range, times the count of inputs.
MAX_SIZE, MAX_CAPACITY = 64, 4096  # Bounds on the time of a step.
MODEL_CAPACITY = 128
REMEMBERED = ("memory.", "loads.", "pending.", "standby.", "actuator.last", "actuator.offset")
"""The beginnings of the names of the arrays that carry one frozen step's result to the next."""


class _Key(np.ndarray):
    """The key of a callback, which keeps alive the object that answers it."""

    listener: Supervisor


class TrueOnlineDHP(Controller):
    """Learns a continuous controller from the derivatives of a cost, with or without a model. It ignores the reward.

    Args:
        n_inputs: The count of numbers in an observation: whatever is measured. With `model=`, the whole state.
        action_low: The lower limit of each action; it may be `-inf`.
        action_high: The upper limits.
        cost: A `QuadraticCost`, or a function of (x, u) that returns the cost or its derivatives (by x, by u).
        model: None learns a `KernelModel`. Otherwise the matrices (A, B) of x' = A x + B u, a sampled state-space
            system of python-control or SciPy, a `Plant`, or a function of (x, u) that returns the next state or its
            Jacobians (A, B). Functions may be `@numba.njit` or plain Python.
        setpoint: The readings to hold; None for one with no cost. The cost then sees x minus this, and u minus the
            action that holds it.
        controller: A `PID`, or any function of the observation. It is in charge until ours is surely better, and
            again after the plant has changed. It is called once a sample. Its method `track`, if any, is first given
            the last action applied, less our probe.
        gain: In place of `controller`, the matrix K of u = -K (x - setpoint).
        probe: The most that exploration may add to an action: one number, or one for each action.
        obs_low: Lower limits on the readings, with None for a reading that has none.
        obs_high: Upper limits.
        exploration: "none" or None, "gentle", "normal" or "bold"; or a number, where 1 is normal.
        max_change: The most that an action may change in one step: one number, or one for each action.
        termination: What `terminated` means. After a "failure" the cost would go on; at a "goal" it ends.
        detect_changes: Whether a learned model watches for changes in the plant.
        gamma: The discount. None is 1 with a set point, and 0.99 without.
        lam: The trace decay.
        step_size: A constant step, relative to the kernels' squared norm. None slows down where data is plentiful.
        trace: "tensor" is exact. The paper's "scalar" takes less time with many inputs.
        affine: False leaves the kernels alone in the critic and the actor, as in the paper.
        kernels: False leaves the affine parts alone, in the model too.
        capacity: The most centres. A full dictionary replaces its stalest centre and goes on learning.
        width: The kernel width in the user's units: one number, or one for each input. None finds it from the stream.
        periods: For each input, its period (2 pi for an angle in radians), or None if it does not wrap.
        seed: The seed of the learner's own random stream.
    """

    def __init__(
        self,
        n_inputs: int,
        action_low: Any,
        action_high: Any,
        *,
        cost: Any,
        model: Any = None,
        setpoint: Any = None,
        controller: Any = None,
        gain: Any = None,
        probe: Any = None,
        obs_low: Any = None,
        obs_high: Any = None,
        exploration: str | float | None = "normal",
        max_change: Any = None,
        termination: str = "failure",
        detect_changes: bool = True,
        gamma: float | None = None,
        lam: float = 0.7,
        step_size: float | None = None,
        trace: str = "tensor",
        affine: bool = True,
        kernels: bool = True,
        capacity: int = 128,
        width: Any = None,
        periods: Any = None,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        options["action_low"], options["action_high"] = bounds = declare_bounds(action_low, action_high)
        n = checks.integer("n_inputs", n_inputs, 1, MAX_SIZE)
        m = checks.integer("the count of actions", len(bounds.low), 1, MAX_SIZE)
        checks.integer("capacity", capacity, 1, MAX_CAPACITY)
        dictionary = build_dictionary(options, WIDTH_SHARE * max(n, 2), packed=True)
        layout, actuator = Layout(n, m, dictionary.scale.axes["period"]), reading.actuator_of(bounds, max_change)
        if isinstance(cost, Mapping):  # As a checkpoint holds it.
            cost = QuadraticCost(**cost)
        if isinstance(cost, QuadraticCost):
            options["cost"] = {"Q": cost.Q, "R": cost.R}
        elif not callable(cost):
            raise TypeError(f"cost must be a QuadraticCost or a function of (x, u), not {cost!r:.80}")
        own_cost = bind(
            None if isinstance(cost, QuadraticCost) else cost, "cost", np.zeros(n), np.zeros(m), np.zeros(1)
        )
        objective = reading.objective_of(cost, n, m, own_cost.info["gives_derivatives"])
        weights, (kind, standby) = objective.hessian.diagonal()[:n], reading.standby_of(options, n, actuator)

        target, tracking = zeros(n), setpoint is not None or bool(np.isfinite(standby.loops["setpoint"]).any())
        target[standby.loops["input"]] = np.nan_to_num(standby.loops["setpoint"])
        if setpoint is not None:
            target[:] = reading.setpoint_of(setpoint, weights > 0.0, target)
        if isinstance(model, Plant):
            options["model"] = model = PlantModel(model)
        elif matrices := linear_model(model, n, m):
            options["model"] = model = matrices
        dynamics = bind(None if isinstance(model, dict) else model, "model", target, actuator.last, layout.periods)

        if model is None:
            centres = min(capacity, MODEL_CAPACITY) * kernels
            self._model: KernelModel | None = KernelModel(n, m, periods=periods, capacity=centres)
            parts = self._model.core
        else:  # Its memory holds only the reading.
            self._model, parts, none = None, Stream(layout, 0, 1).core, zeros(0, 2)
            parts = parts._replace(memory=parts.memory._replace(change_stages=none, action_stages=none))
        limits = reading.limits_of(obs_low, obs_high, layout.periods)
        core = new_dhp(
            new_port(n, m, n, checks.seed(seed)),
            reading.settings_of(options, tracking) | {"standby": kind},
            dictionary,
            objective,
            new_law(layout, POINTS if model is None else 1, weights, *limits, tracking),
            parts,
            actuator,
            standby,
            (own_cost, dynamics),
            target,
            reading.probe_of(probe, m),
            checks.choice("trace", trace, ("tensor", "scalar")) == "tensor",
        )
        key = _Key(1)
        key.listener = self._supervisor = Supervisor(core, layout, self._model, gamma is None)
        listen(key, self._supervisor.answer)
        listen(core.scratch.controller, self._ask_controller)
        if model is not None:
            self._supervisor.believe(first_jacobians(model, dynamics, target, actuator))
        super().__init__(core._replace(scratch=core.scratch._replace(supervisor=key.view(np.ndarray))), bounds, options)

    @classmethod
    def _action_options(cls, interface: Interface, options: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(interface.actions, Bounds):
            raise TypeError("TrueOnlineDHP needs continuous actions, and this environment's are discrete")
        return {"action_low": interface.actions.low, "action_high": interface.actions.high}

    def fit(self, data: Transitions, setpoint: Any = None) -> fitting.FitResult:
        """Learn the plant from a log of another controller, and take charge if ours would surely have done better.

        Args:
            data: Steps with continuous actions. Rewards are not needed.
            setpoint: That of the log: one for all steps, or a row for each. By default it is the learner's.
        """
        return fitting.fit_log(self._supervisor, data, setpoint)

    def report(self) -> str:
        """Who is in charge and why, and what is known of the plant, the loop's margins and the expected saving."""
        return report.describe(self._supervisor)

    def costate(self, obs: Any) -> Array:
        """The gradient of the cost-to-go in the user's units, for one observation or each row of a batch."""
        return self._ask(VALUES, obs, self.n_inputs)

    def values(self, obs: Any) -> Any:
        """Not available: DHP learns only the gradient of the value."""
        raise TypeError("TrueOnlineDHP learns the gradient of the cost-to-go, not its value: call costate")

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """A frozen step in Stable-Baselines3's form, `(actions, state)`, for one loop or a row of each of several.

        Pass `state` back in: it holds each loop's memory. The learner does not change.
        """
        at_rest = super().predict(observation, None, episode_start)[0]
        actions, rows = (
            np.array(at_rest, ndmin=2),
            checks.floats("the observation", observation).reshape(-1, self.n_inputs),
        )
        arrays = {
            name: array for name, array in saved_arrays(self._core) if name in _CHANGED or name.startswith(REMEMBERED)
        }
        kept = {name: array.copy() for name, array in arrays.items()}
        memory = [array.reshape(-1).view(np.uint8) for name, array in arrays.items() if name.startswith(REMEMBERED)]
        own, ends = np.concatenate(memory), np.cumsum([len(part) for part in memory])[:-1]
        states = np.tile(own, (len(rows), 1)) if state is None else np.array(state[0])
        if (states.shape, states.dtype) != ((len(rows), len(own)), own.dtype):
            raise ValueError("state must be None, or what predict last returned for as many observations")
        starts = np.broadcast_to(state is None or (episode_start is not None and episode_start), len(rows))
        try:
            self._info["learning"], self._info["in_episode"] = False, True
            for row, action, packed, starts_now in zip(rows, actions, states, starts, strict=True):
                for part, values in zip(memory, np.split(packed, ends), strict=True):
                    part[:] = values
                if state is None and episode_start is None:  # A caller that keeps no state has no rate limit.
                    self._core.actuator.last[:] = action
                action[:] = self.start(row) if starts_now else self.step(row, 0.0)
                packed[:] = np.concatenate(memory)
        finally:
            for name, array in arrays.items():
                array[...] = kept[name]
        return actions.reshape(at_rest.shape), (states,)

    @property
    def setpoint(self) -> Array:
        """The readings to hold. Assign to it at any time, or write into this array, which compiled code may do too."""
        return self._core.setpoint

    @setpoint.setter
    def setpoint(self, value: Any) -> None:
        self._core.setpoint[:] = reading.setpoint_of(value, self._core.law.metric > 0.0, self._core.setpoint)
        if not self._core.law.info["tracking"]:
            self._supervisor.track()

    @property
    def has_policy(self) -> bool:
        """Whether the learned policy is in charge. `report` says why."""
        return bool(self._core.info["has_policy"])

    @property
    def model(self) -> KernelModel | None:
        """A copy of the learned model, or None if one was given."""
        return copy.deepcopy(self._model)

    @property
    def gain(self) -> Array:
        """The K of the linearisation of `act` at the set point, u = u0 - K (x - setpoint)."""
        return analysis.gain(self._supervisor) if self.has_policy else self._core.standby.gain.copy()

    @property
    def jacobians(self) -> tuple[Array, Array]:
        """A and B at the set point, as last learned or given. B includes what comes late."""
        return analysis.jacobians(self._supervisor)[:2]

    @property
    def late_effect(self) -> Array:
        """The part of B that the learned model finds to come after the first sample."""
        return analysis.jacobians(self._supervisor)[2]

    @property
    def noise(self) -> Array:
        """The standard deviation of the exploration in each of the last actions, in the user's units."""
        return self._core.probe.noise.copy()

    @property
    def n_changes(self) -> int:
        """How often the learned model has found the plant changed."""
        return int(self._core.watch.info["changes"])

    def _ask_controller(self, tracks: int) -> int:
        controller, passed = self._options["controller"], self._core.scratch.controller
        if tracks and hasattr(controller, "track"):
            controller.track(passed.copy())
        action = controller(self._core.port.scratch.obs.copy())
        passed[:] = reading.numbers("what the controller returns", action, passed.shape)
        return 0

    def _stand_in(self) -> Self:
        twin = copy.copy(self)
        twin.learning, kind = False, twin._core.info["standby"]
        if self.has_policy and kind in (FUNCTION, LOOPS):  # A frozen policy never hands back.
            twin._core.info["standby"] = NOBODY
        elif kind == FUNCTION:
            twin._options["controller"] = copy.deepcopy(self._options["controller"])
        return twin

    def _arrays(self) -> dict[str, Array]:
        return super()._arrays() | self._supervisor.arrays()

    def _restore(self, arrays: dict[str, Array]) -> None:
        super()._restore(arrays)
        self._supervisor.restore(arrays)


_CHANGED = ("port.info", "info", "law.info", "probe.noise", "agenda.aim", "agenda.visited")  # By a frozen step, too.
