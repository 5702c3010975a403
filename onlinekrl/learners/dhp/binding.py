"""Connecting a user's cost or model, compiled or plain Python, to the compiled DHP step."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba import types
from numba.extending import is_jitted

from onlinekrl import checks
from onlinekrl.learners.dhp.derivatives import joined, plant_jacobians, plant_step
from onlinekrl.learners.dhp.functions import COMPILED, IN_PYTHON, Function, differentiate, new_function
from onlinekrl.learners.dhp.state import Actuator
from onlinekrl.native.callback import listen
from onlinekrl.native.calls import jitted
from onlinekrl.native.compiler import by_type, compiled
from onlinekrl.native.memory import Array
from onlinekrl.plants.plant import Plant


class PlantModel:
    """A plant as a `model` function. Being callable, it is left out of checkpoints as other functions are."""

    def __init__(self, plant: Plant) -> None:
        if plant.observe is not None:
            raise ValueError("a plant with an observe function cannot be the model: pass model=None to learn one")
        self.plant = plant

    def __call__(self, x: Array, u: Array) -> Any:
        """The Jacobians if the plant has them, and otherwise the next state."""
        return plant_jacobians(self.plant, x, u) if self.plant.jacobians else plant_step(self.plant)(x, u)

    def __repr__(self) -> str:
        return "<Plant>"


def linear_model(model: Any, n: int, m: int) -> dict[str, Array] | None:
    """A and B by name, from a pair or a mapping of them or from a state-space system. None for any other model."""
    if isinstance(model, Mapping) and model.keys() == {"A", "B"}:  # As a checkpoint holds it.
        model = model["A"], model["B"]
    elif hasattr(model, "dt") and (hasattr(model, "ninputs") or hasattr(model, "to_ss")):
        model = _observed_pair(model)
    if not isinstance(model, tuple | list):
        return None
    if len(model) != 2:
        raise ValueError(f"model must be the pair (A, B) of x' = A x + B u, not {len(model)} items")
    both = joined(model, n, n, m, "model=(A, B)")
    if not np.isfinite(both).all():
        raise ValueError("model=(A, B) must be finite (no NaN or infinity)")
    return {"A": both[:, :n], "B": both[:, n:]}


def _observed_pair(system: Any) -> tuple[Array, Array]:
    """A and B of a python-control or SciPy system, with its outputs as the state."""
    if not hasattr(system, "A"):
        raise TypeError(
            f"a {type(system).__name__} cannot be the model: pass a sampled state-space system whose outputs are the "
            "observation, or a function of (x, u) that returns the next observation"
        )
    if not system.dt:
        raise ValueError(
            "the model must be in discrete time: with dt the time between steps, pass system.sample(dt), "
            "or SciPy's system.to_discrete(dt)"
        )
    a, b, c = (np.asarray(matrix, float) for matrix in (system.A, system.B, system.C))
    if c.shape != a.shape or np.linalg.matrix_rank(c) < len(a) or np.any(system.D):
        raise ValueError(
            "the model's outputs must be its whole state, with C invertible and D = 0: "
            "if the learner observes the states themselves, pass model=(system.A, system.B)"
        )
    return c @ a @ np.linalg.inv(c), c @ b


class _Anchor(np.ndarray):
    """Parameters that keep alive the Python function that the compiled step calls back to."""

    call: Callable[[], None]

    def answer(self, request: int) -> int:
        self.call()
        return 0


def read(result: Any, outputs: int, n: int, m: int, name: str) -> Array:
    """What a user's function returned: its values as a vector, or its derivatives as a matrix."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if is_pair and not (outputs == 2 and np.size(result[0]) == 1):
        return joined(result, outputs, n, m, name)
    values = checks.floats(f"what {name} returns", result).ravel()
    if len(values) != outputs:
        raise ValueError(f"{name} must return {outputs} number(s), or a pair of derivatives, but gave {len(values)}")
    return values


