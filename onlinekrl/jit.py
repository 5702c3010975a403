"""A learner's calls for use inside your own `@numba.njit` functions. Each takes `agent.state`, and allocates nothing.

An observation is a 1-D array or a tuple of floats. An action that is an array is returned in a float64 buffer that the
next call overwrites. `uniform` and `normal` draw from the stream that a `Plant`'s functions are given.
"""

from typing import Any

from numba import types

from onlinekrl.agent.link import Link, State, applied_index, send, write_action
from onlinekrl.agent.protocol import ACT, NOT_APPLIED, NOVELTY, START, STEP, VALUES
from onlinekrl.native.calls import present
from onlinekrl.native.compiler import by_type, inline, raising
from onlinekrl.native.random import normal, uniform

__all__ = ["act", "normal", "novelty", "start", "step", "uniform", "values"]


class SizeError(ValueError):
    """Compiled code passed the wrong count of numbers."""

    def __str__(self) -> str:
        return "expected {} numbers, but got {}".format(*self.args)


def start(state: State, obs: Any, applied: Any = None) -> Any:
    """As `agent.start`."""
    raise TypeError(_OUTSIDE)


def step(
    state: State, obs: Any, reward: float, terminated: bool = False, truncated: bool = False, applied: Any = None
) -> Any:
    """As `agent.step`."""
    raise TypeError(_OUTSIDE)


def act(state: State, obs: Any) -> Any:
    """As `agent.act`, for one observation."""
    raise TypeError(_OUTSIDE)


def values(state: State, obs: Any) -> Any:
    """As `agent.values`, for one observation, in a buffer that the next call overwrites."""
    raise TypeError(_OUTSIDE)


def novelty(state: State, obs: Any) -> float:
    """As `agent.novelty`, for one observation."""
    raise TypeError(_OUTSIDE)


_OUTSIDE = "the functions of onlinekrl.jit work inside @numba.njit functions; from Python, call the agent's methods"


@raising
def _wrong_size(expected: int, found: int) -> None:
    raise SizeError(expected, found)


def _fill(buffer: Any, numbers: Any) -> None:
    """Copy a number, a tuple or a 1-D array into a buffer of the same size."""


@by_type(_fill)
def _fill_for(buffer: Any, numbers: Any) -> Any:
    def from_sequence(buffer: Any, numbers: Any) -> None:
        if len(numbers) != len(buffer):
            _wrong_size(len(buffer), len(numbers))
        for i in range(len(buffer)):
            buffer[i] = numbers[i]

    if isinstance(numbers, types.Number):
        return lambda buffer, numbers: _fill(buffer, (numbers,))
    return from_sequence


def _applied(link: Link, applied: Any) -> Any:
    """`applied` as `send` takes it."""


@by_type(_applied)
def _applied_for(link: Any, applied: Any) -> Any:
    def given(link: Link, applied: Any) -> int:
        _fill(link.buffers.applied, applied)
        return applied_index(link)

    if applied is None or isinstance(applied, types.NoneType | types.Omitted):
        return lambda link, applied: NOT_APPLIED
    if isinstance(applied, types.Optional):
        return lambda link, applied: NOT_APPLIED if applied is None else _applied(link, present(applied))
    return given


@inline
def _send(link: Link, request: int, obs: Any, reward: float, terminated: bool, truncated: bool, applied: Any) -> int:
    _fill(link.buffers.obs, obs)
    index = send(link, request, reward, terminated, truncated, _applied(link, applied))
    if request not in (VALUES, NOVELTY):
        write_action(link, index)
    return index


def _declared(state: State, index: int) -> Any:
    """The action just chosen, in the form that the user declared."""


def _provide(stub: Any) -> Any:
    """Make a function the compiled form of `stub`. Only returning an array needs reference counting, which is slow."""

    def register(function: Any) -> None:
        def when(returns_array: bool) -> Any:
            def choose(state: Any, *arguments: Any, **named: Any) -> Any:
                gives_array = stub is values or (stub is not novelty and state[1].ndim == 2)
                return function if gives_array == returns_array else None

            return choose

        by_type(stub)(when(False))
        by_type(stub, counted=True)(when(True))

    return register


by_type(_declared)(lambda state, index: (lambda state, index: state.declared[index]) if state[1].ndim == 1 else None)
by_type(_declared, counted=True)(
    lambda state, index: (lambda state, index: state.link.buffers.action) if state[1].ndim == 2 else None
)


@_provide(start)
def _start(state: State, obs: Any, applied: Any = None) -> Any:
    return _declared(state, _send(state.link, START, obs, 0.0, False, False, applied))


@_provide(step)
def _step(
    state: State, obs: Any, reward: float, terminated: bool = False, truncated: bool = False, applied: Any = None
) -> Any:
    return _declared(state, _send(state.link, STEP, obs, reward, terminated, truncated, applied))


@_provide(act)
def _act(state: State, obs: Any) -> Any:
    return _declared(state, _send(state.link, ACT, obs, 0.0, False, False, None))


@_provide(values)
def _values(state: State, obs: Any) -> Any:
    _send(state.link, VALUES, obs, 0.0, False, False, None)
    return state.link.buffers.values


@_provide(novelty)
def _novelty(state: State, obs: Any) -> float:
    _send(state.link, NOVELTY, obs, 0.0, False, False, None)
    return state.link.buffers.values[0]
