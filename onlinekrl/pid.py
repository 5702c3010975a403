"""A PID controller for one loop or several, whose step compiled code can call."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array

FILTER = 10.0  # The derivative's filter has a time constant of td over this.
ROUNDING = 1e-6  # An applied action this close to ours, in relative terms, is ours after a trip through float32.

LOOP = np.dtype(
    [("input", np.int64), ("has_reading", np.bool_), ("tracking", np.bool_)]
    + [(name, np.float64) for name in ("kp", "ki", "kd", "smoothing", "low", "high", "setpoint")]  # Per sample.
    + [(name, np.float64) for name in ("integral", "reading", "slope", "wanted", "action")],
    align=True,
)
"""One loop's settings and memory. `wanted` is the last action before its limits."""


@inline
def pid_follow(loops: Array, setpoint: Array) -> None:
    """Take each loop's set point from one that is laid out as an observation is."""
    for loop in loops:
        loop["setpoint"] = setpoint[loop["input"]]


@inline
def pid_act(loops: Array, obs: Array, action: Array) -> None:
    """Take one sample's readings, and write each loop's action."""
    for j in range(len(loops)):
        loop = loops[j]
        reading = obs[loop["input"]]
        if loop["has_reading"]:
            loop["slope"] += (1.0 - loop["smoothing"]) * (reading - loop["reading"] - loop["slope"])
        error = loop["setpoint"] - reading
        prompt = loop["kp"] * error - loop["kd"] * loop["slope"]
        if loop["tracking"]:
            loop["integral"] = loop["action"] - prompt
        wanted = prompt + loop["integral"]
        action[j] = min(max(wanted, loop["low"]), loop["high"])
        if (wanted - action[j]) * loop["ki"] * error <= 0.0:  # Never further into a limit.
            loop["integral"] += loop["ki"] * error
        loop["reading"], loop["wanted"], loop["action"] = reading, wanted, action[j]
        loop["has_reading"], loop["tracking"] = True, False


@inline
def pid_track(loops: Array, applied: Array) -> None:
    """Move each integral so that the last action would have been `applied`."""
    for j in range(len(loops)):
        loop = loops[j]
        if loop["ki"] == 0.0:  # Nothing would ever take the shift away again.
            continue
        if not loop["has_reading"]:
            loop["tracking"], loop["action"] = True, applied[j]
        elif abs(applied[j] - loop["action"]) > ROUNDING * abs(applied[j]):
            loop["integral"] += applied[j] - loop["wanted"]
            loop["wanted"] = loop["action"] = applied[j]


@compiled
def _act(loops: Array, obs: Array, action: Array) -> bool:
    for loop in loops:
        if not abs(obs[loop["input"]] - loop["setpoint"]) < np.inf:
            return False
    pid_act(loops, obs, action)
    return True


@compiled
def _track(loops: Array, applied: Array) -> None:
    pid_track(loops, applied)


