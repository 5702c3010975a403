"""Kernel true online dual heuristic programming, for continuous actions and a smooth cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller, arguments
from onlinekrl.agent.protocol import LARGEST_INPUT, VALUES, new_port
from onlinekrl.kernels.options import build_dictionary
from onlinekrl.learners.dhp import rules  # noqa: F401  (It registers the rules.)
from onlinekrl.learners.dhp.binding import PlantModel, bind, linear_model, read
from onlinekrl.learners.dhp.derivatives import expansion
from onlinekrl.learners.dhp.riccati import new_affine
from onlinekrl.learners.dhp.state import Actuator, new_dhp
from onlinekrl.native.memory import Array
from onlinekrl.plants import linear
from onlinekrl.plants.plant import Plant
from onlinekrl.task.actions import Bounds, declare_bounds
from onlinekrl.task.costs import QuadraticCost, unit_diagonal
from onlinekrl.task.spaces import Interface

WIDTH_SHARE = 0.06  # Of an input's range, times the count of inputs.
MAX_SIZE, MAX_CAPACITY = 64, 4096  # Bounds on the time of a step.
EXPLORATION = {"none": 0.0, "gentle": 0.3, "normal": 1.0, "bold": 2.0}


class TrueOnlineDHP(Controller):
    """Learns a continuous controller from the derivatives of a cost, with or without a model. It ignores the reward.

    Args:
        n_inputs: The count of numbers in an observation, which must be the plant's whole state.
        action_low: The lower limit of each action; it may be `-inf`.
        action_high: The upper limits.
        cost: A `QuadraticCost`, or a function of (x, u) that returns the cost or its derivatives (by x, by u).
        model: None learns the Jacobians. Otherwise the matrices (A, B) of x' = A x + B u, a sampled state-space
            system of python-control or SciPy, a `Plant`, or a function of (x, u) that returns the next state or its
            Jacobians (A, B). Functions may be `@numba.njit` or plain Python.
        setpoint: The state to hold. The cost then sees x minus this, and u minus the action that holds it.
        gain: A matrix K to start from: u = -K (x - setpoint) is in control until the plant is known.
        exploration: "none" or None, "gentle", "normal" or "bold"; or a number, where 1 is normal.
        max_change: The most that an action may change in one step: one number, or one for each action.
        termination: What `terminated` means. After a "failure" the cost would go on; at a "goal" it ends.
        detect_changes: Whether a learned model watches for changes in the plant, outliers and hard stops.
        gamma: The discount.
        lam: The trace decay.
        step_size: A constant step, relative to the kernels' squared norm. None slows down where data is plentiful.
        trace: "tensor" is exact. The paper's "scalar" takes less time with many inputs.
        affine: False leaves the kernels alone in the critic and the actor, as in the paper.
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
        gain: Any = None,
        exploration: str | float | None = "normal",
        max_change: Any = None,
        termination: str = "failure",
        detect_changes: bool = True,
        gamma: float = 0.99,
        lam: float = 0.5,
        step_size: float | None = None,
        trace: str = "tensor",
        affine: bool = True,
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
        if isinstance(cost, Mapping):  # As a checkpoint holds it.
            cost = QuadraticCost(**cost)
        if isinstance(cost, QuadraticCost):
            options["cost"] = {"Q": cost.Q, "R": cost.R}
        elif not callable(cost):
            raise TypeError(f"cost must be a QuadraticCost or a function of (x, u), not {cost!r:.80}")
        if isinstance(model, Plant):
            options["model"] = model = PlantModel(model)
        elif matrices := linear_model(model, n, m):
            options["model"], model = matrices, PlantModel(linear(matrices["A"], matrices["B"]))
        if exploration is None:  # As the command line reads "none".
            exploration = "none"
        if isinstance(exploration, str):
            exploration = EXPLORATION[checks.choice("exploration", exploration, list(EXPLORATION))]
        if gain is not None and not affine:
            raise ValueError("a starting gain needs affine=True")

        target = np.zeros(n) if setpoint is None else _numbers("setpoint", setpoint, (n,))
        own_cost = bind(
            None if isinstance(cost, QuadraticCost) else cost, "cost", np.zeros(n), np.zeros(m), np.zeros(1)
        )
        gradient, hessian = _expand(cost, n, m, own_cost.info["gives_derivatives"])
        actuator = _actuator(bounds, max_change, np.diag(hessian)[n:])
        gain = None if gain is None else _numbers("gain", gain, (m, n))
        core = new_dhp(
            new_port(n, m, n, checks.seed(seed)),
            dictionary,
            new_affine(target, setpoint is not None, gradient, hessian, gain),
            actuator,
            own_cost,
            bind(model, "model", target, actuator.last, dictionary.scale.axes["period"].copy()),
            gamma=checks.number("gamma", gamma, 0.0, 1.0),
            lam=checks.number("lam", lam, 0.0, 1.0),
            step_size=None if step_size is None else checks.number("step_size", step_size, 0.0, 1e6, strict=True),
            exploration=checks.number("exploration", exploration, 0.0, 1e6),
            tensor=checks.choice("trace", trace, ("tensor", "scalar")) == "tensor",
            use_affine=bool(affine),
            detect_changes=bool(detect_changes),
            ends_at_goal=checks.choice("termination", termination, ("failure", "goal")) == "goal",
        )
        super().__init__(core, bounds, options)

    @classmethod
    def _action_options(cls, interface: Interface, options: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(interface.actions, Bounds):
            raise TypeError("TrueOnlineDHP needs continuous actions, and this environment's are discrete")
        return {"action_low": interface.actions.low, "action_high": interface.actions.high}

    def costate(self, obs: Any) -> Array:
        """The gradient of the cost-to-go in the user's units, for one observation or each row of a batch."""
        return self._ask(VALUES, obs, self.n_inputs)

    def values(self, obs: Any) -> Any:
        """Not available: DHP learns only the gradient of the value."""
        raise TypeError("TrueOnlineDHP learns the gradient of the cost-to-go, not its value: call costate")

    @property
    def setpoint(self) -> Array:
        """The state to hold. Assign to it at any time, or write into this array, which compiled code may do too."""
        return self._core.setpoint

    @setpoint.setter
    def setpoint(self, value: Any) -> None:
        self._core.setpoint[:] = _numbers("setpoint", value, (self.n_inputs,))
        self._core.affine.info["tracking"] = True

    @property
    def gain(self) -> Array:
        """The K of the policy's linearisation at the set point, u = u0 - K (x - setpoint)."""
        return -self._core.affine.policy[:, :-1]

    @property
    def jacobians(self) -> tuple[Array, Array]:
        """A and B at the set point, as last learned or given."""
        jacobian = self._core.affine.jacobian
        return jacobian[:, : self.n_inputs].copy(), jacobian[:, self.n_inputs :].copy()

    @property
    def noise(self) -> Array:
        """The standard deviation of the exploration in each of the last actions, in the user's units."""
        return self._core.actuator.noise.copy()

    @property
    def late_effect(self) -> Array:
        """The part of B that the learned model finds to come a sample late; zeros if the actuator is prompt."""
        delay, weights = self._core.model.delay.info, self._core.model.fit.weights
        return delay["believed"] * weights[:, delay["first"] : delay["first"] + len(self._core.actuator.low)]

    @property
    def n_changes(self) -> int:
        """How often the learned model has found the plant changed."""
        return int(self._core.model.info["changes"])


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = checks.floats(name, value)
    if array.squeeze().shape != tuple(length for length in shape if length > 1):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not (np.abs(array) <= LARGEST_INPUT).all():
        raise ValueError(f"{name} must be finite (no NaN or infinity), not {array.tolist()!s:.80}")
    return array.reshape(shape).copy()


def _actuator(bounds: Bounds, max_change: Any, curvature: Array) -> Actuator:
    largest, m = min(LARGEST_INPUT, float(np.finfo(bounds.low.dtype).max)), len(bounds.low)
    low, high = (np.clip(side.astype(float), -largest, largest) for side in bounds)
    most = checks.floats("max_change", np.inf if max_change is None else max_change)
    if most.shape not in ((), (m,)) or not (most > 0.0).all():
        raise ValueError(f"max_change must be one positive number, or one for each of {m} action(s), not {max_change}")
    return Actuator(low, high, np.full(m, most), np.clip(0.0, low, high), curvature.copy(), np.zeros(m))


def _expand(cost: Any, n: int, m: int, gives_gradient: bool) -> tuple[Array, Array]:
    """The cost's gradient at the set point, and its Hessian there without any negative curvature."""
    if isinstance(cost, QuadraticCost):
        return np.zeros(n + m), cost.hessian(n, m)
    gradient, hessian = expansion(lambda z: read(cost(z[:n], z[n:]), 1, n, m, "cost").ravel(), n + m, gives_gradient)
    scaled, factors = unit_diagonal(hessian)
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        raise ValueError("cost must be finite around the set point")
    if np.linalg.eigvalsh(scaled[n:, n:])[0] < 1e-9:
        raise ValueError("cost must curve upward in every action at u = 0: add a term such as 0.001 * u @ u")
    values, vectors = np.linalg.eigh(scaled)
    return gradient, (vectors * np.maximum(values, 0.0)) @ vectors.T * factors if values[0] < 0.0 else hessian
