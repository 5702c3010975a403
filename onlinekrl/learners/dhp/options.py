"""Reading `TrueOnlineDHP`'s options into the parts of its state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.protocol import LARGEST_INPUT
from onlinekrl.learners.dhp.binding import read
from onlinekrl.learners.dhp.derivatives import expansion
from onlinekrl.learners.dhp.guards import SLOWEST, STEP_SIZE
from onlinekrl.learners.dhp.state import FUNCTION, GAIN, LOOPS, NOBODY, Actuator, Objective, Standby
from onlinekrl.native.memory import Array, zeros
from onlinekrl.pid import LOOP, PID
from onlinekrl.task.actions import Bounds
from onlinekrl.task.costs import QuadraticCost, unit_diagonal

EXPLORATION = {"none": 0.0, "gentle": 0.3, "normal": 1.0, "bold": 2.0}
GAMMA = 0.99


def numbers(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Finite numbers of this shape. Axes of length 1 may be left out."""
    array = checks.floats(name, value)
    if array.squeeze().shape != tuple(length for length in shape if length > 1):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not (np.abs(array) <= LARGEST_INPUT).all():
        raise ValueError(f"{name} must be finite (no NaN or infinity), not {array.tolist()!s:.80}")
    return array.reshape(shape).copy()


def _filled(value: Any, filler: Any) -> Any:
    """`value` with its Nones replaced."""
    entries = np.array(value, object)
    return np.where(np.equal(entries, None), filler, entries).tolist()  # type: ignore[call-overload]


def setpoint_of(value: Any, costly: Array, before: Array) -> Array:
    """A set point. A reading with no cost may have None, and then keeps its entry of `before`."""
    if isinstance(value, list | tuple) and len(value) == len(before) and any(entry is None for entry in value):
        if any(entry is None and has_cost for entry, has_cost in zip(value, costly, strict=True)):
            raise ValueError(f"setpoint needs a number for every input that has a cost, not {value!r:.80}")
        value = _filled(value, before)
    return numbers("setpoint", value, before.shape)


def _each_action(name: str, value: Any, m: int, least: str) -> Array:
    most = checks.floats(name, np.inf if value is None else value)
    if most.shape not in ((), (m,)) or not (most > 0.0 if least == "positive" else most >= 0.0).all():
        raise ValueError(f"{name} must be one {least} number, or one for each of {m} action(s), not {value}")
    return np.full(m, most)


def actuator_of(bounds: Bounds, max_change: Any) -> Actuator:
    """The limits of the actions, which start as near to 0 as they can."""
    largest, m = min(LARGEST_INPUT, float(np.finfo(bounds.low.dtype).max)), len(bounds.low)
    low, high = (np.clip(side.astype(float), -largest, largest) for side in bounds)
    return Actuator(low, high, _each_action("max_change", max_change, m, "positive"), np.clip(0.0, low, high), zeros(m))


def probe_of(probe: Any, m: int) -> Array:
    """The most that exploration may add to each action."""
    return _each_action("probe", probe, m, "non-negative")


def limits_of(obs_low: Any, obs_high: Any, periods: Array) -> tuple[Array, Array]:
    """The limits on the readings, infinite where there are none."""
    found = []
    for name, value, none in ("obs_low", obs_low, -np.inf), ("obs_high", obs_high, np.inf):
        limits = checks.floats(name, _filled(value, none))
        if limits.shape not in ((), periods.shape) or np.isnan(limits).any():
            raise ValueError(
                f"{name} must have a number or None for each of {len(periods)} input(s), not {value!r:.80}"
            )
        found.append(np.where(np.abs(limits) < 1e30, np.full(len(periods), limits), np.copysign(np.inf, limits)))
    low, high = found
    if not (low < high).all():
        raise ValueError(f"obs_low must be below obs_high, not {low.tolist()} and {high.tolist()}")
    if np.isfinite(found)[:, periods > 0.0].any():
        raise ValueError("an input with a period cannot have obs_low or obs_high: if it never wraps, leave out periods")
    return low, high


