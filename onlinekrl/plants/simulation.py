"""Running a compiled plant."""

from typing import Any, NamedTuple

from numba import NumbaError, types

from onlinekrl.native.calls import Callee, rebound_argument
from onlinekrl.native.compiler import compiled, require_compiler
from onlinekrl.native.memory import Array, Record, record, zeros
from onlinekrl.native.random import new_stream

_VECTOR, _STREAM = types.float64[::1], types.uint64[::1]
_RESET = Callee(types.none(_VECTOR, _VECTOR, _STREAM))
_STEP = Callee(types.Tuple((types.float64, types.boolean))(_VECTOR, _VECTOR, _VECTOR, _STREAM))
_OBSERVE = Callee(types.none(_VECTOR, _VECTOR, _STREAM, _VECTOR))
_call_reset, _call_step, _call_observe = _RESET.call, _STEP.call, _OBSERVE.call


class Simulation(NamedTuple):
    """A plant in motion. `info.length` and `info.total` are the steps and the return of the episode so far."""

    info: Record
    x: Array
    obs: Array
    params: Array
    rng: Array


@compiled
def _see_state(x: Array, p: Array, rng: Array, obs: Array) -> None:
    for i in range(len(obs)):
        obs[i] = x[i]


def _address(kind: Callee, function: Any, rule: str) -> int:
    try:
        if not (name := rebound_argument(function, -1 if kind is _OBSERVE else 0)):
            return kind.address(function)
    except (IndexError, NumbaError, TypeError) as error:
        arguments = "Its arguments are 1-D arrays, and what it calls must be @numba.njit"
        raise TypeError(f"the plant's {rule}. {arguments}. Compiling it failed: {error}") from None
    raise TypeError(f"the plant's {rule}, but it assigns to the name {name}: use {name}[:] = ...")


def new_simulation(
    functions: tuple[Any, Any, Any], n_states: int, n_inputs: int, params: Array, limit: int | None, seed: int | None
) -> Simulation:
    """`functions` are a plant's reset, step and observe (or None)."""
    require_compiler()
    info = record(
        reset=_address(_RESET, functions[0], "reset(x, p, rng) must write to x and return nothing"),
        step=_address(_STEP, functions[1], "step(x, u, p, rng) must write to x and return (reward, terminated)"),
        observe=_address(_OBSERVE, functions[2] or _see_state, "observe(x, p, rng, obs) must write to obs"),
        limit=limit or 0,
        running=False,
        length=0,
        total=0.0,
    )
    return Simulation(info, zeros(n_states), zeros(n_inputs), params, new_stream(seed, purpose=1))


@compiled
def reset(s: Simulation) -> None:
    """Start an episode, and write its first observation to `s.obs`."""
    _call_reset(s.info.reset, (s.x, s.params, s.rng))
    _call_observe(s.info.observe, (s.x, s.params, s.rng, s.obs))
    s.info.running, s.info.length, s.info.total = True, 0, 0.0


@compiled
def advance(s: Simulation, u: Array) -> tuple[float, bool, bool]:
    """Apply u, and write the observation to `s.obs`. Returns the reward, and whether terminated and truncated."""
    reward, terminated = _call_step(s.info.step, (s.x, u, s.params, s.rng))
    _call_observe(s.info.observe, (s.x, s.params, s.rng, s.obs))
    s.info.length += 1
    s.info.total += reward
    truncated = s.info.length == s.info.limit
    s.info.running = not (terminated or truncated)
    return reward, terminated, truncated