def bind(function: Any, name: str, x: Array, u: Array, periods: Array) -> Function:
    """Try `function` once at (x, u), to see what it returns, and compile what must be. None gives no address."""
    n, m, outputs = len(x), len(u), len(periods)
    plant = function.plant if isinstance(function, PlantModel) else None
    params = np.ravel(plant.params if plant else ())
    anchor = _Anchor(len(params))
    anchor[:] = params
    f = new_function(n, m, periods, anchor.view(np.ndarray))
    if function is None:
        return f
    if not callable(function):
        raise TypeError(f"{name} must be None, matrices (A, B), a Plant or a function of (x, u), not {function!r:.80}")
    if plant and (plant.n_states, np.size(plant.declared[0])) != (n, m):
        raise ValueError(f"the model's plant must have {n} states and {m} action(s), as the learner does")
    first = read(function(x.copy(), u.copy()), outputs, n, m, name)
    if not np.isfinite(first).all():
        raise ValueError(f"{name} must be finite at the set point, x = {x} and u = {u}, but gave {first.tolist()}")
    f.info["gives_derivatives"] = derivatives = first.ndim == 2
    if plant:
        f.info["address"] = COMPILED.address(plant.jacobians or _stepper(plant.step))
    elif is_jitted(function):
        f.info["address"] = COMPILED.address(_adapter(function, derivatives))
    else:
        anchor.call = functools.partial(_call, function, name, derivatives, f.x, f.u, f.by_x, f.by_u)
        f.info["address"] = IN_PYTHON
        listen(f.x, anchor.answer)
    return f


def first_jacobians(model: Any, f: Function, x: Array, actuator: Actuator) -> Array:
    """A given model's [A B] at x under the first action, and then that point as a last row."""
    point = np.r_[x, actuator.last]
    if isinstance(model, dict):
        return np.vstack([np.c_[model["A"], model["B"]], point])
    out, sizes = np.zeros((len(x), len(point))), np.r_[np.ones(len(x)), np.minimum(actuator.high - actuator.low, 1.0)]
    if not _differentiate(f, point, sizes, actuator.low, actuator.high, out):
        raise ValueError("the model or its derivatives were not finite (NaN or infinity) at the set point")
    return np.vstack([out, point])


@compiled
def _differentiate(f: Function, point: Array, sizes: Array, low: Array, high: Array, out: Array) -> bool:
    return differentiate(f, point, sizes, low, high, out)


def _call(function: Any, name: str, derivatives: bool, x: Array, u: Array, by_x: Array, by_u: Array) -> None:
    result = read(function(x.copy(), u.copy()), len(by_x), len(x), len(u), name)
    if (result.ndim == 2) != derivatives:
        raise ValueError(f"{name} must return either its value or its derivatives, the same at every call")
    if derivatives:
        by_x[:], by_u[:] = result[:, : len(x)], result[:, len(x) :]
    else:
        by_x[:, 0] = result


def _write(out: Array, stride: int, count: Any, value: Any) -> int:
    """Write the numbers in `value` to every `stride`-th entry of `out`, after the first `count`. Returns the count."""
    raise NotImplementedError


@by_type(_write)
def _write_for(out: Any, stride: Any, count: Any, value: Any) -> Any:
    def number(out: Array, stride: int, count: int, value: Any) -> int:
        if count * stride < out.size:
            out.flat[count * stride] = value
        return count + 1

    def items(out: Array, stride: int, count: int, value: Any) -> int:
        return _write(out, stride, _write(out, stride, count, value[0]), value[1:])

    def array(out: Array, stride: int, count: int, value: Any) -> int:
        for item in value.flat:
            count = _write(out, stride, count, item)
        return count

    def sequence(out: Array, stride: int, count: int, value: Any) -> int:
        for item in value:
            count = _write(out, stride, count, item)
        return count

    if isinstance(value, types.BaseTuple):
        return items if len(value) else lambda out, stride, count, value: count
    return number if isinstance(value, types.Number) else array if isinstance(value, types.Array) else sequence


_CHANGED = "your cost or model must return the same count of numbers at every call"


@functools.cache
def _adapter(function: Any, derivatives: bool) -> Callable[..., None]:
    def values(x: Array, u: Array, p: Array, by_x: Array, by_u: Array) -> None:
        if _write(by_x, len(x), np.int64(0), function(x, u)) != len(by_x):
            raise ValueError(_CHANGED)

    def pair(x: Array, u: Array, p: Array, by_x: Array, by_u: Array) -> None:
        first, second = function(x, u)
        if _write(by_x, 1, np.int64(0), first) != by_x.size or _write(by_u, 1, np.int64(0), second) != by_u.size:
            raise ValueError(_CHANGED)

    return pair if derivatives else values


@functools.cache
def _stepper(function: Any) -> Callable[..., None]:
    step = jitted(function)

    def values(x: Array, u: Array, p: Array, by_x: Array, by_u: Array) -> None:
        step(x, u, p, by_u[0, :1].view(np.uint64))  # A zeroed stream, so that every call has the same noise.
        for i in range(len(x)):
            by_x[i, 0] = x[i]

    return values