def objective_of(cost: Any, n: int, m: int, gives_gradient: bool) -> Objective:
    """The cost's gradient at the set point, and its Hessian there without any negative curvature."""
    if isinstance(cost, QuadraticCost):
        return Objective(np.zeros(n + m), cost.hessian(n, m))
    gradient, hessian = expansion(lambda z: read(cost(z[:n], z[n:]), 1, n, m, "cost").ravel(), n + m, gives_gradient)
    scaled, factors = unit_diagonal(hessian)
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        raise ValueError("cost must be finite around the set point")
    if np.linalg.eigvalsh(scaled[n:, n:])[0] < 1e-9:
        raise ValueError("cost must curve upward in every action at u = 0: add a term such as 0.001 * u @ u")
    values, vectors = np.linalg.eigh(scaled)
    flat = scaled.diagonal() <= 0.0
    convex = (vectors * np.maximum(values, 0.0)) @ vectors.T * factors * np.outer(~flat, ~flat)
    return Objective(gradient, convex if values[0] < 0.0 else hessian)


def standby_of(options: dict[str, Any], n: int, actuator: Actuator) -> tuple[int, Standby]:
    """Which kind of standby the options ask for, and its state. A `PID` becomes an option that can be saved."""
    controller, gain, m = options["controller"], options["gain"], len(actuator.low)
    kind, loops = NOBODY if gain is None else GAIN, np.zeros(0, LOOP)
    if gain is not None and controller is not None:
        raise ValueError("pass gain= or controller=, not both")
    if gain is not None and not options["affine"]:
        raise ValueError("a starting gain needs affine=True")
    if type(controller) is PID:
        kind, loops = LOOPS, controller.loops
        options["controller"] = {name: loops[name].copy() for name in LOOP.names or ()}
    elif isinstance(controller, Mapping) and tuple(controller) == LOOP.names:  # As a checkpoint holds it.
        kind, loops = LOOPS, np.array(list(zip(*controller.values(), strict=True)), LOOP)
    elif callable(controller):
        kind = FUNCTION
    elif controller is not None:
        raise TypeError(f"controller must be a PID or a function of the observation, not {controller!r:.80}")
    if kind == LOOPS and not (len(loops) == m and 0 <= loops["input"].min() <= loops["input"].max() < n):
        raise ValueError(f"the controller must have a loop for each of the {m} action(s), each on one of {n} input(s)")
    bias = loops["integral"].copy() if kind == LOOPS else np.zeros(m) if kind == GAIN else actuator.last.copy()
    return kind, Standby(zeros(m, n) if gain is None else numbers("gain", gain, (m, n)), bias, loops, zeros(m))


def settings_of(options: dict[str, Any], tracking: bool) -> dict[str, bool | int | float]:
    """The options that are plain numbers or flags."""
    exploration, step_size, gamma = options["exploration"], options["step_size"], options["gamma"]
    if exploration is None or isinstance(exploration, str):  # The command line reads "none" as None.
        exploration = EXPLORATION[checks.choice("exploration", exploration or "none", list(EXPLORATION))]
    if step_size is not None:
        step_size = checks.number("step_size", step_size, 0.0, 1e6, strict=True)
    if not (options["affine"] or options["kernels"]):
        raise ValueError("affine=False and kernels=False leave nothing to learn with")
    is_endless = gamma is None and tracking
    return {
        "gamma": 1.0 if is_endless else GAMMA if gamma is None else checks.number("gamma", gamma, 0.0, 1.0),
        "kernel_discount": GAMMA if is_endless else 1.0,
        "lam": checks.number("lam", options["lam"], 0.0, 1.0),
        "step_size": (step_size or STEP_SIZE) * options["kernels"],
        "slowest": 1.0 if step_size else SLOWEST,
        "exploration": checks.number("exploration", exploration, 0.0, 1e6),
        "use_affine": bool(options["affine"]),
        "ends_at_goal": checks.choice("termination", options["termination"], ("failure", "goal")) == "goal",
        "learns_model": options["model"] is None,
        "detects": bool(options["detect_changes"]),
    }