class PID:
    """u = kp (e + integral of e / ti - td dy/dt), where e is the set point minus the reading y.

    Call it on an observation once a sample; it returns an array with one action for each loop. The derivative is of
    the reading, so a new set point does not kick it, and is filtered over td / 10. The integral stops while it would
    push the action further into a limit. For several loops, give any option as a list with one entry for each.

    Args:
        kp: The proportional gain. It is negative if raising the action lowers the reading.
        ti: The integral time, in the units of `dt`. None or `inf` for no integral action.
        td: The derivative time.
        dt: The time between samples.
        low: The lower limit of the action.
        high: The upper limit.
        setpoint: The reading to hold. As a learner's `controller=`, it follows the learner's set point instead.
        bias: The action at no error, where the integral starts.
        inputs: Which number of the observation each loop reads. By default the first loop reads the first, and so on.
    """

    def __init__(
        self,
        kp: Any,
        *,
        ti: Any = None,
        td: Any = 0.0,
        dt: float = 1.0,
        low: Any = -np.inf,
        high: Any = np.inf,
        setpoint: Any = None,
        bias: Any = 0.0,
        inputs: Any = None,
    ) -> None:
        self.dt = checks.number("dt", dt, strict=True)
        ti = [np.inf if time is None else time for time in np.ravel(np.array(ti, object))]
        given = {"kp": kp, "ti": ti, "td": td, "low": low, "high": high, "bias": bias}
        sizes = [checks.floats(name, value).size for name, value in given.items()]
        count = max(*sizes, np.size(setpoint), np.size(inputs))
        kp, ti, td, low, high, bias = (
            _each(name, value, count, finite=name in ("kp", "td", "bias")) for name, value in given.items()
        )
        if not ((ti > 0.0).all() and (td >= 0.0).all()):
            raise ValueError(f"ti must be positive (None for no integral action) and td not negative, not {ti}, {td}")
        if not (low < high).all():
            raise ValueError(f"low must be below high, not {low} and {high}")
        inputs = range(count) if inputs is None else np.ravel(inputs).tolist()
        if len(inputs) != count:
            raise ValueError(f"inputs must name one reading for each of the {count} loops, not {inputs}")

        self.loops = loops = np.zeros(count, LOOP)
        loops["input"] = [checks.integer("inputs", index, 0, checks.MAX_INPUTS - 1) for index in inputs]
        loops["kp"], loops["ki"], loops["kd"] = kp, kp * self.dt / ti, kp * td / self.dt
        loops["smoothing"] = td / (td + FILTER * self.dt)
        loops["low"], loops["high"], loops["integral"] = low, high, bias
        loops["setpoint"] = np.nan if setpoint is None else _each("setpoint", setpoint, count)
        self.n_inputs = int(loops["input"].max()) + 1
        """The fewest numbers that an observation must have."""

    @property
    def setpoint(self) -> Array:
        """The reading that each loop holds, or NaN if it has been given none. Assign to it at any time."""
        return self.loops["setpoint"]

    @setpoint.setter
    def setpoint(self, value: Any) -> None:
        self.loops["setpoint"] = _each("setpoint", value, len(self.loops))

    def __call__(self, obs: Any) -> Array:
        """The action for this sample. A reading that is not finite is refused, and changes nothing."""
        readings, action = np.array(checks.floats("obs", obs), ndmin=1), np.empty(len(self.loops))
        if readings.ndim != 1 or len(readings) < self.n_inputs:
            raise ValueError(f"obs must be one observation of at least {self.n_inputs} number(s), not {obs!r:.80}")
        if _act(self.loops, readings, action):
            return action
        if np.isnan(self.setpoint).any():
            raise ValueError("this PID has no set point: pass setpoint=, or assign pid.setpoint")
        raise ValueError(f"obs must be finite (no NaN or infinity), not {obs!r:.80}")

    def track(self, applied: Any) -> None:
        """Say which action was applied in place of the last one, so that the next carries on from it without a bump.

        Before the first reading, it makes `applied` the first action. A loop with no integral action ignores it.
        """
        _track(self.loops, _each("applied", applied, len(self.loops)))

    def __repr__(self) -> str:
        kp, ki, kd = (self.loops[name] for name in ("kp", "ki", "kd"))
        ti = np.divide(kp * self.dt, ki, out=np.full(len(kp), np.inf), where=ki != 0.0)
        td = np.divide(kd * self.dt, kp, out=np.zeros(len(kp)), where=kd != 0.0)
        shown = (", ".join(f"{number:.4g}" for number in values) for values in (kp, ti, td))
        return "PID(kp={}, ti={}, td={}, dt={:g})".format(*(f"[{s}]" if len(kp) > 1 else s for s in shown), self.dt)


def _each(name: str, value: Any, count: int, finite: bool = True) -> Array:
    array = checks.floats(name, value)
    if array.shape not in ((), (1,), (count,)) or not count:
        raise ValueError(f"{name} must be one number, or one for each of the {count} loop(s), not {value!r:.80}")
    if not (np.isfinite(array) if finite else ~np.isnan(array)).all():
        raise ValueError(f"{name} must be {'finite' if finite else 'a number'}, not {value!r:.80}")
    return np.full(count, array)
